"""Point cloud files."""

from collections.abc import Callable
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Cloud:
    """Every row of a cloud, in its own order and precision.

    Attributes:
        xyz: (N, 3) in metres, z up.
        intensity: (N,), if there is one.
        intensity_scale: the intensity of the strongest return, if the format fixes it.
        colors: (N, 3) red, green and blue from 0 to 255, if there are any.
        normals: (N, 3) of unit length, if there are any.
        pose: (4, 4) from these points to coordinates that other frames of the same drive share, if it is known.
    """

    xyz: np.ndarray
    intensity: np.ndarray | None = None
    intensity_scale: float | None = None
    colors: np.ndarray | None = None
    normals: np.ndarray | None = None
    pose: np.ndarray | None = None

    @staticmethod
    def from_rows(rows: Any, intensity_scale: float | None = None) -> "Cloud":
        """From an array of x, y, z and, in a fourth column, intensity. Further columns are left out."""
        rows = np.asarray(rows)
        if rows.ndim != 2 or rows.shape[1] < 3 or rows.dtype.kind not in "fiu":
            raise ValueError(f"expected rows of x, y, z and intensity, but got {rows.dtype} of shape {rows.shape}")
        return Cloud(rows[:, :3], rows[:, 3] if rows.shape[1] > 3 else None, intensity_scale)

    def __len__(self) -> int:
        return len(self.xyz)

    def returns(self) -> np.ndarray:
        """(N,) which rows are real returns: finite, and not at (0, 0, 0), where sensors put the missing ones."""
        x, y, z = self.xyz.T
        real = np.isfinite(x) & np.isfinite(y) & np.isfinite(z) & ((x != 0) | (y != 0) | (z != 0))
        return real if self.intensity is None else real & np.isfinite(self.intensity)


def read_cloud(path: str | PathLike) -> Cloud:
    """Read a KITTI `.bin`, a nuScenes `.pcd.bin` or a NumPy `.npy` file."""
    path = Path(path)
    if path.suffix.lower() not in READERS:
        raise ValueError(f"{path}: not a point cloud format that can be read; those are {', '.join(READERS)}")
    try:
        return READERS[path.suffix.lower()](path)
    except (ValueError, EOFError) as error:
        raise ValueError(f"{path}: {error}") from None


def _read_bin(path: Path) -> Cloud:
    size, values = path.stat().st_size, np.fromfile(path, "<f4")
    nuscenes = path.name.lower().endswith(".pcd.bin") or _has_ring_column(values)
    columns = 5 if nuscenes else 4
    if size % (4 * columns):
        raise ValueError(f"{size} bytes is not a whole number of rows of {columns} floats; the file may be cut off")
    return Cloud.from_rows(values.reshape(-1, columns), 255.0 if nuscenes else None)


def _has_ring_column(values: np.ndarray) -> bool:
    """Whether every fifth value is a laser number, as in a nuScenes scan that was renamed."""
    rings, firsts = values[4::5], values[::5]
    numbered = len(rings) >= 16 and rings.any() and np.all((rings >= 0) & (rings < 256) & (rings == np.floor(rings)))
    return bool(numbered and np.any(firsts != np.floor(firsts)))  # in a file of whole numbers, any column would pass


def _read_npy(path: Path) -> Cloud:
    # Mapping the file first refuses a header that promises more than the file holds.
    return Cloud.from_rows(np.array(np.lib.format.open_memmap(path, mode="r")))


READERS: dict[str, Callable[[Path], Cloud]] = {".bin": _read_bin, ".npy": _read_npy}
