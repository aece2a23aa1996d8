"""Clouds together with the frames before them."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lidar_models.datasets import DATASETS
from lidar_models.datasets.base import DetectionBenchmark, Layout, OnDemand
from lidar_models.files.clouds import read_cloud
from lidar_models.structures.cloud import Cloud


class Clip(NamedTuple):
    """A cloud with its past frames (multi-sweep input)."""

    cloud: Cloud
    past: Sequence[Cloud] = ()  # the latest first; if there are any, all the clouds have poses
    labels: Any = None  # the cloud's `Boxes`, or a label for each of its points and then for each past point


def labelled_clips(dataset: Any, split: str, past_frames: int) -> Sequence[Clip]:
    """List a split of a `Dataset` or a `DetectionDataset` as clips, read on demand."""
    items = dataset.scenes(split) if hasattr(dataset, "scenes") else dataset.scans(split)
    if not past_frames:
        return OnDemand(items, _alone)
    if not isinstance(dataset, Layout):
        raise ValueError("past_frames needs sequences and poses: subclass `Benchmark` or `DetectionBenchmark`")
    read = _scene_clip if isinstance(dataset, DetectionBenchmark) else _scan_clip
    return OnDemand(dataset.frames(split), functools.partial(read, dataset, past_frames))


def frame_clip(dataset: Layout, frame: Any, past_frames: int) -> Clip:
    """Read a frame and those before it, without labels."""
    if not past_frames:
        return Clip(dataset.cloud(frame))
    earlier = _oldest_first(dataset, frame, past_frames)
    past = [replace(dataset.past_cloud(member), pose=dataset.pose(member)) for member in earlier]
    return Clip(replace(dataset.cloud(frame), pose=dataset.pose(frame)), past[::-1])


def file_clip(path: Path, layout: str, past_frames: int, **reading: Any) -> Clip:
    """A file as its data set gives it, if it lies in `layout`; or, for the sake of past frames, in any other.

    Any other file is read with the options in `reading`.
    """
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist")
    own = DATASETS.get(layout.lower())
    if past_frames:
        kinds = own, *DATASETS.values()
        layouts = [kind for kind in kinds if getattr(kind, "earlier", Layout.earlier) != Layout.earlier]
    else:
        layouts = [own] if own and issubclass(own, DetectionBenchmark) and not any(reading.values()) else []
    for candidate in layouts:
        if found := candidate.locate(path):  # type: ignore[union-attr]
            return frame_clip(found[0], found[1], past_frames)
    if past_frames:
        raise ValueError(
            f"{path}: the model takes {past_frames} past frames, but the file lies in no data set's layout that gives "
            "them and their poses; to run on it alone, pass --no-past"
        )
    return Clip(read_cloud(path, **reading))


def _alone(item: tuple[Cloud, Any]) -> Clip:
    return Clip(item[0], (), item[1])


def _scene_clip(dataset: Any, past_frames: int, frame: Any) -> Clip:
    return frame_clip(dataset, frame, past_frames)._replace(labels=dataset.objects(frame))


def _scan_clip(dataset: Any, past_frames: int, frame: Any) -> Clip:
    members = [*_oldest_first(dataset, frame, past_frames), frame]
    scans = [(dataset.scan(member), dataset.pose(member)) for member in members][::-1]
    cloud, *past = (replace(scan.cloud, pose=pose) for scan, pose in scans)
    return Clip(cloud, past, np.concatenate([scan.labels for scan, _ in scans]))


def _oldest_first(dataset: Layout, frame: Any, past_frames: int) -> Sequence[Any]:
    """The past frames in the order to read them in, since Waymo's files can only be decoded forwards."""
    return dataset.earlier(frame, past_frames)[::-1]
