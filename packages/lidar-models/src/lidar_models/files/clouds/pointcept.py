"""Pointcept's prepared scenes: a folder with one `.npy` file for each field of the points."""

from pathlib import Path

import numpy as np

from lidar_models.files.clouds.arrays import read_array
from lidar_models.structures.cloud import Cloud


def is_scene_folder(path: Path) -> bool:
    return (path / "coord.npy").is_file()


def read_scene_folder(path: Path) -> Cloud:
    """`coord.npy`, with `strength.npy` (from 0 to 1), `color.npy` and `normal.npy` if they are there."""
    if not is_scene_folder(path):
        raise FileNotFoundError(f"{path} has no coord.npy, as a scene that Pointcept prepared does")
    xyz = read_field(path / "coord.npy", 3)

    def optional(name: str, columns: int) -> np.ndarray | None:
        return read_field(path / name, columns, len(xyz)) if (path / name).exists() else None

    intensity = optional("strength.npy", 1)
    scale = None if intensity is None else 1.0
    return Cloud(xyz, intensity, scale, colors=optional("color.npy", 3), normals=optional("normal.npy", 3))


def read_scene_labels(path: Path, classes: int, points: int | None = None) -> np.ndarray:
    """Labels (N,) from a file such as `segment.npy`."""
    labels = read_field(path, 1, points)
    if (stray := ~np.isin(labels, np.arange(-1, classes))).any():
        raise ValueError(f"{path}: label id {labels[stray][0]} belongs to no class")
    return labels.astype(np.int64)


def read_field(path: Path, columns: int, rows: int | None = None) -> np.ndarray:
    """Numbers (rows, columns), or (rows,) for one column."""
    try:
        values = read_array(path)
    except (ValueError, EOFError) as error:
        raise ValueError(f"{path}: not a whole .npy file of numbers ({error})") from None
    if values.ndim == 1:
        values = values[:, None]
    if values.shape[1:] != (columns,) or values.dtype.kind not in "fiu" or rows not in (None, len(values)):
        expected = f"{'N' if rows is None else rows} × {columns}"
        raise ValueError(f"{path}: expected {expected} numbers, but it holds {values.dtype} of shape {values.shape}")
    return values[:, 0] if columns == 1 else values
