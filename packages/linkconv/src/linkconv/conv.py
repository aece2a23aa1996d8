"""Sparse convolutions as functions. Weights are (kx, ky, kz, C_in, C_out) and cross-correlate, as torch's do."""

from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from linkconv import _reference
from linkconv._devices import check_same_device, check_shapes
from linkconv._dispatch import differentiable, is_transformed, op
from linkconv._grid import Map
from linkconv._rows import take_rows
from linkconv._window import Size, Window, triple
from linkconv.tensor import SparseTensor


class NothingToInvertError(ValueError):
    """An inverse convolution was given a tensor that no strided convolution made."""


def submanifold_conv3d(
    x: SparseTensor, weight: Tensor, bias: Tensor | None = None, *, dilation: Size = 1
) -> SparseTensor:
    """Submanifold sparse convolution: dense `conv3d(padding="same")`, evaluated only on the input's voxels.

    Args:
        x: the input, with features (N, C_in).
        weight: (kx, ky, kz, C_in, C_out).
        bias: (C_out,), or None.
        dilation: the spacing of the kernel's taps in cells; one number, or one each for x, y and z.

    Returns:
        Features (N, C_out) on the voxels of `x`, in their order.

    Example:
        >>> x = SparseTensor(torch.ones(2, 1), torch.tensor([[0, 0, 0, 0], [0, 0, 0, 1]]))
        >>> submanifold_conv3d(x, torch.ones(3, 3, 3, 1, 1)).features.tolist()
        [[2.0], [2.0]]
    """
    window = Window.centred(_kernel_size(x, weight, bias), dilation)
    plain_product = window.taps == 1 and not weight.is_cpu  # on the CPU, the sparse kernel beats torch's matmul
    return x.with_features(
        convolve_through(x.features, weight, bias, None if plain_product else x._grid.submanifold_map(window))
    )


def sparse_conv3d(
    x: SparseTensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    stride: Size = 1,
    padding: Size = 0,
    dilation: Size = 1,
) -> SparseTensor:
    """Regular (strided) sparse convolution: dense `conv3d`, evaluated on every cell whose window holds an input voxel.

    Args:
        x: the input, with features (N, C_in).
        weight: (kx, ky, kz, C_in, C_out).
        bias: (C_out,), or None.
        stride: in cells; one number, or one each for x, y and z.
        padding: in cells, likewise.
        dilation: the spacing of the kernel's taps in cells, likewise.

    Returns:
        Features (M, C_out) on the new voxels, sorted by batch, x, y, z. If `x` has a `shape`, the output has the shape
        that `conv3d` would give, and no voxels outside it.

    Example:
        >>> x = SparseTensor(torch.ones(2, 1), torch.tensor([[0, 0, 0, 0], [0, 0, 0, 1]]))
        >>> y = sparse_conv3d(x, torch.ones(2, 2, 2, 1, 1), stride=2)
        >>> y.coords.tolist(), y.features.tolist()
        ([[0, 0, 0, 0]], [[2.0]])
    """
    window = Window.checked(_kernel_size(x, weight, bias), stride, padding, dilation)
    grid, neighbours = x._grid.derive(window, False)
    return SparseTensor._on_grid(
        convolve_through(x.features, weight, bias, neighbours), grid, (*x._ancestry, (x._grid, window))
    )


def sparse_conv_transpose3d(
    x: SparseTensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    stride: Size = 1,
    padding: Size = 0,
    output_padding: Size = 0,
    dilation: Size = 1,
    onto: SparseTensor | None = None,
) -> SparseTensor:
    """Transposed sparse convolution: dense `conv_transpose3d`, evaluated on chosen voxels or on all that it reaches.

    Args:
        x: the input, with features (N, C_in).
        weight: (kx, ky, kz, C_in, C_out).
        bias: (C_out,), or None.
        stride: in cells; one number, or one each for x, y and z.
        padding: in cells, likewise.
        dilation: the spacing of the kernel's taps in cells, likewise.
        output_padding: cells added to the far end of the output's `shape`, likewise.
        onto: a tensor whose voxels the output takes, such as a U-Net's skip connection. Its features are not read.

    Returns:
        Features (M, C_out) on the voxels of `onto`. Without it, on every cell that an input reaches, sorted.

    Example:
        >>> x = SparseTensor(torch.ones(2, 1), torch.tensor([[0, 0, 0, 0], [0, 0, 0, 1]]))
        >>> sparse_conv_transpose3d(x, torch.ones(2, 2, 2, 1, 1), stride=2).features.shape
        torch.Size([16, 1])
    """
    window = Window.checked(_kernel_size(x, weight, bias), stride, padding, dilation)
    if onto is not None:
        check_same_device(x=x.features, onto=onto.features)
        return onto.with_features(
            convolve_through(x.features, weight, bias, onto._grid.map_from_coarse(x._grid, window))
        )
    grid, neighbours = x._grid.derive(window, True, triple(output_padding, "output_padding", least=0))
    return SparseTensor._on_grid(convolve_through(x.features, weight, bias, neighbours), grid)


