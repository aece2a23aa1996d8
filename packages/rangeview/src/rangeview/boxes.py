"""Rotated boxes: corners, overlap and the points inside. A box is (x, y, z, length, width, height, yaw)."""

from typing import Any, Literal

import torch
from torch import Tensor

from rangeview._checks import check_boxes, check_finite, floats, integers, point_rows, precise
from rangeview._dispatch import differentiable, is_transformed, op, plain_gradients
from rangeview._reference.boxes import differentiable_overlap, overlap_gradients

_KINDS = ("bev", "volume", "hull", "aligned")  # as `_overlap` numbers them
_FOOTPRINT = ((0.5, 0.5), (0.5, -0.5), (-0.5, -0.5), (-0.5, 0.5))


def box_corners(boxes: Tensor) -> Tensor:
    """The eight corners of 3D boxes.

    Args:
        boxes: (N, 7) as (x, y, z, length, width, height, yaw), in metres and radians.

    Returns:
        (N, 8, 3) in metres: front left, front right, rear right and rear left at the bottom, then the same on top.

    Example:
        >>> box_corners(torch.tensor([[0.0, 0, 0, 4, 2, 1, 0]]))[0, 0]
        tensor([ 2.0000,  1.0000, -0.5000])
    """
    boxes = floats("boxes", boxes, "N", 7)
    unit = boxes.new_tensor([(*corner, z) for z in (-0.5, 0.5) for corner in _FOOTPRINT])
    along, across, up = (unit * boxes[:, None, 3:6]).unbind(2)
    cos, sin = boxes[:, 6:].cos(), boxes[:, 6:].sin()
    return boxes[:, None, :3] + torch.stack([cos * along - sin * across, sin * along + cos * across, up], dim=2)


def box_iou_bev(boxes_a: Tensor, boxes_b: Tensor, *, paired: bool = False) -> Tensor:
    """Bird's-eye-view IoU of rotated boxes. It is differentiable.

    Args:
        boxes_a: (N, 7) as (x, y, z, length, width, height, yaw), in metres and radians.
        boxes_b: (M, 7), or (N, 7) if `paired`.
        paired: compare the boxes row by row, not each with each.

    Returns:
        IoUs from 0 to 1: (N, M), or (N,) if `paired`.

    Example:
        >>> box_iou_bev(torch.tensor([[0.0, 0, 0, 3, 2, 1, 0]]), torch.tensor([[1.0, 0, 9, 3, 2, 1, 0]]))
        tensor([[0.5000]])
    """
    return _compare(boxes_a, boxes_b, "bev", paired)


def box_iou_3d(boxes_a: Tensor, boxes_b: Tensor, *, paired: bool = False) -> Tensor:
    """3D IoU of rotated boxes. It is differentiable.

    Args:
        boxes_a: (N, 7) as (x, y, z, length, width, height, yaw), in metres and radians.
        boxes_b: (M, 7), or (N, 7) if `paired`.
        paired: compare the boxes row by row, not each with each.

    Returns:
        IoUs from 0 to 1: (N, M), or (N,) if `paired`.

    Example:
        >>> box_iou_3d(torch.tensor([[0.0, 0, 0, 4, 2, 3, 0]]), torch.tensor([[0.0, 0, 1, 4, 2, 3, 0]]))
        tensor([[0.5000]])
    """
    return _compare(boxes_a, boxes_b, "volume", paired)


def box_giou_3d(
    boxes_a: Tensor, boxes_b: Tensor, *, paired: bool = False, enclosure: Literal["hull", "aligned"] = "hull"
) -> Tensor:
    """Generalised 3D IoU (GIoU) of rotated boxes. It has a gradient even where boxes are apart.

    Args:
        boxes_a: (N, 7) as (x, y, z, length, width, height, yaw), in metres and radians.
        boxes_b: (M, 7), or (N, 7) if `paired`.
        paired: compare the boxes row by row, not each with each.
        enclosure: the volume around two boxes. "hull" is an upright prism on their convex hull in bird's-eye view,
            and "aligned" is an axis-aligned box.

    Returns:
        GIoUs from −1 to 1: (N, M), or (N,) if `paired`.

    Example:
        >>> box_giou_3d(torch.tensor([[0.0, 0, 0, 1, 1, 1, 0]]), torch.tensor([[3.0, 0, 0, 1, 1, 1, 0]]))
        tensor([[-0.5000]])
    """
    if enclosure not in ("hull", "aligned"):
        raise ValueError(f'enclosure must be "hull" or "aligned", not {enclosure!r}')
    return _compare(boxes_a, boxes_b, enclosure, paired)


