"""Running a model on files."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lidar_models.datasets import DATASETS, Layout
from lidar_models.datasets.clips import frame_clip
from lidar_models.datasets.kitti_images import KITTIImages, read_photo
from lidar_models.files.clouds import holds_clouds
from lidar_models.files.saving import refuse_existing
from lidar_models.predictors.autoencoder import NO_PREDICTIONS
from lidar_models.predictors.base import Model
from lidar_models.ranks import ALONE, Ranks
from lidar_models.structures.boxes import Boxes
from lidar_models.support.progress import track
from lidar_models.support.settings import look_up
from lidar_models.tasks import TASKS, Options
from lidar_models.tasks.base import run_on_file


def predict_file(model: Model, path: Path, **options: Any) -> Any:
    """The result of `model.predict`, with any past frames from the data set around the file. Takes `Options`."""
    return run_on_file(model, path, Options(**options))[1]


def predict_files(
    model: Model, inputs: Sequence[Path], out: Path, *, overwrite: bool = False, ranks: Ranks = ALONE, **options: Any
) -> tuple[list[Path], list[str]]:
    """Write each input's labels or boxes. Returns those files, and a message for each input that failed."""
    task, chosen = TASKS[model.config.task], Options(**options)
    jobs = _plan(model, inputs, out, chosen)
    for target in () if overwrite else (target for _, targets in jobs for target in targets):
        refuse_existing(target, "choose another --out, or pass --overwrite")
    ranks.joined([])  # no rank writes until all have looked
    written, failures = [], []
    for source, targets in track(ranks.share(jobs), "Labelling"):
        try:
            task.write(model, source, targets, chosen)
            written.append(targets[0])
        except (ValueError, OSError) as error:
            failures.append(str(error))
    return ranks.joined(written), ranks.joined(failures)


def write_submission(model: Model, data: Path, out: Path, *, split: str = "test", tta: bool = False) -> int:
    """Run on a split and pack it for the benchmark's server. Returns the number of scans."""
    refuse_existing(out)
    if model.config.task == "pretrain":
        raise ValueError(NO_PREDICTIONS)
    layout: Any = look_up(DATASETS, model.config.dataset, "data set")
    if not issubclass(layout, Layout):
        raise ValueError(f"the model's data set, {model.config.dataset}, has no test server; use predict")
    dataset = layout(data)
    TASKS[model.config.task].check(model, dataset)
    if not (frames := dataset.frames(split)):
        raise ValueError(f"{data} has no scans in the split {split!r}")

    def result(frame: Any) -> Any:
        if isinstance(dataset, KITTIImages):
            found = model.predict(read_photo(frame), tta=tta)
        else:
            cloud, past, _ = frame_clip(dataset, frame, model.config.past_frames)
            found = model.predict(cloud, tta=tta, past=past)
        return found.relabelled(model.classes, dataset.classes) if isinstance(found, Boxes) else found.labels

    dataset.write_submission(out, split, ((frame, result(frame)) for frame in track(frames, "Labelling")))
    return len(frames)


def _plan(model: Model, inputs: Sequence[Path], out: Path, options: Options) -> list[tuple[Path, list[Path]]]:
    """Each source, and its results: in the folders below the inputs' common one, with `velodyne` as `predictions`."""
    task = TASKS[model.config.task]
    *inputs, place = (Path(os.path.abspath(path)) for path in (*inputs, out))  # noqa: PTH100  (resolve follows links)
    root = os.path.commonpath([path if holds_clouds(path) else path.parent for path in inputs])
    # Results of an earlier call may lie in a folder below an input.
    found = (
        file for path in inputs for file in task.find(path) if path not in place.parents or place not in file.parents
    )
    jobs, owners = dict[Path, list[Path]](), dict[Path, Path]()
    for source in found:
        folders = ["predictions" if name == "velodyne" else name for name in source.parent.relative_to(root).parts]
        stem = source.name if source.is_dir() else source.stem
        jobs[source] = [out.joinpath(*folders, stem + suffix) for suffix in task.suffixes(model, source, options)]
        for target in jobs[source]:
            if (owner := owners.setdefault(target.resolve(), source)) != source:
                raise ValueError(f"{owner} and {source} would both be written to {target}; label them apart")
    if replaced := [source for source in jobs if source.resolve() in owners]:
        raise ValueError(f"a result would replace the input {replaced[0]}; choose another --out")
    return list(jobs.items())
