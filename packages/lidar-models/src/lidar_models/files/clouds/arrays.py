"""Bare arrays: KITTI's and nuScenes' `.bin`, NumPy's `.npy`, and VoteNet's `.npz`."""

import io
import math
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from lidar_models.files.clouds.fields import as_type, check_count, columns_of, named_cloud, with_field
from lidar_models.files.clouds.records import bytes_left
from lidar_models.structures.cloud import Cloud


def read_bin(path: Path) -> Cloud:
    size = path.stat().st_size
    check_count(size // 20, size)
    values = np.fromfile(path, "<f4")
    nuscenes = path.name.lower().endswith(".pcd.bin") or (_could_be_rings(values[4:80:5]) and _has_ring_column(values))
    columns = 5 if nuscenes else 4
    if size % (4 * columns):
        raise ValueError(f"{size} bytes is not a whole number of rows of {columns} floats; the file may be cut off")
    rows = values.reshape(-1, columns)
    return Cloud(rows[:, :3], rows[:, 3], 255.0, rings=rows[:, 4]) if nuscenes else Cloud(rows[:, :3], rows[:, 3])


def _could_be_rings(first: np.ndarray) -> bool:
    return all(map(float.is_integer, first.tolist()))


def _has_ring_column(values: np.ndarray) -> bool:
    """Whether every fifth value is a laser number, as in a nuScenes scan that was renamed."""
    rings, firsts = values[4::5], values[::5]
    numbered = len(rings) >= 16 and rings.any() and np.all((rings >= 0) & (rings < 256) & (rings == np.floor(rings)))
    return bool(numbered and np.any(firsts != np.floor(firsts)))  # in a file of whole numbers, any column would pass


def read_npy(path: Path) -> Cloud:
    rows = read_array(path)
    return named_cloud(columns_of(rows.ravel())) if rows.dtype.names else Cloud.from_rows(rows)


def write_npy(source: Path, target: Path, field: str, values: np.ndarray) -> None:
    rows = read_array(source)
    if rows.dtype.names:
        rows = with_field(rows.ravel(), field, values).reshape(rows.shape)
    else:
        place, column = list(Cloud.from_rows(rows[:0]).fields), as_type(values, rows.dtype)[:, None]
        at = place.index(field) if field in place else len(place)
        rows = np.hstack([rows[:, :at], column, rows[:, at + 1 :]])
    with target.open("wb") as file:
        np.save(file, rows)


def read_array(path: Path) -> np.ndarray:
    with path.open("rb") as file:
        shape, order, dtype = _array_header(file, lambda: bytes_left(file))
        return np.fromfile(file, dtype, math.prod(shape)).reshape(shape, order=order)


def _array_header(file: IO[bytes], room: Callable[[], int]) -> tuple[tuple[int, ...], Any, np.dtype]:
    """It refuses pickled objects, and a promise of more bytes than `room` says are left."""
    read = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, by_column, dtype = read(file)
    if dtype.hasobject:
        raise ValueError("it holds Python objects, not numbers")
    check_count(shape[0] if shape else 1, room() / max(math.prod(shape[1:]) * dtype.itemsize, 1))
    return shape, "F" if by_column else "C", dtype


def read_npz(path: Path) -> Cloud:
    try:
        with zipfile.ZipFile(path) as archive:
            if "pc.npy" not in archive.namelist():
                raise ValueError("it has no array named `pc`, as VoteNet's clouds do")
            with archive.open("pc.npy") as file:
                content = io.BytesIO(file.read())
    except (zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(error) from None
    shape, order, dtype = _array_header(content, lambda: len(content.getbuffer()) - content.tell())
    return colored_cloud(np.frombuffer(content.getbuffer(), dtype, offset=content.tell()).reshape(shape, order=order))


def colored_cloud(rows: np.ndarray) -> Cloud:
    """From SUN RGB-D's rows of x, y, z, and red, green and blue from 0 to 1."""
    if rows.shape[1:] != (6,) or rows.dtype.kind != "f":
        raise ValueError(f"expected rows of x, y, z, red, green and blue, but got {rows.dtype} of shape {rows.shape}")
    rows = rows.astype(np.promote_types(rows.dtype, np.float32))
    if not ((rows[:, 3:] >= 0) & (rows[:, 3:] <= 1)).all():
        raise ValueError("its colours must run from 0 to 1")
    return Cloud(np.ascontiguousarray(rows[:, :3]), colors=np.rint(rows[:, 3:] * 255).astype(np.uint8))
