"""Scoring a model on labelled scans, through the same `predict` that labels files."""

from collections.abc import Iterable, Sequence
from os import PathLike
from typing import Any

import numpy as np
import torch

from lidar_models.datasets import Dataset, Scan, open_dataset
from lidar_models.datasets.clips import labelled_clips
from lidar_models.devices import pick_device
from lidar_models.metrics.segmentation import confusion_matrix, segmentation_scores
from lidar_models.model_folder import load_model
from lidar_models.progress import track
from lidar_models.segmenter import Segmenter


def evaluate(
    model: Segmenter | str | PathLike | Sequence[str | PathLike], data: str | PathLike | Dataset, *,
    split: str = "val", tta: bool = False, device: str | torch.device | None = None,
) -> dict[str, Any]:  # fmt: skip
    """Score a model, a model folder or the ensemble of several, as `segmentation_scores` does; and count "scans"."""
    if not isinstance(model, Segmenter):
        model = load_model(model, device=device)
    elif device is not None:
        model.to(pick_device(device))
    dataset = open_dataset(data, model.config.dataset)
    check_classes(model, dataset)
    clips = labelled_clips(dataset, split, model.config.past_frames)
    if not clips:
        raise ValueError(f"{data} has no scans in the split {split!r}")
    counts = count_predictions(model, track(clips, "Scoring"), tta=tta)
    return official_scores(counts, dataset) | {"scans": len(clips)}


def official_scores(counts: np.ndarray, dataset: Dataset) -> dict[str, Any]:
    return segmentation_scores(counts, dataset.classes, getattr(dataset, "absent_iou", 0.0))


def count_predictions(model: Segmenter, clips: Iterable[Sequence[Scan]], *, tta: bool = False) -> np.ndarray:
    results = (
        (model.predict(scan.cloud, tta=tta, past=[cloud for cloud, _ in past]).labels, scan.labels)
        for scan, *past in clips
    )
    return confusion_matrix(results, len(model.classes))


def check_classes(model: Segmenter, dataset: Dataset) -> None:
    if tuple(dataset.classes) != model.classes:
        raise ValueError(f"the model's classes are {list(model.classes)}, but the data's are {list(dataset.classes)}")
