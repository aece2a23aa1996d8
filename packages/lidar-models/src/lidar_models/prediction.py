"""Labelling files."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lidar_models.datasets import DATASETS
from lidar_models.datasets.clips import file_clip, frame_clip
from lidar_models.files.clouds import READERS
from lidar_models.files.labels import encode_labels
from lidar_models.files.pointcept import is_scene_folder
from lidar_models.files.saving import atomic, refuse_existing
from lidar_models.progress import track
from lidar_models.segmenter import Segmenter
from lidar_models.settings import look_up


def predict_file(
    model: Segmenter, path: Path, *, tta: bool = False, intensity_scale: float | None = None, alone: bool = False
) -> np.ndarray:
    """A model with past frames takes them from the data set around the file, unless it is to see the file `alone`."""
    cloud, *past = file_clip(path, 0 if alone else model.config.past_frames)
    try:
        return model.predict(cloud, tta=tta, intensity_scale=intensity_scale, past=past).labels
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def predict_files(
    model: Segmenter, inputs: Sequence[Path], out: Path, *, tta: bool = False, intensity_scale: float | None = None,
    alone: bool = False, overwrite: bool = False,
) -> tuple[list[Path], list[str]]:  # fmt: skip
    """Write a `.label` file for each cloud. Returns the files written, and a message for each cloud that failed."""
    sources = _plan(inputs, out)
    for target in () if overwrite else sources:
        refuse_existing(target, "choose another --out, or pass --overwrite")
    written, failures = [], []
    for target in track(list(sources), "Labelling"):
        try:
            labels = predict_file(model, sources[target], tta=tta, intensity_scale=intensity_scale, alone=alone)
        except (ValueError, OSError) as error:
            failures.append(str(error))
            continue
        with atomic(target) as draft:
            draft.write_bytes(encode_labels(labels, model.config.label_ids))
        written.append(target)
    return written, failures


def write_submission(model: Segmenter, data: Path, out: Path, *, split: str = "test", tta: bool = False) -> int:
    """Label a split and pack it for the benchmark's server. Returns the number of scans."""
    refuse_existing(out)
    dataset = look_up(DATASETS, model.config.dataset, "data set")(data)
    if model.classes != dataset.classes:
        raise ValueError(f"a submission needs a model with the classes of {model.config.dataset}")
    if not (frames := dataset.frames(split)):
        raise ValueError(f"{data} has no scans in the split {split!r}")

    def label(frame: Any) -> np.ndarray:
        cloud, *past = frame_clip(dataset, frame, model.config.past_frames)
        return model.predict(cloud, tta=tta, past=past).labels

    dataset.write_submission(out, split, ((frame, label(frame)) for frame in track(frames, "Labelling")))
    return len(frames)


def _plan(inputs: Sequence[Path], out: Path) -> dict[Path, Path]:
    """Each result's source. Results keep the folders below the inputs' common one, with `velodyne` as `predictions`."""
    inputs = [Path(os.path.abspath(path)) for path in inputs]  # noqa: PTH100  (resolve would follow links)
    root = os.path.commonpath([path if _holds_clouds(path) else path.parent for path in inputs])
    sources: dict[Path, Path] = {}
    for source in (file for path in inputs for file in _clouds_in(path)):
        folders = ["predictions" if name == "velodyne" else name for name in source.parent.relative_to(root).parts]
        target = out.joinpath(*folders, f"{source.name if source.is_dir() else source.stem}.label")
        if sources.setdefault(target, source) != source:
            raise ValueError(f"{sources[target]} and {source} would both be written to {target}; label them apart")
    return sources


def _holds_clouds(path: Path) -> bool:
    """Pointcept's scene folders are clouds themselves."""
    return path.is_dir() and not is_scene_folder(path)


def _clouds_in(path: Path) -> list[Path]:
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist")
    if not _holds_clouds(path):
        return [path]
    found = [Path(folder, name) for folder, _, names in os.walk(path, followlinks=True) for name in names]
    files = (file for file in found if file.suffix.lower() in READERS and not file.name.startswith("."))
    clouds = sorted({file if _holds_clouds(file.parent) else file.parent for file in files})
    if not clouds:
        raise FileNotFoundError(f"{path} holds no point clouds ({', '.join(READERS)})")
    return clouds