def points_in_boxes(
    points: Tensor, boxes: Tensor, *, batch: Tensor | None = None, box_batch: Tensor | None = None
) -> Tensor:
    """Find the 3D box that contains each point. A point on a face is inside.

    Args:
        points: (N, 3 + F), in metres.
        boxes: (M, 7) as (x, y, z, length, width, height, yaw), in metres and radians.
        batch: (N,) each point's cloud. A box then contains only points of its own cloud.
        box_batch: (M,) each box's cloud. Give both or neither.

    Returns:
        (N,) int64: the index of the first box that contains each point, or −1.

    Example:
        >>> points_in_boxes(torch.tensor([[1.0, 0, 0], [3, 0, 0]]), torch.tensor([[0.0, 0, 0, 4, 2, 1, 0]]))
        tensor([ 0, -1])
    """
    return _membership(points, boxes, batch, box_batch)[0]


def count_points_in_boxes(
    points: Tensor, boxes: Tensor, *, batch: Tensor | None = None, box_batch: Tensor | None = None
) -> Tensor:
    """Count the points inside each 3D box. A point in several boxes counts for each.

    Args:
        points: (N, 3 + F), in metres.
        boxes: (M, 7) as (x, y, z, length, width, height, yaw), in metres and radians.
        batch: (N,) each point's cloud. A box then contains only points of its own cloud.
        box_batch: (M,) each box's cloud. Give both or neither.

    Returns:
        (M,) int64 counts.

    Example:
        >>> count_points_in_boxes(torch.tensor([[1.0, 0, 0], [3, 0, 0]]), torch.tensor([[0.0, 0, 0, 4, 2, 1, 0]]))
        tensor([1])
    """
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


@op("(Tensor boxes) -> Tensor", lambda boxes: boxes.new_empty(0, dtype=torch.long), integers=True)
def _check_boxes(_: Any, boxes: Tensor) -> Tensor:
    """An op, so that the check sees plain values under `vmap`."""
    check_boxes(boxes)
    return boxes.new_empty(0, dtype=torch.long)


def _plain_overlap(a: Tensor, b: Tensor, kind: int, paired: bool) -> Tensor:
    _check_boxes(a.detach())
    _check_boxes(b.detach())
    return differentiable_overlap(a, b, kind, paired)


@op(
    "(Tensor grad, Tensor a, Tensor b, int kind, bool paired) -> (Tensor, Tensor)",
    lambda _, a, b, *__: (a.new_empty(a.shape), b.new_empty(b.shape)),
)
def _box_overlap_gradients(_: Any, *arguments: Any) -> tuple[Tensor, Tensor]:
    """An op, so that `torch.compile` need not trace the search for pairs."""
    return overlap_gradients(*arguments)


def _save_boxes(ctx: Any, inputs: tuple, output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.options = inputs[2:]


def _overlap_backward(ctx: Any, grad: Tensor) -> tuple:
    if torch.is_grad_enabled() or is_transformed():
        with torch.enable_grad():
            return plain_gradients(lambda a, b: differentiable_overlap(a, b, *ctx.options), ctx.saved_tensors, grad)
    return _box_overlap_gradients(grad, *ctx.saved_tensors, *ctx.options)


differentiable(_box_overlap, plain=_plain_overlap, backward=_overlap_backward, setup_context=_save_boxes)


def _membership(points: Tensor, boxes: Tensor, batch: Tensor | None, box_batch: Tensor | None) -> tuple[Tensor, Tensor]:
    points, boxes = point_rows(points), floats("boxes", boxes, "M", 7, like=points)
    if (batch is None) != (box_batch is None):
        raise ValueError("give both batch and box_batch, or neither")
    batch, box_batch = integers("batch", batch, points), integers("box_batch", box_batch, boxes)
    return _points_in_boxes(points.detach(), batch, boxes.detach(), box_batch)


@op(
    "(Tensor points, Tensor batch, Tensor boxes, Tensor box_batch) -> (Tensor, Tensor)",
    lambda _, batch, __, box_batch: (batch.new_empty(batch.shape), box_batch.new_empty(box_batch.shape)),
    integers=True,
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
