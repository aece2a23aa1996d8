"""Non-maximum suppression of rotated boxes, by their IoU from above."""

import math
from typing import Any

import torch
from torch import Tensor

from rangeview._checks import check_boxes, check_finite, check_positive, floats, integers
from rangeview._dispatch import op, precise

_FIXED, _DECAY, _HARD, _SOFT = range(4)  # as `_suppression` numbers them


def nms_rotated(
    boxes: Tensor,
    scores: Tensor,
    *,
    iou_threshold: float = 0.2,
    groups: Tensor | None = None,
    max_kept: int | None = None,
) -> Tensor:
    """Indices, by falling score, of the boxes (N, 7) that no better kept box overlaps by more than `iou_threshold`.

    Rows of different `groups` (N,) never interact, and `max_kept` counts within each group.

    >>> boxes = torch.tensor([[0.0, 0, 0, 4, 2, 1, 0], [0.5, 0, 0, 4, 2, 1, 0.1], [9, 0, 0, 4, 2, 1, 0]])
    >>> nms_rotated(boxes, torch.tensor([0.5, 0.9, 0.7]))
    tensor([1, 2])
    """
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
    """Linear soft NMS (Bodla et al., 2017). Returns kept indices and their scores, which cannot be negative.

    Past `iou_threshold`, the weaker box's score is multiplied by 1 − IoU, and it is ranked anew. Boxes that end below
    `min_score` go. The rest is as in `nms_rotated`.

    >>> boxes = torch.tensor([[0.0, 0, 0, 3, 2, 1, 0], [1.0, 0, 0, 3, 2, 1, 0]])
    >>> soft_nms_rotated(boxes, torch.tensor([0.9, 0.8]))
    (tensor([0, 1]), tensor([0.9000, 0.4000]))
    """
    keep, sigmas = _at_threshold(boxes, scores, iou_threshold, groups, _DECAY, min_score, max_kept)
    return keep, scores[keep] / (2 * sigmas[keep]).to(floats("scores", scores, "N").dtype)


def _at_threshold(
    boxes: Tensor, scores: Tensor, iou: float, groups: Tensor | None, rule: int, min_score: float, max_kept: int | None
) -> tuple[Tensor, Tensor]:
    boxes = floats("boxes", boxes, "N", 7).detach()
    scores, groups = _per_box("scores", scores, boxes), integers("groups", groups, boxes)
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
    """LaserNet's NMS, in which uncertain boxes may overlap more. Returns kept indices, their sigmas and their scores.

    A box (N, 7) scores `weights / (2 * sigmas)`. Two boxes of `typical_width` w may have an IoU of up to
    (σ₁ + σ₂) / (2w − σ₁ − σ₂). Past that, the hard form drops the weaker; the `soft` form raises its σ until the IoU is
    allowed, and ranks it anew. Boxes that end below `min_score` go. The rest is as in `nms_rotated`.

    >>> boxes = torch.tensor([[0.0, 0, 0, 3, 2, 1, 0], [1.0, 0, 0, 3, 2, 1, 0]])
    >>> adaptive_nms(boxes, torch.tensor([0.1, 0.1]))
    (tensor([0, 1]), tensor([0.1000, 1.2333]), tensor([5.0000, 0.4054]))
    """
    boxes, sigmas = floats("boxes", boxes, "N", 7).detach(), floats("sigmas", sigmas, "N")
    weights, widths = _per_box("weights", weights, boxes), _per_box("typical_width", typical_width, boxes)
    groups, rule = integers("groups", groups, boxes), _SOFT if soft else _HARD
    keep, raised = _suppress(boxes, weights, _per_box("sigmas", sigmas, boxes), widths, groups, rule, min_score)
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
    return precise(floats(name, values, boxes.shape[0], like=boxes).detach())


def _fake_suppression(boxes: Tensor, weights: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    kept = torch.library.get_ctx().new_dynamic_size()
    return boxes.new_empty(kept, dtype=torch.long), weights.new_empty(weights.shape)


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
    if not len(boxes):
        return groups.clone(), sigmas
    return backend.suppress(boxes, weights, sigmas, limits, groups, rule, min_score), sigmas
