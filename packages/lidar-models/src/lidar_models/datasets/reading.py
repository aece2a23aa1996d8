"""Small steps that several data sets' readers share."""

import importlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np


def import_extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise ModuleNotFoundError(f'this needs {module}: pip install "lidar-models[{extra}]"') from None


def not_this_layout(root: Path, lacks: str) -> FileNotFoundError:
    return FileNotFoundError(f"{root} has no {lacks}" if root.exists() else f"{root} does not exist")


def subfolders(folder: Path) -> list[Path]:
    """The visible ones by name; none if `folder` is absent."""
    return sorted(path for path in folder.glob("[!.]*") if path.is_dir())


@contextmanager
def naming(path: Path, *errors: type[Exception]) -> Iterator[None]:
    """Turn what parsing a damaged file raises into a ValueError that names the file."""
    caught: tuple[type[Exception], ...] = (ValueError, TypeError, IndexError, *errors)
    try:
        yield
    except FileNotFoundError:
        raise
    except KeyError as error:
        raise ValueError(f"{path}: {error} is missing") from None
    except caught as error:
        raise ValueError(f"{path}: {error}") from None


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
