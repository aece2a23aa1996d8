"""Box overlap and membership in plain torch. Overlaps are computed only for the pairs that may touch."""

from collections.abc import Iterator

import torch
from torch import Tensor

from rangeview._checks import precise
from rangeview._overlap import HULL, contains, may_touch, overlap

TESTS_AT_ONCE = 1 << 19  # of whether boxes may touch, or hold points
# Autograd keeps about 3 kB for each pair's overlap. On a CPU, torch uses one thread for up to 2¹⁵ elements.
CPU_PAIRS_AT_ONCE = 3 << 14
GPU_PAIRS_AT_ONCE = 1 << 16


def overlap_of(a: Tensor, b: Tensor, kind: int) -> Tensor:
    """The overlaps of boxes (..., 7) whose leading dimensions broadcast."""
    a, b = precise(a), precise(b)
    return overlap(a.unbind(-1), b.unbind(-1), kind, 40 * torch.finfo(a.dtype).eps)


def box_overlap(out: Tensor, a: Tensor, b: Tensor, kind: int, paired: bool) -> None:
    out.zero_()
    for rows, columns in _pairs(a, b, kind, paired):
        values = overlap_of(a[rows], b[columns], kind).to(out.dtype)
        out[rows, 0 if paired else columns] = values


def differentiable_overlap(a: Tensor, b: Tensor, kind: int, paired: bool) -> Tensor:
    """`box_overlap` as one graph. A small matrix is computed whole, which also lets `vmap` batch it."""
    if paired or kind >= HULL or a.shape[0] * b.shape[0] <= CPU_PAIRS_AT_ONCE:
        return overlap_of(a if paired else a[:, None], b, kind).to(a.dtype)
    rows, columns = torch.cat(list(_pairs(a.detach(), b.detach(), kind, paired)), dim=1)
    values = overlap_of(a[rows], b[columns], kind).to(a.dtype)
    return values.new_zeros(len(a), len(b)).index_put((rows, columns), values)


def overlap_gradients(grad: Tensor, a: Tensor, b: Tensor, kind: int, paired: bool) -> tuple[Tensor, Tensor]:
    """The gradients of both sets of boxes, from a bounded number of pairs at a time."""
    boxes_a, boxes_b = precise(a.detach()), precise(b.detach())
    grad_a, grad_b = boxes_a.new_zeros(a.shape), boxes_b.new_zeros(b.shape)
    for rows, columns in _pairs(boxes_a, boxes_b, kind, paired, grad):
        weights = precise(grad[rows] if paired else grad[rows, columns])
        with torch.inference_mode(False), torch.enable_grad():  # the first lets autograd work inside an op
            ends = boxes_a[rows].requires_grad_(), boxes_b[columns].requires_grad_()
            parts = torch.autograd.grad(overlap_of(*ends, kind), ends, weights)
        grad_a.index_put_((rows,), parts[0], accumulate=True)  # unlike `index_add_`, repeatable on a GPU
        grad_b.index_put_((columns,), parts[1], accumulate=True)
    return grad_a.to(a.dtype), grad_b.to(b.dtype)


def _pairs(a: Tensor, b: Tensor, kind: int, paired: bool, grad: Tensor | None = None) -> Iterator[Tensor]:
    """Batches (2, P) of indices into `a` and `b`: the pairs whose overlap, and whose `grad`, may not be 0."""
    size = CPU_PAIRS_AT_ONCE if a.is_cpu else GPU_PAIRS_AT_ONCE
    if paired:
        yield from torch.arange(len(a), device=a.device).expand(2, -1).split(size, dim=1)
        return
    a, b = precise(a), precise(b)
    waiting = a.new_empty(2, 0, dtype=torch.long)
    for rows in _blocks(len(a), len(b)):
        if kind < HULL:
            wanted = may_touch(a[rows, None].unbind(-1), b.T.contiguous().unbind())
        else:
            wanted = a.new_ones(len(a[rows]), len(b), dtype=torch.bool)
        if grad is not None:
            wanted &= grad[rows] != 0
        found = wanted.nonzero().T
        found[0] += rows.start
        *full, waiting = torch.cat([waiting, found], dim=1).split(size, dim=1)
        yield from full
    yield waiting


def points_in_boxes(
    first: Tensor, counts: Tensor, points: Tensor, batch: Tensor, frames: Tensor, box_batch: Tensor
) -> None:
    for rows in _blocks(len(points), len(frames)):
        inside = contains(frames.T, *precise(points[rows, :3]).split(1, dim=1)) & (batch[rows, None] == box_batch)
        first[rows] = torch.where(inside.any(1), inside.byte().argmax(1), -1)
        counts += inside.sum(0)


def _blocks(rows: int, columns: int) -> list[slice]:
    step = TESTS_AT_ONCE // max(columns, 1) + 1
    return [slice(start, start + step) for start in range(0, rows if columns else 0, step)]
