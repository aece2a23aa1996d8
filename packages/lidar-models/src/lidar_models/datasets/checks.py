"""The checks that several data sets share."""

from collections.abc import Sized
from os import PathLike
from pathlib import Path

import numpy as np


class NotThisLayoutError(FileNotFoundError):
    """The folder exists, but is not laid out as this data set is."""


def not_this_layout(root: str | PathLike, lacks: str) -> FileNotFoundError:
    """The error for a folder that lacks something of a layout, or does not exist."""
    if not Path(root).exists():
        return FileNotFoundError(f"{root} does not exist")
    return NotThisLayoutError(f"{root} has no {lacks}")


def check_length(path: Path, labels: np.ndarray, points: int | None) -> np.ndarray:
    """Return a file's labels, or raise if its scan has another number of points."""
    if points not in (None, len(labels)):
        raise ValueError(f"{path}: holds {len(labels)} labels; its scan has {points} points")
    return labels


def check_detections(split: str, frames: Sized, detections: Sized) -> None:
    """Raise unless there are detections for each frame of a split."""
    if len(detections) != len(frames):
        raise ValueError(f"{split} has {len(frames)} frames, but there are detections for {len(detections)}")
