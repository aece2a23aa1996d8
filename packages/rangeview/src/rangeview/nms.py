"""Non-maximum suppression of rotated boxes, by their bird's-eye-view IoU."""

import math
from typing import Any

import torch
from torch import Tensor

from rangeview._checks import check_boxes, check_finite, check_positive, floats, integers, precise
from rangeview._dispatch import dynamic_size, op

_FIXED, _DECAY, _HARD, _SOFT = range(4)  # as `_suppression` numbers them


def nms_rotated(
    boxes: Tensor,
    scores: Tensor,
    *,
    iou_threshold: float = 0.2,
    groups: Tensor | None = None,
    max_kept: int | None = None,
) -> Tensor:
    """Non-maximum suppression (NMS) of rotated boxes, by bird's-eye-view IoU.

    Args:
        boxes: (N, 7) as (x, y, z, length, width, height, yaw), in metres and radians.
        scores: (N,). Ties go to the lower index.
        iou_threshold: a box is dropped if its IoU with a better kept box is above this.
        groups: (N,) integers, such as the class or the cloud. Boxes of different groups never interact.
        max_kept: the most boxes to keep in each group.

    Returns:
        (K,) int64 indices of the kept boxes, by falling score.

    Example:
        >>> boxes = torch.tensor([[0.0, 0, 0, 4, 2, 1, 0], [0.5, 0, 0, 4, 2, 1, 0.1], [9, 0, 0, 4, 2, 1, 0]])
        >>> nms_rotated(boxes, torch.tensor([0.5, 0.9, 0.7]))
        tensor([1, 2])
    """
    boxes = floats("boxes", boxes, "N", 7).detach()
    return _at_threshold(boxes, scores, iou_threshold, groups, _FIXED, -math.inf, max_kept)[0]


