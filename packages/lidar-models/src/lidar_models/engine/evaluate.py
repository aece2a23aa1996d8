"""Scoring a model on labelled data, through the same `predict` that runs on files."""

from collections.abc import Sequence
from os import PathLike
from typing import Any

import torch

from lidar_models.core.model import Model
from lidar_models.datasets import Dataset, DetectionDataset
from lidar_models.engine.held_out import open_for_scoring
from lidar_models.engine.model_folder import load_model
from lidar_models.metrics.detection import IOUS
from lidar_models.ranks import ALONE, Ranks
from lidar_models.support.devices import pick_device
from lidar_models.support.progress import track
from lidar_models.tasks import TASKS, check_data


def evaluate(
    model: Model | str | PathLike | Sequence[str | PathLike],
    data: str | PathLike | Dataset | DetectionDataset,
    *,
    split: str = "val",
    tta: bool = False,
    ious: Sequence[float] = IOUS,
    device: str | torch.device | None = None,
    ranks: Ranks = ALONE,
) -> dict[str, Any]:
    """Score a model on labelled data, with the data set's official metric.

    Args:
        model: a model, a model folder, or a list of folders to score as an ensemble.
        data: a folder in the model's layout or of your own files, or a `Dataset` or `DetectionDataset`.
        split: "train", "val", "trainval" or "test"; of your own files, also "all". A run keeps its own split.
        tta: whether to use test-time augmentation.
        ious: the IoU thresholds of a 3D detector's AP.
        device: where to run. By default a model stays where it is, and a folder goes to the best device.
        ranks: from `launched_ranks`, to share the work between processes. All get the result.

    Returns:
        Scores by name, in percent, and the number of "scans". A segmenter has "miou", "accuracy" and each class's
        "iou". A detector has its data set's official scores, and APs such as "Car/bev@0.5".

    Example:
        >>> from lidar_models import create_model
        >>> from lidar_models.simulator import simulate
        >>> simulate("streets", train_scenes=0, val_scenes=1, frames=1, sensor="vlp16")
        >>> scores = evaluate(create_model("minkunet-semantickitti-small"), "streets")
        >>> scores["scans"], len(scores["iou"])
        (1, 19)
    """
    if not isinstance(model, Model):
        model = load_model(model, device=device)
    elif device is not None:
        model.to(pick_device(device))
    config, task = model.config, TASKS[model.config.task]
    dataset = open_for_scoring(model, data, split)
    check_data(model, dataset)
    if not (examples := task.examples(dataset, split, config)):
        raise ValueError(f"{data} has no scans in the split {split!r}")
    outcomes = [task.outcome(model, example, tta) for example in track(ranks.share(examples), "Scoring")]
    return task.scores(ranks.joined(outcomes), model, dataset, split, ious) | {"scans": len(examples)}