def sparse_inverse_conv3d(x: SparseTensor, weight: Tensor, bias: Tensor | None = None) -> SparseTensor:
    """Inverse sparse convolution: the transposed convolution back onto the voxels before the last `sparse_conv3d`.

    It takes that convolution's stride, padding and dilation, and must have its kernel size. Each call undoes one more.

    Args:
        x: the input, with features (N, C_in).
        weight: (kx, ky, kz, C_in, C_out).
        bias: (C_out,), or None.

    Returns:
        Features (M, C_out) on the voxels that the `sparse_conv3d` started from, in their order.

    Example:
        >>> x = SparseTensor(torch.ones(2, 1), torch.tensor([[0, 0, 0, 0], [0, 0, 0, 1]]))
        >>> weight = torch.ones(2, 2, 2, 1, 1)
        >>> sparse_inverse_conv3d(sparse_conv3d(x, weight, stride=2), weight).features.tolist()
        [[2.0], [2.0]]
    """
    if not x._ancestry:
        raise NothingToInvertError("an inverse convolution undoes a sparse_conv3d, but x has been through none")
    grid, window = x._ancestry[-1]
    kernel = _kernel_size(x, weight, bias)
    if kernel != window.kernel:
        raise ValueError(f"the convolution to undo has kernel size {window.kernel}, but this one has {kernel}")
    features = convolve_through(x.features, weight, bias, grid.map_from_coarse(x._grid, window))
    return SparseTensor._on_grid(features, grid, x._ancestry[:-1])


def upsample(x: SparseTensor, onto: SparseTensor, *, stride: Size = 2) -> SparseTensor:
    """Nearest-neighbour upsampling: each fine voxel `u` takes the features of the coarse voxel `floor(u / stride)`.

    Args:
        x: the coarse tensor, with features (N, C).
        onto: a tensor on the M fine voxels. Its features are not read.
        stride: fine cells for each coarse one; one number, or one each for x, y and z.

    Returns:
        Features (M, C) on the voxels of `onto`, with zeros where the coarse cell is empty.

    Example:
        >>> coarse = SparseTensor(torch.tensor([[7.0]]), torch.tensor([[0, 0, 0, 0]]))
        >>> fine = SparseTensor(torch.zeros(2, 1), torch.tensor([[0, 0, 0, 1], [0, 0, 0, 2]]))
        >>> upsample(coarse, fine).features.tolist()
        [[7.0], [0.0]]
    """
    check_same_device(x=x.features, onto=onto.features)
    parents = onto._grid.parent_rows(x._grid, Window.checked(stride, stride, 0, 1))
    return onto.with_features(take_rows(x.features, parents))


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`torch.nn.functional.linear`. Many float32 rows on the CPU take the convolution's kernel, which is faster."""
    ordinary = rows.ndim == 2 and rows.dtype == weight.dtype == torch.float32 and rows.shape[1:] == weight.shape[1:]
    if torch.compiler.is_compiling() or not (ordinary and rows.is_cpu and weight.is_cpu and len(rows) >= 1024):
        return torch.nn.functional.linear(rows, weight, bias)
    itself = torch.arange(len(rows), dtype=torch.int32, device="cpu")[None]
    return convolve_through(rows, weight.T[None, None, None], bias, Map(itself, None))


def _kernel_size(x: SparseTensor, weight: Tensor, bias: Tensor | None) -> tuple[int, ...]:
    channels = x.features.shape[1]
    if weight.ndim != 5 or weight.shape[3] != channels:
        raise ValueError(f"weight must be (kx, ky, kz, {channels}, C_out), but its shape is {tuple(weight.shape)}")
    if bias is not None and bias.shape != weight.shape[4:]:
        raise ValueError(f"bias must be ({weight.shape[4]},), but its shape is {tuple(bias.shape)}")
    check_same_device(features=x.features, weight=weight, bias=bias)
    return tuple(weight.shape[:3])


