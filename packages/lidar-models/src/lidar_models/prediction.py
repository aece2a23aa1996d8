"""Labelling files."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lidar_models.datasets import DATASETS
from lidar_models.files.clouds import READERS, read_cloud
from lidar_models.files.labels import encode_labels
from lidar_models.files.saving import atomic, refuse_existing
from lidar_models.progress import track
from lidar_models.segmenter import Segmenter
from lidar_models.settings import look_up


def predict_file(
    model: Segmenter, path: Path, *, tta: bool = False, intensity_scale: float | None = None
) -> np.ndarray:
    cloud = read_cloud(path)
    try:
        return model.predict(cloud, tta=tta, intensity_scale=intensity_scale).labels
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def predict_files(
    model: Segmenter, inputs: Sequence[Path], out: Path, *, tta: bool = False, intensity_scale: float | None = None,
    overwrite: bool = False,
) -> tuple[list[Path], list[str]]:  # fmt: skip
    """Write a `.label` file for each cloud. Returns the files written, and a message for each cloud that failed."""
    sources = _plan(inputs, out)
    for target in () if overwrite else sources:
        refuse_existing(target, "choose another --out, or pass --overwrite")
    written, failures = [], []
    for target in track(list(sources), "Labelling"):
        try:
            labels = predict_file(model, sources[target], tta=tta, intensity_scale=intensity_scale)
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
    if not (files := dataset.files(split)):
        raise ValueError(f"{data} has no scans in the split {split!r}")
    dataset.write_submission(out, ((path, predict_file(model, path, tta=tta)) for path in track(files, "Labelling")))
    return len(files)


def _plan(inputs: Sequence[Path], out: Path) -> dict[Path, Path]:
    """Each result's source. Results keep the folders below the inputs' common one, with `velodyne` as `predictions`."""
    inputs = [Path(os.path.abspath(path)) for path in inputs]  # noqa: PTH100  (resolve would follow links)
    root = os.path.commonpath([path if path.is_dir() else path.parent for path in inputs])
    sources: dict[Path, Path] = {}
    for source in (file for path in inputs for file in _clouds_in(path)):
        folders = ["predictions" if name == "velodyne" else name for name in source.parent.relative_to(root).parts]
        target = out.joinpath(*folders, f"{source.stem}.label")
        if sources.setdefault(target, source) != source:
            raise ValueError(f"{sources[target]} and {source} would both be written to {target}; label them apart")
    return sources


def _clouds_in(path: Path) -> list[Path]:
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist")
    if not path.is_dir():
        return [path]
    found = [Path(folder, name) for folder, _, names in os.walk(path, followlinks=True) for name in names]
    clouds = sorted(file for file in found if file.suffix.lower() in READERS and not file.name.startswith("."))
    if not clouds:
        raise FileNotFoundError(f"{path} holds no point clouds ({', '.join(READERS)})")
    return clouds
