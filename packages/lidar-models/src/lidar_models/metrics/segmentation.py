"""mIoU and accuracy, as the data sets' development kits define them."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np


def confusion_matrix(results: Iterable[tuple[np.ndarray, np.ndarray]], classes: int) -> np.ndarray:
    """The confusion matrix (classes, classes + 1) of each scan's predicted and true labels.

    Rows are the truth; points whose truth is -1 are left out. The last column holds the predictions of -1.
    """
    size = classes + 1
    counts = np.zeros(size * size, np.int64)
    for predicted, truth in results:
        check_labels(truth, len(predicted), classes)
        counts += np.bincount(truth.astype(np.int64) % size * size + predicted % size, minlength=len(counts))
    return counts.reshape(size, size)[:classes]


def check_labels(labels: np.ndarray, points: int, classes: int) -> None:
    if labels.shape != (points,) or labels.dtype.kind not in "iu":
        raise ValueError(
            f"a scan of {points} points needs as many integer labels, but has {labels.dtype} {labels.shape}"
        )
    if points and not -1 <= labels.min() <= labels.max() < classes:
        raise ValueError(f"labels must run from -1 to {classes - 1}, but a scan has {labels.min()} to {labels.max()}")


def segmentation_scores(counts: np.ndarray, classes: Sequence[str], absent_iou: float | None = 0.0) -> dict[str, Any]:
    """In percent: "miou", "accuracy", "frequency_weighted_iou", and "iou" for each class.

    A class that is neither present nor predicted scores `absent_iou`, from 0 to 1, or with None is left out of the
    mean. A prediction of -1 costs IoU but not accuracy.
    """
    hits, predicted, present = counts.diagonal(), counts[:, :-1].sum(0), counts.sum(1)
    unions = predicted + present - hits
    absent = None if absent_iou is None else 100 * absent_iou
    ratios = 100 * hits / np.maximum(unions, 1)
    iou = [ratio if union else absent for ratio, union in zip(ratios.tolist(), unions, strict=True)]
    return {
        "miou": float(np.mean([value for value in iou if value is not None] or 0)),
        "accuracy": float(100 * hits.sum() / max(predicted.sum(), 1)),
        "frequency_weighted_iou": float(ratios @ present / max(present.sum(), 1)),
        "iou": dict(zip(classes, iou, strict=True)),
    }
