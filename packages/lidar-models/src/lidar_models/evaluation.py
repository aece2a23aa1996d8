"""Scoring a model on labelled data, through the same `predict` that runs on files."""

from collections.abc import Sequence
from os import PathLike
from typing import Any

import torch

from lidar_models.datasets import Dataset, DetectionDataset, open_dataset
from lidar_models.metrics.detection import IOUS
from lidar_models.predictors.base import Model
from lidar_models.predictors.folder import load_model
from lidar_models.ranks import ALONE, Ranks
from lidar_models.support.devices import pick_device
from lidar_models.support.progress import track
from lidar_models.tasks import TASKS


def evaluate(
    model: Model | str | PathLike | Sequence[str | PathLike], data: str | PathLike | Dataset | DetectionDataset, *,
    split: str = "val", tta: bool = False, ious: Sequence[float] = IOUS, device: str | torch.device | None = None,
    ranks: Ranks = ALONE,
) -> dict[str, Any]:  # fmt: skip
    """Score a model, a model folder or the ensemble of several, and count the "scans".

    A segmenter gets `segmentation_scores`. A detector gets its data set's official scores, and `detection_scores` at
    each of `ious`. A pre-trained model gets `reconstruction_scores`. `ranks` share the work, and all get the result.
    """
    if not isinstance(model, Model):
        model = load_model(model, device=device)
    elif device is not None:
        model.to(pick_device(device))
    config, task = model.config, TASKS[model.config.task]
    dataset = open_dataset(data, config.dataset, config.own_data(), split)
    task.check(model, dataset)
    if not (examples := task.examples(dataset, split, config)):
        raise ValueError(f"{data} has no scans in the split {split!r}")
    outcomes = [task.outcome(model, example, tta) for example in track(ranks.share(examples), "Scoring")]
    return task.scores(ranks.joined(outcomes), model, dataset, split, ious) | {"scans": len(examples)}
