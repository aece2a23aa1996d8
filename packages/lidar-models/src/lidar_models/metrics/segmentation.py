"""mIoU and accuracy, as SemanticKITTI's development kit defines them."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np


def confusion_matrix(results: Iterable[tuple[np.ndarray, np.ndarray]], classes: int) -> np.ndarray:
    """Counts (classes, classes + 1) over pairs of predicted and true labels.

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


def segmentation_scores(counts: np.ndarray, classes: Sequence[str]) -> dict[str, Any]:
    """In percent: "miou", "accuracy", and "iou" for each class.

    A class that is neither present nor predicted scores 0. A prediction of -1 costs IoU but not accuracy.
    """
    hits, predicted, present = counts.diagonal(), counts[:, :-1].sum(0), counts.sum(1)
    iou = 100 * hits / np.maximum(predicted + present - hits, 1)
    return {
        "miou": float(iou.mean()),
        "accuracy": float(100 * hits.sum() / max(predicted.sum(), 1)),
        "iou": dict(zip(classes, iou.tolist(), strict=True)),
    }
