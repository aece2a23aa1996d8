"""AP25 and AP50, by which SUN RGB-D and ScanNet score boxes."""

from collections.abc import Sequence

import numpy as np

from lidar_models.metrics.detection import Pairs, average_precision, overlapping_pairs
from lidar_models.structures.boxes import Boxes
from rangeview import box_iou_3d

IOUS = {"ap25": 0.25, "ap50": 0.5}


def average_precisions(
    detections: Sequence[Boxes], labels: Sequence[Boxes], classes: Sequence[str]
) -> dict[str, float]:
    """AP in percent, under "ap25", "ap50" and keys such as "ap25/bed". A class without labels is left out.

    By falling score, each detection claims the label of its class and frame that it overlaps most. It is right if
    their IoU is above the threshold and it is the first such claim; it has no second choice.
    """
    detections = [frame.by_score() for frame in detections]
    found, truth = Boxes.concatenate(detections), Boxes.concatenate(labels)
    found.check(len(classes), detections=True)
    order = np.argsort(-found.scores, kind="stable") if found.scores is not None else np.arange(0)
    claims, overlaps = _claims(found, truth, overlapping_pairs(detections, labels, box_iou_3d))
    claims, overlaps = claims[order], overlaps[order]
    found_labels = found.box_labels[order]
    counts = np.bincount(truth.box_labels[truth.box_labels >= 0], minlength=len(classes))
    means, by_class = {}, dict[str, float]()
    for key, iou in IOUS.items():
        close = np.flatnonzero(overlaps > iou)
        hits = np.zeros(len(order), bool)
        hits[close[np.unique(claims[close], return_index=True)[1]]] = True
        values = {
            f"{key}/{classes[label]}": average_precision(hits[found_labels == label], counts[label])
            for label in np.flatnonzero(counts).tolist()
        }
        means[key] = float(np.mean(list(values.values()) or 0))
        by_class |= values
    return means | by_class


def _claims(found: Boxes, truth: Boxes, pairs: Pairs) -> tuple[np.ndarray, np.ndarray]:
    """For each detection, the index of the label of its class that it overlaps most, and their IoU."""
    a, b, ious = (column[found.box_labels[pairs[0]] == truth.box_labels[pairs[1]]] for column in pairs)
    claims, overlaps = np.zeros(len(found), np.int64), np.zeros(len(found))
    rows, best = np.unique(a, return_index=True)
    claims[rows], overlaps[rows] = b[best], ious[best]
    return claims, overlaps
