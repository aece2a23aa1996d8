"""Rotated boxes: corners, overlap and the points inside. A box is (x, y, z, length, width, height, yaw)."""

from typing import Any, Literal

import torch
from torch import Tensor

from rangeview._checks import check_boxes, check_finite, floats, integers, point_rows
from rangeview._dispatch import op, precise

_KINDS = ("bev", "volume", "hull", "aligned")  # as `_overlap` numbers them
_FOOTPRINT = ((0.5, 0.5), (0.5, -0.5), (-0.5, -0.5), (-0.5, 0.5))


def box_corners(boxes: Tensor) -> Tensor:
    """(N, 7) -> (N, 8, 3): front left, front right, rear right and rear left at the bottom, then the same on top.

    >>> box_corners(torch.tensor([[0.0, 0, 0, 4, 2, 1, 0]]))[0, 0]
    tensor([ 2.0000,  1.0000, -0.5000])
    """
    boxes = floats("boxes", boxes, "N", 7)
    unit = boxes.new_tensor([(*corner, z) for z in (-0.5, 0.5) for corner in _FOOTPRINT])
    along, across, up = (unit * boxes[:, None, 3:6]).unbind(2)
    cos, sin = boxes[:, 6:].cos(), boxes[:, 6:].sin()
    return boxes[:, None, :3] + torch.stack([cos * along - sin * across, sin * along + cos * across, up], dim=2)


def box_iou_bev(boxes_a: Tensor, boxes_b: Tensor, *, paired: bool = False) -> Tensor:
    """IoU of the footprints: (N, 7), (M, 7) -> (N, M), or (N,) row by row if `paired`. It is differentiable.

    >>> box_iou_bev(torch.tensor([[0.0, 0, 0, 3, 2, 1, 0]]), torch.tensor([[1.0, 0, 9, 3, 2, 1, 0]]))
    tensor([[0.5000]])
    """
    return _compare(boxes_a, boxes_b, "bev", paired)


def box_iou_3d(boxes_a: Tensor, boxes_b: Tensor, *, paired: bool = False) -> Tensor:
    """IoU of the volumes, with the shapes of `box_iou_bev`."""
    return _compare(boxes_a, boxes_b, "volume", paired)


def box_giou_3d(
    boxes_a: Tensor, boxes_b: Tensor, *, paired: bool = False, enclosure: Literal["hull", "aligned"] = "hull"
) -> Tensor:
    """Generalised IoU, from −1 to 1, with the shapes of `box_iou_bev`. It has a gradient even where boxes are apart.

    The enclosing volume is an upright prism on the footprints' convex "hull", or the axis-"aligned" box around both.
    """
    if enclosure not in ("hull", "aligned"):
        raise ValueError(f'enclosure must be "hull" or "aligned", not {enclosure!r}')
    return _compare(boxes_a, boxes_b, enclosure, paired)


def points_in_boxes(
    points: Tensor, boxes: Tensor, *, batch: Tensor | None = None, box_batch: Tensor | None = None
) -> Tensor:
    """For each of the points (N, 3 + F), the first box that holds it, or −1. A box holds its own faces.

    With `batch` (N,) and `box_batch` (M,), a box holds only points of its own cloud.

    >>> points_in_boxes(torch.tensor([[1.0, 0, 0], [3, 0, 0]]), torch.tensor([[0.0, 0, 0, 4, 2, 1, 0]]))
    tensor([ 0, -1])
    """
    return _membership(points, boxes, batch, box_batch)[0]


def count_points_in_boxes(
    points: Tensor, boxes: Tensor, *, batch: Tensor | None = None, box_batch: Tensor | None = None
) -> Tensor:
    """(M,): how many points each box holds. A point in several boxes counts for each."""
    return _membership(points, boxes, batch, box_batch)[1]


def _compare(a: Tensor, b: Tensor, kind: str, paired: bool) -> Tensor:
    a, b = floats("boxes_a", a, "N", 7), floats("boxes_b", b, a.shape[0] if paired else "M", 7, like=a)
    dtype = torch.promote_types(a.dtype, b.dtype)
    return _box_overlap(a.to(dtype), b.to(dtype), _KINDS.index(kind), paired)


def _new_overlaps(a: Tensor, b: Tensor, kind: int, paired: bool) -> Tensor:
    return a.new_empty(a.shape[0]) if paired else a.new_empty(a.shape[0], b.shape[0])


@op("(Tensor a, Tensor b, int kind, bool paired) -> Tensor", _new_overlaps)
def _box_overlap(backend: Any, a: Tensor, b: Tensor, kind: int, paired: bool) -> Tensor:
    check_boxes(a)
    check_boxes(b)
    out = _new_overlaps(a, b, kind, paired)
    backend.box_overlap(out[:, None] if paired else out, a, b, kind, paired)
    return out


def _save_boxes(ctx: Any, inputs: tuple, output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.options = inputs[2:]


def _overlap_backward(ctx: Any, grad: Tensor) -> tuple:
    """Differentiates the kernels' own formula, run on tensors."""
    from rangeview._reference.boxes import overlap_of

    pull_back = torch.func.vjp(lambda a, b: overlap_of(a, b, *ctx.options).to(grad.dtype), *ctx.saved_tensors)[1]
    return *pull_back(grad), None, None


torch.library.register_autograd(_box_overlap, _overlap_backward, setup_context=_save_boxes)


def _membership(points: Tensor, boxes: Tensor, batch: Tensor | None, box_batch: Tensor | None) -> tuple[Tensor, Tensor]:
    points, boxes = point_rows(points), floats("boxes", boxes, "M", 7, like=points)
    if (batch is None) != (box_batch is None):
        raise ValueError("give both batch and box_batch, or neither")
    batch, box_batch = integers("batch", batch, points), integers("box_batch", box_batch, boxes)
    return _points_in_boxes(points.detach(), batch, boxes.detach(), box_batch)


@op(
    "(Tensor points, Tensor batch, Tensor boxes, Tensor box_batch) -> (Tensor, Tensor)",
    lambda _, batch, __, box_batch: (batch.new_empty(batch.shape), box_batch.new_empty(box_batch.shape)),
)
def _points_in_boxes(backend: Any, points: Tensor, batch: Tensor, boxes: Tensor, box_batch: Tensor) -> tuple:
    if not points.sum().isfinite():  # quicker than summing a slice
        check_finite("points", points[:, :3])
    check_boxes(boxes)
    boxes = precise(boxes)
    frames = torch.cat([boxes[:, :3], boxes[:, 3:6] / 2, boxes[:, 6:].cos(), boxes[:, 6:].sin()], dim=1)
    first, counts = batch.new_full(batch.shape, -1), box_batch.new_zeros(box_batch.shape)
    backend.points_in_boxes(first, counts, points, batch, frames, box_batch)
    return first, counts
