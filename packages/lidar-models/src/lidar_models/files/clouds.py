"""Point cloud files."""

import os
from collections.abc import Callable
from os import PathLike
from pathlib import Path

import numpy as np

from lidar_models.cloud import Cloud
from lidar_models.files.pointcept import is_scene_folder, read_scene_folder


def read_cloud(path: str | PathLike) -> Cloud:
    """Read a KITTI `.bin`, a nuScenes `.pcd.bin` or a NumPy `.npy` file, or a scene folder of Pointcept's."""
    path = Path(path)
    if is_scene_folder(path):
        return read_scene_folder(path)
    if path.suffix.lower() not in READERS:
        raise ValueError(f"{path}: not a point cloud format that can be read; those are {', '.join(READERS)}")
    try:
        return READERS[path.suffix.lower()](path)
    except (ValueError, EOFError) as error:
        raise ValueError(f"{path}: {error}") from None


def holds_clouds(path: Path) -> bool:
    """Pointcept's scene folders are clouds themselves."""
    return path.is_dir() and not is_scene_folder(path)


def find_clouds(path: Path) -> list[Path]:
    """A cloud itself, or all those in and below a folder."""
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist")
    if not holds_clouds(path):
        return [path]
    found = [Path(folder, name) for folder, _, names in os.walk(path, followlinks=True) for name in names]
    files = (file for file in found if file.suffix.lower() in READERS and not file.name.startswith("."))
    clouds = sorted({file if holds_clouds(file.parent) else file.parent for file in files})
    if not clouds:
        raise FileNotFoundError(f"{path} holds no point clouds ({', '.join(READERS)})")
    return clouds


def _read_bin(path: Path) -> Cloud:
    size, values = path.stat().st_size, np.fromfile(path, "<f4")
    nuscenes = path.name.lower().endswith(".pcd.bin") or _has_ring_column(values)
    columns = 5 if nuscenes else 4
    if size % (4 * columns):
        raise ValueError(f"{size} bytes is not a whole number of rows of {columns} floats; the file may be cut off")
    rows = values.reshape(-1, columns)
    return Cloud(rows[:, :3], rows[:, 3], 255.0, rings=rows[:, 4]) if nuscenes else Cloud.from_rows(rows)


def _has_ring_column(values: np.ndarray) -> bool:
    """Whether every fifth value is a laser number, as in a nuScenes scan that was renamed."""
    rings, firsts = values[4::5], values[::5]
    numbered = len(rings) >= 16 and rings.any() and np.all((rings >= 0) & (rings < 256) & (rings == np.floor(rings)))
    return bool(numbered and np.any(firsts != np.floor(firsts)))  # in a file of whole numbers, any column would pass


def _read_npy(path: Path) -> Cloud:
    # Mapping the file first refuses a header that promises more than the file holds.
    return Cloud.from_rows(np.array(np.lib.format.open_memmap(path, mode="r")))


READERS: dict[str, Callable[[Path], Cloud]] = {".bin": _read_bin, ".npy": _read_npy}
