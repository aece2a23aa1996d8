"""NumPy's `.npy`, and VoteNet's `.npz`."""

import io
import math
import tokenize
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from lidar_models.files.clouds.columns import Hints, array_cloud, column_names
from lidar_models.files.clouds.fields import as_type, check_count, with_field
from lidar_models.files.clouds.records import bytes_left
from lidar_models.structures.cloud import Cloud

RESULT_MARK = b"#prediction\n"  # follows a plain array, where NumPy does not look, for each column that we added


def read_npy(path: Path, hints: Hints) -> Cloud:
    rows, results = _read_marked(path)
    return array_cloud(rows, hints, results)


def write_npy(source: Path, target: Path, field: str, values: np.ndarray, hints: Hints) -> None:
    rows, results = _read_marked(source)
    if rows.dtype.names:
        rows = with_field(rows.ravel(), field, values).reshape(rows.shape)
    else:
        at = [*column_names(rows.shape[-1], results, hints), field].index(field)
        results += at == rows.shape[-1]
        column = as_type(values, rows.dtype, field).reshape(*rows.shape[:-1], 1)
        rows = np.concatenate([rows[..., :at], column, rows[..., at + 1 :]], axis=-1)
    with target.open("wb") as file:
        np.save(file, rows)
        file.write(RESULT_MARK * results)


def check_npy(source: Path, field: str, values: np.ndarray) -> None:
    """Raise unless the labels fit a plain array, whose new column has the type of the others."""
    if not (dtype := array_layout(source)[1]).names:
        as_type(values, dtype, field)


def array_layout(path: Path) -> tuple[tuple[int, ...], np.dtype]:
    with path.open("rb") as file:
        shape, _, dtype = _array_header(file, lambda: bytes_left(file))
    return shape, dtype


def read_array(path: Path) -> np.ndarray:
    return _read_marked(path)[0]


def _read_marked(path: Path) -> tuple[np.ndarray, int]:
    """A `.npy` file's array, and how many of its last columns are our results."""
    with path.open("rb") as file:
        shape, order, dtype = _array_header(file, lambda: bytes_left(file))
        rows = np.fromfile(file, dtype, math.prod(shape)).reshape(shape, order=order)
        return rows, file.read(1024).count(RESULT_MARK)


def _array_header(file: IO[bytes], room: Callable[[], int]) -> tuple[tuple[int, ...], Any, np.dtype]:
    """Read the shape, order and type. Refuse pickled objects, and more bytes than `room` says are left."""
    read = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    try:
        shape, by_column, dtype = read(file)
    except (SyntaxError, tokenize.TokenError):
        raise ValueError("its header is damaged") from None
    if dtype.hasobject:
        raise ValueError("it holds Python objects, not numbers")
    check_count(shape[0] if shape else 1, room() / max(math.prod(shape[1:]) * dtype.itemsize, 1))
    return shape, "F" if by_column else "C", dtype


def read_npz(path: Path, hints: Hints) -> Cloud:
    try:
        with zipfile.ZipFile(io.BytesIO(path.read_bytes())) as archive:
            if "pc.npy" not in archive.namelist():
                raise ValueError("it has no array named `pc`, as VoteNet's clouds do")
            with archive.open("pc.npy") as file:
                content = io.BytesIO(file.read())
    except (zipfile.BadZipFile, zlib.error, NotImplementedError, RuntimeError) as error:
        raise ValueError(error) from None
    shape, order, dtype = _array_header(content, lambda: len(content.getbuffer()) - content.tell())
    return colored_cloud(np.frombuffer(content.getbuffer(), dtype, offset=content.tell()).reshape(shape, order=order))


def colored_cloud(rows: np.ndarray) -> Cloud:
    """Make a cloud of SUN RGB-D's rows: x, y, z, and red, green and blue from 0 to 1."""
    if rows.shape[1:] != (6,) or rows.dtype.kind != "f":
        raise ValueError(f"expected rows of x, y, z, red, green and blue, but got {rows.dtype} of shape {rows.shape}")
    rows = rows.astype(np.promote_types(rows.dtype, np.float32))
    if not ((rows[:, 3:] >= 0) & (rows[:, 3:] <= 1)).all():
        raise ValueError("its colours must run from 0 to 1")
    return Cloud(np.ascontiguousarray(rows[:, :3]), colors=np.rint(rows[:, 3:] * 255).astype(np.uint8))
