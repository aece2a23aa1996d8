"""Scoring a model on labelled scans, through the same `predict` that labels files."""

from collections.abc import Iterable
from os import PathLike
from typing import Any

import numpy as np
import torch

from lidar_models.datasets import Dataset, Scan, open_dataset
from lidar_models.devices import pick_device
from lidar_models.metrics.segmentation import confusion_matrix, segmentation_scores
from lidar_models.model_folder import load_model
from lidar_models.progress import track
from lidar_models.segmenter import Segmenter


def evaluate(
    model: Segmenter | str | PathLike, data: str | PathLike | Dataset, *, split: str = "val", tta: bool = False,
    device: str | torch.device | None = None,
) -> dict[str, Any]:  # fmt: skip
    """Score a model, or a model folder: "miou", "accuracy" and each class's "iou", in percent, and "scans"."""
    if not isinstance(model, Segmenter):
        model = load_model(model, device=device)
    elif device is not None:
        model.to(pick_device(device))
    dataset = open_dataset(data, model.config.dataset)
    check_classes(model, dataset)
    scans = dataset.scans(split)
    if not scans:
        raise ValueError(f"{data} has no scans in the split {split!r}")
    counts = count_predictions(model, track(scans, "Scoring"), tta=tta)
    return segmentation_scores(counts, model.classes) | {"scans": len(scans)}


def count_predictions(model: Segmenter, scans: Iterable[Scan], *, tta: bool = False) -> np.ndarray:
    results = ((model.predict(cloud, tta=tta).labels, labels) for cloud, labels in scans)
    return confusion_matrix(results, len(model.classes))


def check_classes(model: Segmenter, dataset: Dataset) -> None:
    if tuple(dataset.classes) != model.classes:
        raise ValueError(f"the model's classes are {list(model.classes)}, but the data's are {list(dataset.classes)}")
