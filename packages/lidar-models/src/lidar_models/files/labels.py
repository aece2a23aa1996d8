"""Files of labels. SemanticKITTI's `.label` has a uint32 for each point, with the class's id in the low 16 bits."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lidar_models.files.clouds.arrays import read_array
from lidar_models.files.errors import naming

_UNKNOWN = -2


def read_labels(path: Path, ids: Sequence[Sequence[int]], ignored: Sequence[int], points: int | None) -> np.ndarray:
    """The `decode_ids` of a `.label` file."""
    size = path.stat().st_size
    if size % 4 or (points is not None and size != 4 * points):
        expected = "the file may be cut off" if points is None else f"its scan has {points} points"
        raise ValueError(f"{path}: holds {size / 4:.10g} labels; {expected}")
    return decode_ids(path, np.fromfile(path, "<u4") & 0xFFFF, ids, ignored)


def decode_ids(path: Path, stored: np.ndarray, ids: Sequence[Sequence[int]], known: Sequence[int]) -> np.ndarray:
    """Labels (N,), where class c is stored as any of `ids[c]`, and -1 as any other number in `known`."""
    table = np.full(2**16 + 2, _UNKNOWN)  # for the ids from -1, whose two ends stand for all beyond
    table[slice(known.start + 1, known.stop + 1) if isinstance(known, range) else np.add(known, 1)] = -1
    for label, numbers in enumerate(ids):
        table[np.add(numbers, 1)] = label
    labels = table.take(np.add(stored, 1, dtype=np.intp), mode="clip")
    if (strays := labels == _UNKNOWN).any():
        raise ValueError(f"{path}: label id {stored[strays][0]} belongs to no class")
    return labels


def read_stored_labels(path: Path) -> np.ndarray:
    """The values (N,) of a `.label` file, a `.npy` file, or text with a number or a word on each line."""
    with naming(path, EOFError):
        if path.suffix.lower() == ".label":
            if path.stat().st_size % 4:
                raise ValueError("it is not a whole number of 32-bit labels; the file may be cut off")
            return np.fromfile(path, "<u4") & 0xFFFF
        if path.suffix.lower() == ".npy":
            return read_array(path).ravel()
        words = np.array([word for line in path.read_text(encoding="utf-8-sig").splitlines() if (word := line.strip())])
    try:
        return words.astype(np.float64)
    except ValueError:
        return words


def no_label_id(ids: Sequence[int]) -> int:
    """What stands for -1 where there are no negative numbers."""
    return next(number for number in (0, 255, 2**16 - 1) if number not in ids)


def encode_labels(labels: np.ndarray, ids: Sequence[int]) -> bytes:
    """A `.label` file's content, with class c as `ids[c]`."""
    return np.array([*ids, no_label_id(ids)], "<u4")[labels].tobytes()
