"""AP25 and AP50, by which SUN RGB-D and ScanNet score boxes."""

from collections.abc import Sequence

import numpy as np
import torch

from lidar_models.boxes import Boxes
from lidar_models.metrics.detection import average_precision
from rangeview import box_iou_3d

IOUS = {"ap25": 0.25, "ap50": 0.5}


def average_precisions(
    detections: Sequence[Boxes], labels: Sequence[Boxes], classes: Sequence[str]
) -> dict[str, float]:
    """In percent, under "ap25", "ap50" and keys such as "ap25/bed". A class without labels is left out.

    By falling score, each detection claims the label of its class and frame that it overlaps most. It is right if
    their IoU is above the threshold and it is the first such claim; it has no second choice.
    """
    detections = [frame.by_score() for frame in detections]
    found, truth = Boxes.concatenate(detections), Boxes.concatenate(labels)
    found.check(len(classes), detections=True)
    order = np.argsort(-found.scores, kind="stable") if found.scores is not None else np.arange(0)
    claims, overlaps = (column[order] for column in _claims(detections, labels))
    found_labels = found.box_labels[order]
    counts = np.bincount(truth.box_labels[truth.box_labels >= 0], minlength=len(classes))
    means, by_class = {}, dict[str, float]()
    for key, iou in IOUS.items():
        close, hits = np.flatnonzero(overlaps > iou), np.zeros(len(order), bool)
        hits[close[np.unique(claims[close], return_index=True)[1]]] = True
        values = {
            f"{key}/{classes[label]}": average_precision(hits[found_labels == label], counts[label])
            for label in np.flatnonzero(counts).tolist()
        }
        means[key] = float(np.mean(list(values.values()) or 0))
        by_class |= values
    return means | by_class


def _claims(detections: Sequence[Boxes], labels: Sequence[Boxes]) -> tuple[np.ndarray, np.ndarray]:
    """For each detection, the row among all labels of the one it claims, and their IoU."""
    total = sum(map(len, detections))
    claims, overlaps, start, first_label = np.zeros(total, np.int64), np.zeros(total), 0, 0
    for found, truth in zip(detections, labels, strict=True):
        if len(found) and len(truth):
            ious = box_iou_3d(*(torch.tensor(side.boxes, dtype=torch.float64) for side in (found, truth))).numpy()
            ious *= found.box_labels[:, None] == truth.box_labels
            rows = slice(start, start + len(found))
            claims[rows], overlaps[rows] = first_label + ious.argmax(1), ious.max(1)
        start, first_label = start + len(found), first_label + len(truth)
    return claims, overlaps
