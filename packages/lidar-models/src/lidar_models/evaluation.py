"""Scoring a model on labelled clouds, through the same `predict` that runs on files."""

from collections.abc import Iterable, Sequence
from os import PathLike
from typing import Any

import numpy as np
import torch

from lidar_models.boxes import Boxes
from lidar_models.datasets import Dataset, DetectionBenchmark, DetectionDataset, open_dataset, task_of
from lidar_models.datasets.clips import Clip, labelled_clips
from lidar_models.devices import pick_device
from lidar_models.metrics.detection import IOUS, detection_scores
from lidar_models.metrics.reconstruction import Errors, frame_errors, reconstruction_scores
from lidar_models.metrics.segmentation import confusion_matrix, segmentation_scores
from lidar_models.model import Model
from lidar_models.model_folder import load_model
from lidar_models.progress import track
from lidar_models.rgbd import RGBD

MASKS = 4  # for each frame that an autoencoder is scored on


def evaluate(
    model: Model | str | PathLike | Sequence[str | PathLike], data: str | PathLike | Dataset | DetectionDataset, *,
    split: str = "val", tta: bool = False, ious: Sequence[float] = IOUS, device: str | torch.device | None = None,
) -> dict[str, Any]:  # fmt: skip
    """Score a model, a model folder or the ensemble of several, and count the "scans".

    A segmenter gets `segmentation_scores`. A detector gets its data set's official scores, and `detection_scores` at
    each of `ious`. A pre-trained model gets `reconstruction_scores`.
    """
    if not isinstance(model, Model):
        model = load_model(model, device=device)
    elif device is not None:
        model.to(pick_device(device))
    dataset = open_dataset(data, model.config.dataset)
    check_classes(model, dataset)
    pretrained = model.config.task == "pretrain"
    clips: Any = dataset.pairs(split) if pretrained else labelled_clips(dataset, split, model.config.past_frames)
    if not clips:
        raise ValueError(f"{data} has no scans in the split {split!r}")
    if pretrained:
        scores: dict[str, Any] = reconstruction_scores(reconstruct_all(model, track(clips, "Scoring")))
    elif model.config.task == "detect":
        results = detect_in(model, track(clips, "Scoring"), tta=tta)
        scores = score_detections(results, model.classes, dataset, split, ious=ious)
    else:
        scores = official_scores(count_predictions(model, track(clips, "Scoring"), tta=tta), dataset)
    return scores | {"scans": len(clips)}


def check_classes(model: Model, dataset: Any) -> None:
    """A detector may know only some of the data's classes."""
    detects = model.config.task == "detect"
    if model.config.task != task_of(dataset):
        raise ValueError(f"the model's task is to {model.config.task}, but the data's is to {task_of(dataset)}")
    if not (set(model.classes) <= set(dataset.classes) if detects else model.classes == tuple(dataset.classes)):
        raise ValueError(f"the model's classes are {list(model.classes)}, but the data's are {list(dataset.classes)}")


def count_predictions(model: Model, clips: Iterable[Clip], *, tta: bool = False) -> np.ndarray:
    results = (
        (model.predict(cloud, tta=tta, past=past).labels, labels[: len(cloud)] if past else labels)
        for cloud, past, labels in clips
    )
    return confusion_matrix(results, len(model.classes))


def official_scores(counts: np.ndarray, dataset: Any) -> dict[str, Any]:
    return segmentation_scores(counts, dataset.classes, getattr(dataset, "absent_iou", 0.0))


def reconstruct_all(model: Any, frames: Iterable[RGBD]) -> list[Errors]:
    """Each frame under a few masks, which depend on nothing but the frame."""
    return [frame_errors(model.reconstruct(frame, seed=seed)) for frame in frames for seed in range(MASKS)]


def detect_in(model: Model, clips: Iterable[Clip], *, tta: bool = False) -> list[tuple[Boxes, Boxes]]:
    """Each clip's detections, and its labels."""
    return [(model.predict(cloud, tta=tta, past=past), labels) for cloud, past, labels in clips]


def score_detections(
    results: Sequence[tuple[Boxes, Boxes]], classes: Sequence[str], dataset: Any, split: str, *, ious: Sequence[float]
) -> dict[str, Any]:
    """`results` are those of `detect_in` on the whole split, from a model with `classes`."""
    detections = [found for found, _ in results]
    labels = [truth.relabelled(dataset.classes, classes) for _, truth in results]
    official = {}
    if isinstance(dataset, DetectionBenchmark):
        official = dataset.score(split, [found.relabelled(classes, dataset.classes) for found in detections])
    return official | detection_scores(detections, labels, classes, ious)
