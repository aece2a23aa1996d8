"""A clip is a frame followed by those before it, the latest first, each with its pose."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from lidar_models.cloud import Cloud
from lidar_models.datasets import DATASETS
from lidar_models.datasets.base import Benchmark, Dataset, OnDemand, Scan
from lidar_models.files.clouds import read_cloud


def labelled_clips(dataset: Dataset, split: str, past_frames: int) -> Sequence[Sequence[Scan]]:
    scans = dataset.scans(split)
    if not past_frames:
        return OnDemand(scans, _alone)
    if not isinstance(dataset, Benchmark):
        raise ValueError("past_frames needs a data set with sequences and poses: a subclass of `Benchmark`")
    return OnDemand(dataset.frames(split), functools.partial(_labelled_clip, dataset, past_frames))


def frame_clip(dataset: Benchmark, frame: Any, past_frames: int) -> list[Cloud]:
    if not past_frames:
        return [dataset.cloud(frame)]
    members = _oldest_first(dataset, frame, past_frames)
    return [replace(dataset.cloud(member), pose=dataset.pose(member)) for member in members][::-1]


def file_clip(path: Path, past_frames: int) -> list[Cloud]:
    """The past frames come from whichever data set the file lies in."""
    cloud = read_cloud(path)
    if not past_frames:
        return [cloud]
    for layout in DATASETS.values():
        if found := layout.locate(path):
            return frame_clip(*found, past_frames)
    raise ValueError(
        f"{path}: the model takes {past_frames} past frames, but the file lies in no data set's layout that gives "
        "them and their poses; to label it alone, pass --no-past"
    )


def _alone(scan: Scan) -> list[Scan]:
    return [scan]


def _labelled_clip(dataset: Benchmark, past_frames: int, frame: Any) -> list[Scan]:
    scans = [(dataset.scan(member), dataset.pose(member)) for member in _oldest_first(dataset, frame, past_frames)]
    return [Scan(replace(cloud, pose=pose), labels) for (cloud, labels), pose in reversed(scans)]


def _oldest_first(dataset: Benchmark, frame: Any, past_frames: int) -> list[Any]:
    """The order to read in, since Waymo's files can only be decoded forwards."""
    return [*reversed(dataset.earlier(frame, past_frames)), frame]
