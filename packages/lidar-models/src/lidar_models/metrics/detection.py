"""Average precision in the LiDAR's frame, for any boxes, and the calibration of their σ."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from lidar_models.metrics.greedy import match_greedily, squares, touching_pairs
from lidar_models.structures.boxes import Boxes
from rangeview import box_iou_3d, box_iou_bev, calibration_values

IOUS = (0.5, 0.7)
CALIBRATION_IOU = 0.5
CHANCES = np.linspace(0, 1, 101)  # where the calibration curve is given
UNMATCHED, IGNORED = -1, -2
Pairs = tuple[np.ndarray, np.ndarray, np.ndarray]
_OVERLAPS = {"bev": box_iou_bev, "3d": box_iou_3d}


def detection_scores(
    detections: Sequence[Boxes], labels: Sequence[Boxes], classes: Sequence[str], ious: Sequence[float] = IOUS
) -> dict[str, Any]:
    """AP in percent, under keys such as "car/bev@0.5" and "mean/3d@0.7"; None for a class with no labels.

    With σ there are also "calibration", the share of corners below each of `CHANCES` of their predicted distribution,
    and "calibration_error", its largest distance from the diagonal.
    """
    if not all(0 < iou <= 1 for iou in ious):
        raise ValueError(f"an IoU must be above 0 and at most 1, but got {list(ious)}")
    detections = [frame.by_score() for frame in detections]
    found, truth = Boxes.concatenate(detections), Boxes.concatenate(labels)
    order = np.argsort(-found.required_scores, kind="stable")
    scores: dict[str, Any] = {}
    counts = np.bincount(truth.box_labels[truth.box_labels >= 0], minlength=len(classes))
    pairs = {kind: overlapping_pairs(detections, labels, overlap) for kind, overlap in _OVERLAPS.items()}
    for kind in _OVERLAPS:
        for iou in ious:
            matches = match(found, truth, pairs[kind], iou)
            counted = order[matches[order] != IGNORED]
            values = [
                average_precision(matches[counted[found.box_labels[counted] == label]] >= 0, count) if count else None
                for label, count in enumerate(counts)
            ]
            scores |= {f"{name}/{kind}@{iou:g}": value for name, value in zip(classes, values, strict=True)}
            scores[f"mean/{kind}@{iou:g}"] = float(np.mean([value for value in values if value is not None] or 0))
    if found.sigmas is not None:
        matches = match(found, truth, pairs["bev"], CALIBRATION_IOU)
        scores |= _calibration(found[matches >= 0], truth[matches[matches >= 0]])
    return scores


def overlapping_pairs(detections: Sequence[Boxes], labels: Sequence[Boxes], overlap: Callable[..., Any]) -> Pairs:
    """Find the (detection, label) pairs that may overlap: indices into all frames' boxes joined, and their IoU.

    They are sorted by detection, and then by falling IoU.
    """
    found, truth = (Boxes.concatenate(side).boxes.astype(np.float64) for side in (detections, labels))
    frames = [np.repeat(np.arange(len(side)), list(map(len, side))) for side in (detections, labels)]
    around = [squares(boxes[:, :2], np.hypot(boxes[:, 3], boxes[:, 4]) / 2) for boxes in (found, truth)]
    a, b = touching_pairs(frames[0], around[0], frames[1], around[1])
    ious = overlap(torch.from_numpy(found[a]), torch.from_numpy(truth[b]), paired=True).numpy()
    order = np.lexsort((-ious, a))
    return a[order], b[order], ious[order]


def match(found: Boxes, truth: Boxes, pairs: Pairs, iou: float) -> np.ndarray:
    """Each detection's row among the labels, or UNMATCHED, or IGNORED.

    In their given order, detections each take the free label of their class that they overlap most, by at least the
    IoU. One that gets none, but so overlaps an object labelled -1, is IGNORED.
    """
    a, b = (rows[pairs[2] >= iou] for rows in pairs[:2])
    matches = np.full(len(found), UNMATCHED)
    alike = found.box_labels[a] == truth.box_labels[b]
    matches[a[truth.box_labels[b] < 0]] = IGNORED
    taken = np.flatnonzero(alike)[match_greedily(a[alike], b[alike])]
    matches[a[taken]] = b[taken]
    return matches


def average_precision(hits: np.ndarray, labels: int) -> float:
    """AP in percent: the area under the precision envelope. `hits` marks the true positives, by falling score."""
    precision = hits.cumsum() / np.arange(1, len(hits) + 1)
    return float(100 * np.maximum.accumulate(precision[::-1])[::-1][hits].sum() / labels)


def _calibration(found: Boxes, truth: Boxes) -> dict[str, Any]:
    """The calibration curve of matched boxes' σ, and its largest error."""
    if not len(found):
        return {}
    values = calibration_values(*(torch.tensor(x).double() for x in (found.boxes, found.sigmas, truth.boxes)))
    curve = np.searchsorted(np.sort(values.numpy().ravel()), CHANCES, side="right") / values.numel()
    return {"calibration_error": float(np.abs(curve - CHANCES).max()), "calibration": curve.tolist()}
