"""What a run records of its data, and the checks before it goes on."""

import json
import math
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from lidar_models.core.model import Model
from lidar_models.core.recipe import Recipe
from lidar_models.datasets import Benchmark, DetectionBenchmark, OwnData
from lidar_models.datasets.own.folder import OwnFolder
from lidar_models.datasets.own.record import FILES, SplitRecord
from lidar_models.datasets.own.scenes import class_key
from lidar_models.engine.model_folder import WEIGHTS
from lidar_models.engine.recipe_files import load_recipe
from lidar_models.files.errors import naming
from lidar_models.files.fingerprints import fingerprint
from lidar_models.files.results import counted

RECIPE, CHECKPOINT, LABELS = "recipe.json", "checkpoint.ckpt", "labels.json"
CHECKED_FRAMES = 500  # of a benchmark's split, whose labels are read again on resuming


def saved_step(run: Path) -> int | None:
    """The step that a run would go on from, or None if it never saved, and so starts over."""
    path = run / CHECKPOINT
    if not (run / RECIPE).exists():
        raise FileNotFoundError(f"{run} holds no run to resume")
    if not path.exists():
        if (run / WEIGHTS).exists():
            raise FileNotFoundError(f"{path} is missing, so the run cannot go on; to train on, use --init {run}")
        return None
    try:
        with zipfile.ZipFile(path) as archive:
            damaged = archive.testzip()
    except (zipfile.BadZipFile, EOFError, ValueError, NotImplementedError):
        damaged = path.name
    if damaged:
        raise ValueError(f"{path} is cut off or damaged, so the run cannot go on; to train on, use --init {run}")
    return torch.load(path, map_location="meta", weights_only=True)["global_step"]


def check_recipe(run: Path, asked: Recipe, source: Any, settings: Mapping[str, Any], typed: OwnData) -> None:
    """Refuse to go on under another recipe than the run's own.

    Args:
        asked: what `source` and `settings` come to today.
        typed: the `data` settings as the user gave them, before the files filled them in.
    """
    stored = load_recipe(run / RECIPE)
    is_of_this_release = json.loads((run / RECIPE).read_bytes()) == stored.model_dump(mode="json")
    if not is_of_this_release and asked.model.name == stored.model.name:
        # A named recipe may have changed since, so only what the user says has to agree.
        is_module = asked.model.name == "own"
        asked = load_recipe(stored if is_module else source, settings, defaults=stored.model_dump(exclude={"data"}))
    ours, theirs = (recipe.model_dump(exclude={"data"}) for recipe in (asked, stored))
    changed = [name for name in theirs if ours.get(name) != theirs[name]] + _changed_data(typed, stored.data)
    if changed:
        raise ValueError(f"{run} was started with another {', '.join(changed)}; resume with the recipe {run / RECIPE}")


def check_files(run: Path, data: OwnFolder, record: SplitRecord) -> None:
    if data.located is None:  # other files, or a folder that the caller has opened and split
        recorded = record.model_dump(exclude_unset=True)
        if data.record(record.train_split).model_dump(include=set(recorded)) != recorded:
            raise ValueError(
                f"{data.root} does not give the files in {run / FILES}; resume with the data it started on"
            )
    if changed := data.changed_since(record):
        raise ValueError(
            f"the points or labels of {counted(changed, data.root)} have changed since {run} started; "
            f"to train on them as they are now, start a new run with --init {run}"
        )


def data_records(model: Model, dataset: Any, split: str) -> dict[str, Any]:
    """The JSON files, by name, in which a run describes its data."""
    if isinstance(dataset, OwnFolder):
        return {FILES: model.splits[0].model_dump()}
    return {LABELS: _label_record(dataset, split)} if isinstance(dataset, Benchmark | DetectionBenchmark) else {}


def _label_record(dataset: Any, split: str) -> dict[str, Any]:
    """Of a benchmark: its number of frames, and the labels of evenly spread ones."""
    frames = dataset.frames(split)
    some = frames[:: len(frames) // CHECKED_FRAMES + 1]
    if isinstance(dataset, Benchmark):
        prints = [fingerprint(dataset.labels(frame).astype("<i2")) for frame in some]
        return {"frames": len(frames), "labels": fingerprint(*prints), "box_sum": 0.0}
    objects = [dataset.objects(frame) for frame in some]
    labels = fingerprint(*(own.box_labels.astype("<i2") for own in objects))
    # A sum, since boxes are converted in floats, whose last bits differ between machines.
    return {"frames": len(frames), "labels": labels, "box_sum": sum(own.boxes.sum(dtype=float) for own in objects)}


def check_records(run: Path, records: Mapping[str, Any]) -> None:
    """Those that the run has must be the same today. Its own files are checked by `check_files`."""
    for name, content in records.items():
        if name == FILES or not (run / name).exists():
            continue
        with naming(run / name):
            saved = json.loads((run / name).read_bytes())
            if name == LABELS and math.isclose(saved["box_sum"], content["box_sum"], rel_tol=0, abs_tol=0.005):
                saved["box_sum"] = content["box_sum"]
        if saved != content:
            raise ValueError(f"the data no longer gives the {name} of {run}; resume with the scans it started on")


def _changed_data(typed: OwnData, stored: OwnData) -> list[str]:
    """The stored classes and ignored values also hold what was found in the files."""

    def keys(values: Any) -> set[str]:
        return set(map(class_key, values))

    agree = {name: getattr(typed, name) == getattr(stored, name) for name in typed.model_dump(exclude_defaults=True)}
    if typed.classes:
        kept = [name for name in typed.classes if name in stored.classes]
        agree["classes"] = kept == list(stored.classes) and all(
            keys(stored.classes[name]) <= keys([name, *typed.classes[name]]) for name in kept
        )
    if typed.ignore is not None:
        agree["ignore"] = keys(typed.ignore).isdisjoint(keys(sum(stored.classes.values(), ())))
    return [f"data.{name}" for name, agrees in agree.items() if not agrees]
