"""The LinK operator (Lu et al., CVPR 2023): a large kernel at a cost that does not grow with its size."""

from types import ModuleType
from typing import Any, Literal

from torch import Tensor

from linkconv import _reference
from linkconv._devices import accumulator_dtype, check_same_device, check_shapes
from linkconv._dispatch import backward_is_differentiated, differentiable, op, plain_gradients
from linkconv._grid import Blocks, Map
from linkconv._phases import phase_tables
from linkconv._window import Window
from linkconv.tensor import SparseTensor

Kernel = Literal["cos", "sin", "cos_x"]
MAX_BLOCK_SIZE, MAX_BLOCK_RANGE = 4096, 15


def link_conv(
    x: SparseTensor, frequencies: Tensor, *, block_size: int = 7, block_range: int = 3, kernel: Kernel = "cos"
) -> SparseTensor:
    """The LinK operator: a large-kernel convolution whose cost does not grow with the kernel's size.

    Each voxel i gets the mean of `f_j * kernel(θ_j − θ_i)` over the voxels j in the blocks around its own.

    Args:
        x: features f (N, C) on cells u.
        frequencies: (C / groups, 3), in radians per cell. θ = frequencies · u; channel c takes row `c % (C / groups)`.
        block_size: the edge of a block, in cells. Blocks start at cell 0.
        block_range: the edge of the window, in blocks. An even one reaches further towards larger coordinates.
        kernel: "cos", "sin", or "cos_x", which adds `mean(f_j θ_j) − f_i θ_i` to cos and so depends on the origin.

    Returns:
        Features (N, C) on the voxels of `x`, in their order.

    Example:
        >>> import torch
        >>> x = SparseTensor(torch.tensor([[1.0], [3.0]]), torch.tensor([[0, 0, 0, 0], [0, 9, 0, 0]]))
        >>> link_conv(x, torch.zeros(1, 3)).features.tolist()
        [[2.0], [2.0]]
    """
    check_link_options(block_size, block_range, kernel)
    channels = x.features.shape[1]
    if frequencies.ndim != 2 or frequencies.shape[1] != 3 or not len(frequencies) or channels % len(frequencies):
        raise ValueError(f"frequencies must be ({channels} / groups, 3), but its shape is {tuple(frequencies.shape)}")
    check_same_device(features=x.features, frequencies=frequencies)
    features = x.features if x.features.is_floating_point() else x.features.float()
    order, starts, cells, (table, reverse) = x._grid.blocks(block_size, Window.centred(block_range))
    tiled = frequencies.repeat(channels // frequencies.shape[0], 1)
    out, _, _ = link(
        features, tiled, x._grid.coords, order, starts, cells, table, reverse, block_size, block_range, kernel
    )
    return x.with_features(out)


def check_link_options(block_size: int, block_range: int, kernel: str) -> None:
    if kernel not in ("cos", "sin", "cos_x"):
        raise ValueError(f'kernel must be "cos", "sin" or "cos_x", but got {kernel!r}')
    if not (isinstance(block_size, int) and 1 <= block_size <= MAX_BLOCK_SIZE):
        raise ValueError(f"block_size must be a whole number from 1 to {MAX_BLOCK_SIZE}, but got {block_size!r}")
    if not (isinstance(block_range, int) and 1 <= block_range <= MAX_BLOCK_RANGE):
        raise ValueError(f"block_range must be a whole number from 1 to {MAX_BLOCK_RANGE}, but got {block_range!r}")


_INPUTS = (
    "Tensor features, Tensor frequencies, Tensor coords, Tensor order, Tensor starts, Tensor cells, Tensor table, "
    "Tensor? reverse, SymInt size, SymInt reach, str kernel"
)


def _blank_results(features: Tensor, frequencies: Tensor, *rest: Any) -> tuple[Tensor, Tensor, Tensor]:
    blocks, planes, dtype = rest[3].shape[0], 3 if rest[-1] == "cos_x" else 2, accumulator_dtype(features.dtype)
    sums = features.new_empty(blocks, planes, features.shape[1], dtype=dtype)
    return features.new_empty(features.shape), sums, sums.new_empty(blocks)


def _backend_inputs(features: Tensor, frequencies: Tensor, *rest: Any) -> tuple:
    coords, order, starts, cells, table, reverse, size, reach, kernel = rest
    check_shapes(features=(features, (coords.shape[0], frequencies.shape[0])))
    phases = phase_tables(frequencies, size, reach, kernel, accumulator_dtype(features.dtype))
    return features, coords, Blocks(order, starts, cells, Map(table, reverse)), phases


@op(f"({_INPUTS}) -> (Tensor, Tensor, Tensor)", _blank_results)
def link(backend: ModuleType, *inputs: Any) -> tuple[Tensor, Tensor, Tensor]:
    """The aggregate (N, C), and for the backward pass each block's `sums` and 1 / the voxels in its window."""
    return backend.link(*_backend_inputs(*inputs)) if inputs[0].numel() else _blank_results(*inputs)


@op(
    f"(Tensor grad, Tensor sums, Tensor shares, {_INPUTS}) -> (Tensor, Tensor)",
    lambda grad, sums, shares, features, frequencies, *_: (
        features.new_empty(features.shape),
        frequencies.new_empty(frequencies.shape),
    ),
)
def link_backward(backend: ModuleType, grad: Tensor, sums: Tensor, shares: Tensor, *inputs: Any) -> tuple[Tensor, ...]:
    """The gradients of the features and of the frequencies."""
    features, frequencies = inputs[:2]
    check_shapes(features=(features, grad.shape), frequencies=(frequencies, (sums.shape[2], 3)))
    if features.numel() == 0:
        return features.new_zeros(features.shape), frequencies.new_zeros(frequencies.shape)
    grad_features, grad_frequencies = backend.link_backward(grad, sums, shares, *_backend_inputs(*inputs))
    return grad_features, grad_frequencies.to(frequencies.dtype).contiguous()


def _save(ctx: Any, inputs: tuple, output: tuple[Tensor, Tensor, Tensor]) -> None:
    ctx.save_for_backward(*output[1:], *inputs[:8])
    ctx.options = inputs[8:]
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)


def _plain_link(*inputs: Any) -> tuple[Tensor, Tensor, Tensor]:
    return _reference.link(*_backend_inputs(*inputs))


def _backward(ctx: Any, grad: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
    if grad is None:
        return ()
    saved = ctx.saved_tensors
    if backward_is_differentiated():
        return plain_gradients(lambda *inputs: _plain_link(*inputs, *saved[4:], *ctx.options)[0], saved[2:4], grad)
    return link_backward(grad, *saved, *ctx.options)


differentiable(link, plain=_plain_link, backward=_backward, setup_context=_save)