def soft_nms_rotated(
    boxes: Tensor,
    scores: Tensor,
    *,
    iou_threshold: float = 0.2,
    groups: Tensor | None = None,
    min_score: float = 0.001,
    max_kept: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Linear soft NMS (Bodla et al., 2017) of rotated boxes, by bird's-eye-view IoU.

    The new scores are differentiable in `scores`. Differentiating them raises an error if `boxes` need a gradient.

    Args:
        boxes: (N, 7) as (x, y, z, length, width, height, yaw), in metres and radians.
        scores: (N,), not negative.
        iou_threshold: above this IoU, the weaker box's score is multiplied by 1 − IoU, and it is ranked again.
        groups: (N,) integers, such as the class or the cloud. Boxes of different groups never interact.
        min_score: boxes whose score ends below this are dropped.
        max_kept: the most boxes to keep in each group.

    Returns:
        (K,) int64 indices of the kept boxes, and their new scores (K,), by falling score.

    Example:
        >>> boxes = torch.tensor([[0.0, 0, 0, 3, 2, 1, 0], [1.0, 0, 0, 3, 2, 1, 0]])
        >>> soft_nms_rotated(boxes, torch.tensor([0.9, 0.8]))
        (tensor([0, 1]), tensor([0.9000, 0.4000]))
    """
    boxes = floats("boxes", boxes, "N", 7)
    keep, sigmas = _at_threshold(boxes, scores, iou_threshold, groups, _DECAY, min_score, max_kept)
    return keep, scores[keep] / (2 * sigmas[keep]).to(floats("scores", scores, "N").dtype)


def _at_threshold(
    boxes: Tensor, scores: Tensor, iou: float, groups: Tensor | None, rule: int, min_score: float, max_kept: int | None
) -> tuple[Tensor, Tensor]:
    """Kept indices, and for every box a σ that is 0.5 until its score decays."""
    scores = _per_box("scores", scores, boxes).detach()
    groups = integers("groups", groups, boxes)
    if not 0 <= iou <= 1:
        raise ValueError(f"iou_threshold must be from 0 to 1, not {iou}")
    halves, thresholds = torch.full_like(scores, 0.5), torch.full_like(scores, iou)
    keep, sigmas = _suppress(boxes, scores, halves, thresholds, groups, rule, min_score)
    return keep if max_kept is None else keep[first_of_each(groups[keep], max_kept)], sigmas


def adaptive_nms(
    boxes: Tensor,
    sigmas: Tensor,
    *,
    weights: Tensor | float = 1.0,
    typical_width: Tensor | float = 2.0,
    soft: bool = True,
    groups: Tensor | None = None,
    min_score: float = 0.0,
    max_kept: int | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """LaserNet's adaptive NMS, in which uncertain boxes may overlap more.

    Two boxes of typical width w may have a bird's-eye-view IoU of up to (σ₁ + σ₂) / (2w − σ₁ − σ₂). The scores are
    differentiable in `weights`. Differentiating a result raises an error if another argument needs a gradient.

    Args:
        boxes: (N, 7) as (x, y, z, length, width, height, yaw), in metres and radians.
        sigmas: (N,) each box's Laplace scale σ, in metres.
        weights: a number or (N,), not negative. A box scores `weights / (2 * sigmas)`.
        typical_width: w, in metres: a number or (N,).
        soft: if True, the weaker box's σ is raised until the IoU is allowed, and it is ranked again. If False, it
            is dropped.
        groups: (N,) integers, such as the class or the cloud. Boxes of different groups never interact.
        min_score: boxes whose score ends below this are dropped.
        max_kept: the most boxes to keep in each group.

    Returns:
        (K,) int64 indices of the kept boxes, their new sigmas (K,) and their scores (K,), by falling score.

    Example:
        >>> boxes = torch.tensor([[0.0, 0, 0, 3, 2, 1, 0], [1.0, 0, 0, 3, 2, 1, 0]])
        >>> adaptive_nms(boxes, torch.tensor([0.1, 0.1]))
        (tensor([0, 1]), tensor([0.1000, 1.2333]), tensor([5.0000, 0.4054]))
    """
    boxes = floats("boxes", boxes, "N", 7)
    sigmas = floats("sigmas", sigmas, "N")
    weights = _per_box("weights", weights, boxes)
    widths = _per_box("typical_width", typical_width, boxes)
    groups = integers("groups", groups, boxes)
    rule = _SOFT if soft else _HARD
    keep, raised = _suppress(
        boxes, weights.detach(), _per_box("sigmas", sigmas, boxes), widths, groups, rule, min_score
    )
    keep = keep if max_kept is None else keep[first_of_each(groups[keep], max_kept)]
    return keep, raised[keep].to(sigmas), (weights[keep] / (2 * raised[keep])).to(sigmas)


def first_of_each(groups: Tensor, count: int) -> Tensor:
    """A mask of the first `count` rows of each group."""
    if count < 0:
        raise ValueError(f"the number of boxes to keep cannot be {count}")
    ordered, order = groups.sort(stable=True)
    ranks = torch.arange(groups.shape[0], device=groups.device) - torch.searchsorted(ordered, ordered)
    return torch.empty_like(ranks).scatter(0, order, ranks) < count


def _per_box(name: str, values: Tensor | float, boxes: Tensor) -> Tensor:
    if isinstance(values, int | float):
        return precise(boxes[:, 0]).new_full(boxes.shape[:1], values)
    return precise(floats(name, values, boxes.shape[0], like=boxes))


def _fake_suppression(boxes: Tensor, weights: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return boxes.new_empty(dynamic_size(), dtype=torch.long), weights.new_empty(weights.shape)


@op(
    "(Tensor boxes, Tensor weights, Tensor sigmas, Tensor limits, Tensor groups, int rule, float min_score) "
    "-> (Tensor, Tensor)",
    _fake_suppression,
)
def _suppress(
    backend: Any, boxes: Tensor, weights: Tensor, sigmas: Tensor, limits: Tensor, groups: Tensor, rule: int,
    min_score: float,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """Kept rows and all final sigmas. `limits` are IoU thresholds, or the adaptive rules' typical widths."""
    check_boxes(boxes)
    name = "weights" if rule in (_HARD, _SOFT) else "scores"
    check_finite(name, weights)
    if rule in (_HARD, _SOFT):
        check_positive("sigmas", sigmas)
        check_positive("typical_width", limits)
    if rule != _FIXED and ((weights < 0).any() or math.isnan(min_score)):
        raise ValueError(f"{name} cannot be negative, nor min_score NaN")
    sigmas = sigmas.clone(memory_format=torch.contiguous_format)
    if not boxes.numel():
        return groups.clone(), sigmas
    return backend.suppress(boxes, weights, sigmas, limits, groups, rule, min_score), sigmas
