"""Keeping a score to data that the model has not been trained on."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lidar_models.core.model import Model
from lidar_models.datasets import open_dataset
from lidar_models.datasets.own.folder import OwnFolder
from lidar_models.datasets.own.holdout import named_parts
from lidar_models.datasets.own.record import SplitRecord
from lidar_models.datasets.splits import OWN_SPLITS
from lidar_models.files.results import counted
from lidar_models.support.progress import console


def open_for_scoring(model: Model, data: Any, split: str) -> Any:
    """Open a data set. A folder that the model was trained on keeps the split of its run."""
    config, record = model.config, next(iter(model.splits), None)
    is_resplit = record is not None and not record.val and bool(config.data.val)  # by a setting of this call
    is_recorded = split.lower() in ("train", "val", "trainval") and not is_resplit
    options = {"stored": True, "record": record if is_recorded else None, "needed": split}
    dataset = open_dataset(data, config.dataset, config.own_data(), split, **options)
    if not isinstance(dataset, OwnFolder) or record is None:
        return dataset
    if is_resplit:
        named_parts(dataset.root, dataset.names, config.data.val, stored=False)
    if dataset.located is not None:
        present = set(dataset.names.values())
        if gone := [dataset.root / name for name in record.train if name not in present]:
            console.print(f"Of the run's training files, {counted(gone, dataset.root)} is no longer there")
        if changed := dataset.changed_since(record):
            console.print(
                f"Changed since the run started, and scored as they are now: {counted(changed, dataset.root)}"
            )
    if split.lower() not in ("train", "trainval"):
        _leave_out_trained(dataset, model.splits, split)
    return dataset


def _leave_out_trained(data: OwnFolder, records: Sequence[SplitRecord], split: str) -> None:
    """Drop the clouds that were trained on, unless there are no others, or all of the run's folder is asked for."""
    frames = data.frames(split)
    points = {frame.path: data.summaries[frame.path].sketch.fingerprint for frame in frames}
    trained, is_runs = set[Path](), False
    for record in records:
        known = {record.fingerprints[name].points if record.fingerprints else name for name in record.trained}
        found = points if record.fingerprints else {path: data.names[path] for path in points}
        if not record.fingerprints and not set(record.names("trainval")) <= set(data.names.values()):
            continue  # names alone say nothing of another folder
        has_strips = not set(record.train).isdisjoint(record.val)
        trained |= {path for path, strip in frames if found[path] in known and not (strip == "val" and has_strips)}
        is_runs |= known <= set(found.values())
    if not trained:
        return
    named = counted(sorted(trained), data.root)
    if len(trained) == len(points) or (is_runs and split.lower() == "all"):
        console.print(f"The model was trained on {named}, so these scores are higher than on new data")
        return
    console.print(f"Left out {named}: the model was trained on the same points")
    for part in OWN_SPLITS[split.lower()]:
        data.split.parts[part] = [frame for frame in data.split.parts[part] if frame.path not in trained]
