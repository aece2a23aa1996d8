"""The bodies of PCD and PLY files: rows of one type, as bytes or as lines of text."""

import itertools
import os
from typing import BinaryIO

import numpy as np

from lidar_models.files.clouds.fields import check_count

MAX_HEADER_LINES = 10_000
QUICK_FROM_BYTES = 2**19


def read_header(file: BinaryIO, last_word: str) -> list[bytes]:
    """The lines up to and including the one that starts with `last_word`."""
    lines = []
    for line in itertools.islice(iter(lambda: file.readline(2**16), b""), MAX_HEADER_LINES):
        lines.append(line)
        if line.strip().lower().startswith(last_word.lower().encode()):
            return lines
    raise ValueError(f"its header has no `{last_word}` line; the file may be cut off, or of another format")


def bytes_left(file: BinaryIO) -> int:
    return os.fstat(file.fileno()).st_size - file.tell()


def read_binary(file: BinaryIO, dtype: np.dtype, count: int) -> np.ndarray:
    check_count(count, bytes_left(file) // max(dtype.itemsize, 1))
    return np.fromfile(file, dtype, count)


def read_lines(file: BinaryIO, dtype: np.dtype, count: int) -> np.ndarray:
    check_count(count, bytes_left(file))
    table = quickly_read(file, len(dtype.names or ()), most=count)
    if table is not None and all(_holds(dtype[at], column) for at, column in enumerate(table.T)):
        records = np.rec.fromarrays(list(table.T), dtype).view(np.ndarray)
    else:
        records = (
            np.loadtxt(itertools.islice(filter(bytes.strip, file), count), dtype, ndmin=1)
            if count
            else np.empty(0, dtype)
        )
    check_count(count, len(records))
    return records


def quickly_read(
    file: BinaryIO, columns: int, *, separator: str = " ", point: str = ".", most: int | None = None
) -> np.ndarray | None:
    """The rows from here on, if they are many and plain. The file stays where it is."""
    if bytes_left(file) < QUICK_FROM_BYTES:
        return None
    from lidar_models.files.clouds.decimals import read_decimals  # which loads Numba

    start, text = file.tell(), np.asarray(np.memmap(file, mode="r", offset=file.tell()))
    file.seek(start)
    return read_decimals(text, columns, separator, point, most)


def _holds(dtype: np.dtype, column: np.ndarray) -> bool:
    with np.errstate(invalid="ignore"):
        return dtype.kind == "f" or bool((column.astype(dtype) == column).all())


def copy_lines(source: BinaryIO, target: BinaryIO, column: int, values: np.ndarray) -> None:
    """Set or add one column of the next rows. The other numbers keep their digits."""
    for value, line in zip(values.tolist(), filter(bytes.strip, source), strict=False):
        words = line.split()
        words[column : column + 1] = [b"%d" % value]
        target.write(b" ".join(words) + b"\n")
