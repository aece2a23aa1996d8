"""Point cloud files."""

import os
import zipfile
import zlib
from collections.abc import Callable
from os import PathLike
from pathlib import Path

import numpy as np

from lidar_models.cloud import Cloud
from lidar_models.files.pointcept import is_scene_folder, read_scene_folder

_VOTENET_LABELS = ("_bbox.npy", "_votes.npz", "_sem_label.npy", "_ins_label.npy")  # they lie beside its clouds


def read_cloud(path: str | PathLike) -> Cloud:
    """Read a KITTI `.bin`, a nuScenes `.pcd.bin`, a NumPy `.npy`, VoteNet's `_pc.npz` or Pointcept's scene folder."""
    path = Path(path)
    if is_scene_folder(path):
        return read_scene_folder(path)
    if path.suffix.lower() not in READERS:
        raise ValueError(f"{path}: not a point cloud format that can be read; those are {', '.join(READERS)}")
    try:
        return READERS[path.suffix.lower()](path)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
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
    found = [file for file in found if not file.name.endswith(_VOTENET_LABELS)]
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


def _read_npz(path: Path) -> Cloud:
    with zipfile.ZipFile(path) as archive:
        if "pc.npy" not in archive.namelist():
            raise ValueError("it has no array named `pc`, as VoteNet's clouds do")
        with archive.open("pc.npy") as file:
            return colored_cloud(np.lib.format.read_array(file))


def colored_cloud(rows: np.ndarray) -> Cloud:
    """From SUN RGB-D's rows of x, y, z, and red, green and blue from 0 to 1."""
    if rows.shape[1:] != (6,) or rows.dtype.kind != "f":
        raise ValueError(f"expected rows of x, y, z, red, green and blue, but got {rows.dtype} of shape {rows.shape}")
    rows = rows.astype(np.promote_types(rows.dtype, np.float32))
    if not ((rows[:, 3:] >= 0) & (rows[:, 3:] <= 1)).all():
        raise ValueError("its colours must run from 0 to 1")
    return Cloud(np.ascontiguousarray(rows[:, :3]), colors=np.rint(rows[:, 3:] * 255).astype(np.uint8))


READERS: dict[str, Callable[[Path], Cloud]] = {".bin": _read_bin, ".npy": _read_npy, ".npz": _read_npz}
