"""KITTI's average precision at 40 recalls, as its development kit computes it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from lidar_models.files.kitti_objects import KittiObjects
from lidar_models.metrics.greedy import match_greedily, squares, touching_pairs
from rangeview import box_iou_3d, box_iou_bev

RECALLS = 40
# The IoU that a match must exceed, and the types whose labels are neither to be found nor penalised.
CLASSES = {"Car": (0.7, ["van"]), "Pedestrian": (0.5, ["person_sitting"]), "Cyclist": (0.5, [])}
# The height in pixels that a label must exceed, and the most occlusion and truncation that it may have.
DIFFICULTIES = {"easy": (40, 0, 0.15), "moderate": (25, 1, 0.3), "hard": (25, 2, 0.5)}
NO_ALPHA = -10


class Pairs(NamedTuple):
    """Rows of the labels and of the results, by label and then result."""

    label: np.ndarray
    result: np.ndarray
    overlap: np.ndarray

    def take(self, rows: np.ndarray) -> "Pairs":
        return Pairs(self.label[rows], self.result[rows], self.overlap[rows])


def average_precisions(labels: KittiObjects, results: KittiObjects) -> dict[str, float]:
    """AP in percent, under keys like "Car/3d/moderate". There is no "aos" if a result has no alpha."""
    curves = precision_curves(labels, results)
    return {key: float(100 * curve[1:].mean()) for key, curve in curves.items()}


def precision_curves(labels: KittiObjects, results: KittiObjects) -> dict[str, np.ndarray]:
    """The precision at each of the 41 recalls from 0 to 1, under keys like "Car/3d/moderate"."""
    regions, labels = labels[labels.types == "dontcare"], labels[labels.types != "dontcare"]
    overlaps = {"2d": _image_overlaps(labels, results), **_box_overlaps(labels, results)}
    covered = _image_overlaps(regions, results, of_union=False)
    label_heights = labels.image_boxes[:, 3] - labels.image_boxes[:, 1]
    result_heights = np.abs(results.image_boxes[:, 3] - results.image_boxes[:, 1])

    curves = {}
    for name, (limit, neighbours) in CLASSES.items():
        is_label, is_result = labels.types == name.lower(), results.types == name.lower()
        takes_part = is_label | np.isin(labels.types, neighbours)
        in_dont_care = np.zeros(len(results), bool)
        in_dont_care[covered.result[covered.overlap > limit]] = True
        for kind, pairs in overlaps.items():
            pairs = pairs.take((pairs.overlap > limit) & takes_part[pairs.label])
            for difficulty, (height, occlusion, truncation) in DIFFICULTIES.items():
                clear = (label_heights > height) & (labels.occlusions <= occlusion) & (labels.truncations <= truncation)
                too_low = result_heights < height  # such a result, of whatever class, can use up a label
                counted = is_result & ~too_low
                candidates = pairs.take((is_result | too_low)[pairs.result])
                penalised = counted & ~in_dont_care if kind == "2d" else counted
                precision, similarity = _curves(labels, results, candidates, is_label & clear, counted, penalised)
                curves[name, kind, difficulty] = precision
                if kind == "2d":
                    curves[name, "aos", difficulty] = similarity
    kinds = [*overlaps] if (results.alphas == NO_ALPHA).any() else [*overlaps, "aos"]
    keys = [(name, kind, difficulty) for name in CLASSES for kind in kinds for difficulty in DIFFICULTIES]
    return {"/".join(key): curves[key] for key in keys}


def _curves(
    labels: KittiObjects,
    results: KittiObjects,
    pairs: Pairs,
    wanted: np.ndarray,
    counted: np.ndarray,
    penalised: np.ndarray,
) -> np.ndarray:
    """(2, 41) precision and orientation similarity.

    A match is a hit if its label is `wanted` and its result `counted`. An unmatched result is false if `penalised`.
    """
    # To choose the score thresholds, each label in turn takes the free result of highest score.
    pairs_by_score = pairs.take(np.lexsort((-results.scores[pairs.result], pairs.label)))
    label, result, _ = pairs_by_score.take(match_greedily(pairs_by_score.label, pairs_by_score.result))
    thresholds = _thresholds(results.scores[result[wanted[label] & counted[result]]], int(wanted.sum()))

    # At each threshold it takes the counted result of highest overlap, or failing that the first of the others.
    label, result, _ = pairs.take(np.lexsort((-pairs.overlap * counted[pairs.result], pairs.label)))
    scores, is_hit, is_penalised = results.scores[result], wanted[label] & counted[result], penalised[result]
    similarities = (1 + np.cos(labels.alphas[label] - results.alphas[result])) / 2
    penalised_scores = results.scores[penalised]
    curves = np.zeros((2, RECALLS + 1))
    for slot, threshold in enumerate(thresholds):
        offered = np.flatnonzero(scores >= threshold)
        matches = offered[match_greedily(label[offered], result[offered])]
        hits = matches[is_hit[matches]]
        false = np.count_nonzero(penalised_scores >= threshold) - np.count_nonzero(is_penalised[matches])
        curves[:, slot] = np.array([len(hits), similarities[hits].sum()]) / max(len(hits) + int(false), 1)
    return np.maximum.accumulate(curves[:, ::-1], axis=1)[:, ::-1]


def _thresholds(scores: np.ndarray, labels: int) -> list[float]:
    """The hits' scores at which recall comes nearest to each step. No hit serves two steps, and the last is kept."""
    falling, recalls = np.sort(scores)[::-1], np.arange(1, len(scores) + 1) / max(labels, 1)
    thresholds, start, target = [], 0, 0.0
    while start < len(falling):
        next_is_nearer = recalls[start + 1 :] - target < target - recalls[start:-1]
        start += int(np.count_nonzero(next_is_nearer))
        thresholds.append(falling[start])
        start, target = start + 1, target + 1 / RECALLS
    return thresholds


