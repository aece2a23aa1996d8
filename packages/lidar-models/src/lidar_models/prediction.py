"""Running a model on files."""

import itertools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lidar_models.autoencoder import NO_PREDICTIONS
from lidar_models.boxes import Boxes
from lidar_models.datasets import DATASETS
from lidar_models.datasets.clips import file_clip, frame_clip
from lidar_models.evaluation import check_classes
from lidar_models.files.clouds import find_clouds, holds_clouds
from lidar_models.files.detections import encode_detections
from lidar_models.files.labels import encode_labels
from lidar_models.files.saving import atomic, refuse_existing
from lidar_models.model import Model
from lidar_models.progress import track
from lidar_models.settings import look_up


def predict_file(
    model: Model, path: Path, *, tta: bool = False, intensity_scale: float | None = None, alone: bool = False
) -> Any:
    """A model with past frames takes them from the data set around the file, unless it is to see the file `alone`."""
    cloud, past, _ = file_clip(path, model.config.dataset, 0 if alone else model.config.past_frames)
    try:
        return model.predict(cloud, tta=tta, intensity_scale=intensity_scale, past=past)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def predict_files(
    model: Model, inputs: Sequence[Path], out: Path, *, tta: bool = False, intensity_scale: float | None = None,
    alone: bool = False, overwrite: bool = False,
) -> tuple[list[Path], list[str]]:  # fmt: skip
    """Write each cloud's `.label` file, or its boxes. Returns those files, and a message for each cloud that failed."""
    _refuse_autoencoder(model)
    suffixes = (".json", ".txt") if model.config.task == "detect" else (".label",)
    sources = _plan(inputs, out, suffixes[0])
    for target, suffix in () if overwrite else itertools.product(sources, suffixes):
        refuse_existing(target.with_suffix(suffix), "choose another --out, or pass --overwrite")
    written, failures = [], []
    for target in track(list(sources), "Labelling"):
        try:
            result = predict_file(model, sources[target], tta=tta, intensity_scale=intensity_scale, alone=alone)
            contents = _encoded(model, result, sources[target])
        except (ValueError, OSError) as error:
            failures.append(str(error))
            continue
        for suffix, content in zip(suffixes, contents, strict=False):
            with atomic(target.with_suffix(suffix)) as draft:
                draft.write_bytes(content)
        written.append(target)
    return written, failures


def write_submission(model: Model, data: Path, out: Path, *, split: str = "test", tta: bool = False) -> int:
    """Run on a split and pack it for the benchmark's server. Returns the number of scans."""
    refuse_existing(out)
    _refuse_autoencoder(model)
    dataset: Any = look_up(DATASETS, model.config.dataset, "data set")(data)
    check_classes(model, dataset)
    if not (frames := dataset.frames(split)):
        raise ValueError(f"{data} has no scans in the split {split!r}")

    def result(frame: Any) -> Any:
        cloud, past, _ = frame_clip(dataset, frame, model.config.past_frames)
        found = model.predict(cloud, tta=tta, past=past)
        return found.relabelled(model.classes, dataset.classes) if isinstance(found, Boxes) else found.labels

    dataset.write_submission(out, split, ((frame, result(frame)) for frame in track(frames, "Labelling")))
    return len(frames)


def _refuse_autoencoder(model: Model) -> None:
    if model.config.task == "pretrain":
        raise ValueError(NO_PREDICTIONS)


def _encoded(model: Model, result: Any, source: Path) -> list[bytes]:
    """Boxes also come in their benchmark's own format, where it has one and the cloud lies in its layout."""
    if not isinstance(result, Boxes):
        return [encode_labels(result.labels, model.config.label_ids)]
    layout: Any = look_up(DATASETS, model.config.dataset, "data set")
    text = None
    if set(model.classes) <= set(layout.classes) and (found := layout.locate(source)):
        text = found[0].result_text(found[1], result.relabelled(model.classes, layout.classes))
    return [encode_detections(result, model.classes), *([] if text is None else [text.encode()])]


def _plan(inputs: Sequence[Path], out: Path, suffix: str) -> dict[Path, Path]:
    """Each result's source. Results keep the folders below the inputs' common one, with `velodyne` as `predictions`."""
    inputs = [Path(os.path.abspath(path)) for path in inputs]  # noqa: PTH100  (resolve would follow links)
    root = os.path.commonpath([path if holds_clouds(path) else path.parent for path in inputs])
    sources: dict[Path, Path] = {}
    for source in (file for path in inputs for file in find_clouds(path)):
        folders = ["predictions" if name == "velodyne" else name for name in source.parent.relative_to(root).parts]
        target = out.joinpath(*folders, f"{source.name if source.is_dir() else source.stem}{suffix}")
        if sources.setdefault(target, source) != source:
            raise ValueError(f"{sources[target]} and {source} would both be written to {target}; label them apart")
    return sources
