"""Small steps that several data sets' readers share."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

# For users' folders: the names that they give the parts, and the parts of each split.
SPLIT_FOLDERS = {"train": "train", "training": "train", "val": "val", "valid": "val", "validation": "val"}
SPLIT_FOLDERS |= {"test": "test", "testing": "test"}
SPLIT_PARTS = {"train": ("train",), "val": ("val",), "test": ("test",), "trainval": ("train", "val")}
SPLIT_PARTS |= {"all": ("train", "val", "test")}


class NotThisLayoutError(FileNotFoundError):
    pass


def not_this_layout(root: Path, lacks: str) -> FileNotFoundError:
    return (
        NotThisLayoutError(f"{root} has no {lacks}") if root.exists() else FileNotFoundError(f"{root} does not exist")
    )


def subfolders(folder: Path) -> list[Path]:
    """The visible ones by name; none if `folder` is absent."""
    return sorted(path for path in folder.glob("[!.]*") if path.is_dir())


def require_labels(files: Sequence[Path], split: str) -> None:
    """Refuse a split whose label files are not all there, before any work is spent on it."""
    if missing := [path for path in files if not path.exists()]:
        raise FileNotFoundError(f"{len(missing)} of the {len(files)} {split} scans lack labels, such as {missing[0]}")


def check_length(path: Path, labels: np.ndarray, points: int | None) -> np.ndarray:
    if points not in (None, len(labels)):
        raise ValueError(f"{path}: holds {len(labels)} labels; its scan has {points} points")
    return labels


def decode_ids(path: Path, stored: np.ndarray, ids: Sequence[Sequence[int]], known: range) -> np.ndarray:
    """Labels, where class c is stored as any of `ids[c]`, and -1 as any other number in `known`."""
    if (stray := (stored < known.start) | (stored >= known.stop)).any():
        raise ValueError(f"{path}: label id {stored[stray][0]} belongs to no class")
    table = np.full(known.stop, -1)
    for label, numbers in enumerate(ids):
        table[list(numbers)] = label
    return table[stored]
