"""Running a model on files."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from lidar_models.core.model import Model
from lidar_models.core.task import Options
from lidar_models.datasets import DATASETS, Layout
from lidar_models.datasets.clips import frame_clip
from lidar_models.datasets.kitti_images import KITTIImages, read_photo
from lidar_models.engine.model_folder import weights_checksum
from lidar_models.files.clouds import holds_clouds
from lidar_models.files.fingerprints import fingerprint
from lidar_models.files.results import Results, add_entry, counted
from lidar_models.files.saving import atomic, refuse_existing
from lidar_models.ranks import ALONE, Ranks
from lidar_models.structures.boxes import Boxes
from lidar_models.support.progress import console, track
from lidar_models.support.settings import look_up
from lidar_models.tasks import TASKS, check_data
from lidar_models.tasks.pretrain.predictor import NO_PREDICTIONS

OVERWRITE = "choose another --out, or pass --overwrite"


def predict_files(
    model: Model, inputs: Sequence[Path], out: Path, *, overwrite: bool = False, ranks: Ranks = ALONE, **options: Any
) -> tuple[list[Path], list[str]]:
    """Write each input's labels or boxes. Returns those files, and a message for each input that failed.

    A call that was cut short goes on where it stopped. Only our own results are ever replaced, with `overwrite`.
    """
    task, chosen = TASKS[model.config.task], Options(**options)
    jobs = _plan(model, inputs, out, chosen)
    call = fingerprint(model.config.model_dump_json(), weights_checksum(model.state_dict()), repr(chosen))
    stamps = {source: fingerprint(call, *_size_and_time(source)) for source in jobs}
    done, pending = _progress(jobs, stamps, overwrite, quiet=ranks.rank > 0)
    ranks.joined([])  # no rank writes until all have looked
    written, failures = [], []
    for source in track(ranks.share(pending), "Labelling"):
        try:
            with ExitStack() as stack:
                drafts = [stack.enter_context(atomic(target)) for target in jobs[source]]
                details = task.write(model, source, drafts, chosen) or {}
                for target, draft in zip(jobs[source], drafts, strict=True):
                    add_entry(target, draft, source, rank=ranks.rank, job=stamps[source], **details)
            written.append(jobs[source][0])
        except (ValueError, OSError) as error:
            failures.append(str(error))
    return [jobs[source][0] for source in done] + ranks.joined(written), ranks.joined(failures)


def write_submission(model: Model, data: Path, out: Path, *, split: str = "test", tta: bool = False) -> int:
    """Run on a split and pack it for the benchmark's server. Returns the number of scans."""
    refuse_existing(out)
    if model.config.task == "pretrain":
        raise ValueError(NO_PREDICTIONS)
    layout: Any = look_up(DATASETS, model.config.dataset, "data set")
    if not issubclass(layout, Layout):
        raise ValueError(f"the model's data set, {model.config.dataset}, has no test server; use predict")
    dataset = layout(data)
    check_data(model, dataset)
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


def _plan(model: Model, inputs: Sequence[Path], out: Path, options: Options) -> dict[Path, list[Path]]:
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
    return jobs


def _size_and_time(source: Path) -> tuple[int, ...]:
    """Nothing for a broken link, which fails alone when it is read."""
    return (source.stat().st_size, source.stat().st_mtime_ns) if source.exists() else ()


def _progress(
    jobs: Mapping[Path, list[Path]], stamps: Mapping[Path, str], overwrite: bool, *, quiet: bool
) -> tuple[list[Path], list[Path]]:
    """The inputs whose results an earlier call of the same kind has written, and those that are still to do."""
    results, done, pending, kept = Results(), list[Path](), list[Path](), list[Path]()
    for source, targets in jobs.items():
        existing = [target for target in targets if target.exists()]
        if corrected := [target for target in existing if results.corrected(target)]:
            kept += corrected
            continue
        entries = [results.unchanged(target) for target in existing]
        for target, entry in zip(existing, entries, strict=True):
            if entry is None:
                raise FileExistsError(
                    f"{target} already exists, and is not listed as a result of predict, so it is never replaced; "
                    "choose another --out"
                )
            if entry.job != stamps[source] and not overwrite:
                refuse_existing(target, OVERWRITE)
        is_done = sum(entry is not None and entry.job == stamps[source] for entry in entries) == len(targets)
        (done if is_done else pending).append(source)
    if not pending and not overwrite:
        refuse_existing(jobs[done[0]][0] if done else kept[0], OVERWRITE)
    if kept and not quiet:
        console.print(f"Kept your corrections: {counted(kept, Path.cwd())}")
    return (done, pending) if pending else ([], done)
