"""Small steps that several data sets' readers share."""

from collections.abc import Sequence, Sized
from pathlib import Path

import numpy as np

from lidar_models.files.results import Results


class NotThisLayoutError(FileNotFoundError):
    pass


def not_this_layout(root: Path, lacks: str) -> FileNotFoundError:
    return (
        NotThisLayoutError(f"{root} has no {lacks}") if root.exists() else FileNotFoundError(f"{root} does not exist")
    )


def require_labels(files: Sequence[Path], split: str) -> None:
    """Refuse a split whose label files are missing, or are our own results, before any work is spent on it."""
    if missing := [path for path in files if not path.exists()]:
        raise FileNotFoundError(f"{len(missing)} of the {len(files)} {split} scans lack labels, such as {missing[0]}")
    if result := next(filter(Results().unchanged, files), None):
        raise ValueError(f"{result} is a result of predict, and no label; move the results out of the data set")


def check_length(path: Path, labels: np.ndarray, points: int | None) -> np.ndarray:
    if points not in (None, len(labels)):
        raise ValueError(f"{path}: holds {len(labels)} labels; its scan has {points} points")
    return labels


def check_detections(split: str, frames: Sized, detections: Sized) -> None:
    if len(detections) != len(frames):
        raise ValueError(f"{split} has {len(frames)} frames, but there are detections for {len(detections)}")
