"""SemanticKITTI's `.label` files: a uint32 for each point, with the class's id in the low 16 bits."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

_UNKNOWN = -2


def read_labels(path: Path, ids: Sequence[Sequence[int]], ignored: Sequence[int], points: int | None) -> np.ndarray:
    """Labels (N,), where class c is stored as any of `ids[c]`, and -1 as any of `ignored`."""
    size = path.stat().st_size
    if size % 4 or (points is not None and size != 4 * points):
        expected = "the file may be cut off" if points is None else f"its scan has {points} points"
        raise ValueError(f"{path}: holds {size / 4:.10g} labels; {expected}")
    table = np.full(2**16, _UNKNOWN)
    table[list(ignored)] = -1
    for label, stored in enumerate(ids):
        table[list(stored)] = label
    raw = np.fromfile(path, "<u4") & 0xFFFF
    labels = table[raw]
    if (labels == _UNKNOWN).any():
        raise ValueError(f"{path}: label id {raw[labels == _UNKNOWN][0]} belongs to no class")
    return labels


def encode_labels(labels: np.ndarray, ids: Sequence[int]) -> bytes:
    """A file's content, with class c as `ids[c]` and -1 as 0."""
    return np.array([*ids, 0], "<u4")[labels].tobytes()