def _image_overlaps(labels: KittiObjects, results: KittiObjects, *, of_union: bool = True) -> Pairs:
    """The intersection as a share of the union, or else of the result's own area."""
    label, result = touching_pairs(labels.frames, labels.image_boxes, results.frames, results.image_boxes)
    a, b = labels.image_boxes.T[:, label], results.image_boxes.T[:, result]
    shared = (np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(0).prod(0)
    whole = (b[2:] - b[:2]).prod(0)
    if of_union:
        whole = whole + (a[2:] - a[:2]).prod(0) - shared
    return Pairs(label, result, np.divide(shared, whole, out=np.zeros(len(shared)), where=shared > 0))


def _box_overlaps(labels: KittiObjects, results: KittiObjects) -> dict[str, Pairs]:
    a, b = _upright(labels.boxes), _upright(results.boxes)
    # Two convex shapes that are symmetric about their centres, with an IoU above 0.5, each hold the other's centre.
    around_labels = squares(a[:, :2], np.hypot(a[:, 3], a[:, 4]) / 2)
    label, result = touching_pairs(labels.frames, around_labels, results.frames, squares(b[:, :2], 0))
    boxes = torch.from_numpy(a[label]), torch.from_numpy(b[result])
    measures: dict[str, Callable] = {"bev": box_iou_bev, "3d": box_iou_3d}
    return {kind: Pairs(label, result, iou(*boxes, paired=True).numpy()) for kind, iou in measures.items()}


def _upright(boxes: np.ndarray) -> np.ndarray:
    """Our (M, 7) boxes, with the camera's x, z and −y for axes. A 2D result has sizes of −1, and overlaps nothing."""
    (height, width, length), (x, y, z, rotation) = boxes[:, :3].clip(0).T, boxes[:, 3:].T
    return np.column_stack([x, z, height / 2 - y, length, width, height, -rotation])
