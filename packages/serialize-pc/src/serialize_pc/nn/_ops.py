"""The ops of attention and pooling.

`order` (N,) lists the rows along a curve. It comes from a `Level`, as `spans` does, and a caller can edit those, so
each op checks them before a kernel sees them.
"""

import functools
from types import ModuleType
from typing import Any

import numpy as np
from torch import Tensor

from serialize_pc import _dispatch
from serialize_pc._dispatch import backward_is_differentiated, differentiable, plain_gradients
from serialize_pc.nn import _reference

op = functools.partial(_dispatch.op, package="serialize_pc.nn")
_ATTENTION = "Tensor qkv, Tensor order, Tensor spans, SymInt size, float scale"
_GROUPS = "(Tensor rows, Tensor order, Tensor starts) -> Tensor"


@op(
    f"({_ATTENTION}) -> (Tensor, Tensor)",
    lambda qkv, *_: (qkv.new_empty(qkv.shape[0], *qkv.shape[2:]), qkv.new_empty(qkv.shape[2], qkv.shape[0])),
)
def attend(backend: ModuleType, qkv: Tensor, order: Tensor, spans: Tensor, size: int, scale: float) -> tuple:
    """Attention within patches of `size` rows, for float32 `qkv` (N, 3, heads, width) on the CPU.

    Returns the result (N, heads, width), and log2 of each softmax's denominator (heads, N), along the curve.
    """
    _check_patches(qkv, order, spans)
    return backend.attend(qkv, order, spans, size, scale)


@op(
    f"(Tensor grad, Tensor out, Tensor log_sums, {_ATTENTION}) -> Tensor",
    lambda grad, out, log_sums, qkv, *_: qkv.new_empty(qkv.shape),
)
def attend_backward(
    backend: ModuleType, grad: Tensor, out: Tensor, log_sums: Tensor, qkv: Tensor, order: Tensor, spans: Tensor,
    size: int, scale: float,
) -> Tensor:  # fmt: skip
    """The gradient of `qkv`."""
    if qkv.shape != (len(grad), 3, *grad.shape[1:]) or out.shape != grad.shape:
        raise ValueError("qkv or the attention's result was resized in place before the backward pass")
    _check_patches(qkv, order, spans)
    return backend.attend_backward(grad, out, log_sums, qkv, order, spans, size, scale)


def _save(ctx: Any, inputs: tuple, output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*output, *inputs[:3])
    ctx.options = inputs[3:]
    ctx.mark_non_differentiable(output[1])


def _backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple:
    out, log_sums, qkv, order, spans = ctx.saved_tensors
    if backward_is_differentiated():
        return plain_gradients(lambda qkv: _reference.attend(qkv, order, spans, *ctx.options)[0], [qkv], grad)
    return (attend_backward(grad, out, log_sums, qkv, order, spans, *ctx.options),)


differentiable(attend, plain=_reference.attend, backward=_backward, setup_context=_save)


@op(_GROUPS, lambda rows, order, starts: rows.new_empty(starts.shape[0], rows.shape[1]))
def group_maxima(backend: ModuleType, rows: Tensor, order: Tensor, starts: Tensor) -> Tensor:
    """The channel-wise maximum of each group of rows. Group g is `order[starts[g]:starts[g + 1]]`."""
    _check_groups(rows, order, starts)
    return backend.group_maxima(rows, order, starts)


@op(_GROUPS, lambda rows, order, starts: order.new_empty(starts.shape[0], rows.shape[1]), integers=True)
def group_argmax(backend: ModuleType, rows: Tensor, order: Tensor, starts: Tensor) -> Tensor:
    """The row that holds each of `group_maxima`. Of equal ones, the first in `order`."""
    _check_groups(rows, order, starts)
    return backend.group_argmax(rows, order, starts)


differentiable(group_maxima, plain=lambda rows, *groups: rows.gather(0, group_argmax(rows.detach(), *groups)))


def _check_patches(qkv: Tensor, order: Tensor, spans: Tensor) -> None:
    _check_order(order, qkv.shape[0])
    edges = spans.tolist()
    ends = [end for _, end in edges]
    if [start for start, _ in edges] != [0, *ends[:-1]] or ends != sorted(ends) or ends[-1] != qkv.shape[0]:
        raise ValueError(f"the level's patches do not cover its {len(qkv)} points; build it again with Level.of")


def _check_groups(rows: Tensor, order: Tensor, starts: Tensor) -> None:
    """`starts` is fresh from `Level.pooled`, and so fits `order`. A GPU has torch's kernels and their own checks."""
    if rows.is_cpu:
        _check_order(order, len(rows))


def _check_order(order: Tensor, count: int) -> None:
    rows, seen = order.numpy(), np.zeros(count, bool)
    if rows.shape == (count,) and rows.dtype == np.int64 and rows.view(np.uint64).max(initial=0) < count:
        seen[rows] = True
    if len(rows) != count or not seen.all():
        raise ValueError(f"the level's order is not a permutation of its {count} points; build it again with Level.of")