def convolve_through(features: Tensor, weight: Tensor, bias: Tensor | None, neighbours: Map | None) -> Tensor:
    """Cast as autocast would, then convolve. Without a neighbour map, the kernel is 1×1×1."""
    dtype = torch.promote_types(features.dtype, weight.dtype)
    if not dtype.is_floating_point:
        raise TypeError(f"weight must hold floats, but its type is {weight.dtype}")
    if dtype != torch.float64 and torch.is_autocast_enabled(weight.device.type):
        dtype = torch.get_autocast_dtype(weight.device.type)
    features, weight = features.to(dtype), weight.flatten(0, 2).to(dtype)
    out = features @ weight[0] if neighbours is None else convolve(features, weight, *neighbours, False)
    return out if bias is None else _add_bias(out, bias.to(dtype))


def _add_bias(out: Tensor, bias: Tensor) -> Tensor:
    """In place, except under `vmap`, where the bias may be batched and the rows not."""
    return out + bias if is_transformed() else out.add_(bias)


@op(
    "(Tensor features, Tensor weight, Tensor table, Tensor? reverse, bool mirrored) -> Tensor",
    lambda features, weight, table, *_: features.new_empty(table.shape[1], weight.shape[2]),
)
def convolve(
    backend: ModuleType, features: Tensor, weight: Tensor, table: Tensor, reverse: Tensor | None, mirrored: bool
) -> Tensor:
    """out[o] = Σ_tap features[table[tap, o]] @ weight[tap]; if `mirrored`, the weight's taps count backwards."""
    check_shapes(features=(features, (_input_rows(table, reverse), weight.shape[1])))
    if features.numel() == 0 or table.numel() == 0 or weight.numel() == 0:
        return features.new_zeros(table.shape[1], weight.shape[2])
    return backend.convolve(features, weight, table, mirrored)


@op(
    "(Tensor features, Tensor grad, Tensor table, Tensor? reverse) -> Tensor",
    lambda features, grad, table, _: features.new_empty(table.shape[0], features.shape[1], grad.shape[1]),
)
def correlate(backend: ModuleType, features: Tensor, grad: Tensor, table: Tensor, reverse: Tensor | None) -> Tensor:
    """The weight's gradient: out[tap] = Σ_o outer(features[table[tap, o]], grad[o])."""
    check_shapes(features=(features, (_input_rows(table, reverse), features.shape[1])))
    if features.numel() == 0 or grad.numel() == 0:
        return features.new_zeros(table.shape[0], features.shape[1], grad.shape[1])
    return backend.correlate(features, grad, table)


def _input_rows(table: Tensor, reverse: Tensor | None) -> int:
    return (table if reverse is None else reverse).shape[1]


def _plain_convolve(features: Tensor, weight: Tensor, table: Tensor, reverse: Tensor | None, mirrored: bool) -> Tensor:
    return _reference.convolve(features, weight, table, mirrored)


def _plain_correlate(features: Tensor, grad: Tensor, table: Tensor, reverse: Tensor | None) -> Tensor:
    return _reference.correlate(features, grad, table)


def _convolve_back(grad: Tensor, weight: Tensor, table: Tensor, reverse: Tensor | None, mirrored: bool) -> Tensor:
    if reverse is None:
        return convolve(grad, weight.mT, table, None, not mirrored)
    return convolve(grad, weight.mT, reverse, table, mirrored)


def _save_inputs(ctx: Any, inputs: tuple, output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:4])
    ctx.options = inputs[4:]


def _convolve_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    features, weight, table, reverse = ctx.saved_tensors
    (mirrored,) = ctx.options
    grad_features = _convolve_back(grad, weight, table, reverse, mirrored) if ctx.needs_input_grad[0] else None
    grad_weight = None
    if ctx.needs_input_grad[1]:
        grad_weight = correlate(features, grad, table, reverse)
        grad_weight = grad_weight.flip(0) if mirrored else grad_weight
    return grad_features, grad_weight


def _correlate_backward(ctx: Any, weight: Tensor) -> tuple[Tensor | None, ...]:
    features, grad, table, reverse = ctx.saved_tensors
    grad_features = _convolve_back(grad, weight, table, reverse, False)
    return grad_features, convolve(features, weight, table, reverse, False)


differentiable(convolve, plain=_plain_convolve, backward=_convolve_backward, setup_context=_save_inputs)
differentiable(correlate, plain=_plain_correlate, backward=_correlate_backward, setup_context=_save_inputs)
