"""KITTI's text files of matrices. Each comes back as 4 × 4, filled up from the identity."""

from pathlib import Path

import numpy as np

from lidar_models.files.utf8 import read_utf8


def read_calibration(path: Path, *names: str) -> dict[str, np.ndarray]:
    """The named matrices, from lines such as `Tr: 1 0 0 …` with 9 or 12 numbers."""
    lines = (line.partition(":") for line in read_utf8(path).splitlines())
    found = {name.strip().lower(): numbers for name, _, numbers in lines}
    if missing := [name for name in names if name.lower() not in found]:
        raise ValueError(f"{path}: has no line for {missing[0]}")
    return {name: _matrix(found[name.lower()], f"{path}, {name}") for name in names}


def read_poses(path: Path) -> np.ndarray:
    """(frames, 4, 4), from a line of 12 numbers for each frame."""
    lines = enumerate(read_utf8(path).splitlines(), 1)
    return np.reshape([_matrix(line, f"{path}, line {number}") for number, line in lines if line.strip()], (-1, 4, 4))


def _matrix(text: str, source: str) -> np.ndarray:
    try:
        values = np.array(text.replace(",", " ").split(), np.float64)
    except ValueError as error:
        raise ValueError(f"{source}: {error}") from None
    if len(values) not in (9, 12) or not np.isfinite(values).all():
        raise ValueError(f"{source}: expected 9 or 12 finite numbers, but got {text.strip()[:200]!r}")
    matrix = np.eye(4)
    matrix[:3, : len(values) // 3] = values.reshape(3, -1)
    return matrix
