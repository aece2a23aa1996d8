"""The bodies of PCD and PLY files: rows of one type, as bytes or as lines of text."""

import itertools
import os
from typing import BinaryIO

import numpy as np

from lidar_models.files.clouds.fields import PACKED_COLORS, check_count, plain_name

MAX_HEADER_LINES = 10_000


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
    """The next `count` lines that are not empty."""
    check_count(count, bytes_left(file))
    lines = itertools.islice(filter(bytes.strip, file), count)
    if (first := next(lines, None)) is None:
        check_count(count, 0)
        return np.empty(0, dtype)
    # Some writers print 7.0 for an integer, or packed colours as an integer too long for their float.
    names = dtype.names or ()
    kinds = {
        name: np.dtype("f8") if dtype[name].kind == "f" and plain_name(name) in PACKED_COLORS else dtype[name]
        for name in names
    }
    widened = [(name, "f8" if kind.kind in "iu" and kind.itemsize < 8 else kind) for name, kind in kinds.items()]
    try:
        parsed = np.loadtxt(itertools.chain([first], lines), widened, comments=None, ndmin=1)
    except ValueError as error:
        raise ValueError(str(error).partition("; use")[0].replace("the dtype passed", "its header")) from None
    check_count(count, len(parsed))
    with np.errstate(invalid="ignore"):
        records = parsed.astype(list(kinds.items()), copy=False)
    for name, kind in kinds.items():
        if kind.kind != "f" and (lost := records[name] != parsed[name]).any():
            raise ValueError(f"its field {name} is of type {kind.name}, but holds {parsed[name][lost][0]:g}")
    return records


def check_end(file: BinaryIO, count: int) -> None:
    """Raise if anything but padding follows the last point."""
    if file.read(2**16).strip(b" \t\r\n\0\x1a"):
        raise ValueError(f"it holds more than the {count:,} points that its header describes")


def copy_lines(source: BinaryIO, target: BinaryIO, column: int, values: np.ndarray) -> None:
    """Set or add one column of the next rows. The other numbers keep their digits."""
    for value, line in zip(values.tolist(), filter(bytes.strip, source), strict=False):
        words = line.split()
        words[column : column + 1] = [b"%d" % value]
        target.write(b" ".join(words) + b"\n")
