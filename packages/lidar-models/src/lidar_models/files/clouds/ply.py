"""The vertices of PLY files. A copy keeps the rest of the file, such as comments and faces, byte for byte."""

import shutil
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from lidar_models.files.clouds import records
from lidar_models.files.clouds.columns import Hints, named_cloud
from lidar_models.files.clouds.fields import as_type, columns_of, with_field
from lidar_models.structures.cloud import Cloud

BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"}
TYPES |= {"float": "f4", "double": "f8", "int64": "i8", "uint64": "u8", "float16": "f2"}
TYPES |= {np.dtype(code).name: code for code in TYPES.values()}


class Header(NamedTuple):
    lines: list[bytes]
    encoding: str
    count: int  # type: ignore[assignment]
    dtype: np.dtype
    end: int  # the line after the vertices' last property
    has_more: bool  # whether other elements follow the vertices


def read(path: Path, hints: Hints) -> Cloud:
    with path.open("rb") as file:
        header = _header(file)
        read_rows = records.read_lines if header.encoding == "ascii" else records.read_binary
        rows = read_rows(file, header.dtype, header.count)
        if not header.has_more:
            records.check_end(file, header.count)
    return named_cloud(columns_of(rows), hints)


def write(source: Path, target: Path, field: str, values: np.ndarray, hints: Hints) -> None:
    with source.open("rb") as file, target.open("wb") as copy:
        lines, encoding, count, dtype, end, _ = _header(file)
        names = list(dtype.names or ())
        if field not in names:
            lines.insert(end, f"property int {field}\n".encode())
        values = as_type(values, dtype[field] if field in names else np.dtype(f"{BYTE_ORDERS[encoding]}i4"), field)
        copy.writelines(lines)
        if encoding == "ascii":
            records.copy_lines(file, copy, [*names, field].index(field), values)
        else:
            copy.write(with_field(records.read_binary(file, dtype, count), field, values).data)
        shutil.copyfileobj(file, copy)


def _header(file: BinaryIO) -> Header:
    lines = records.read_header(file, "end_header")
    encoding, end = "", 0
    elements: list[list[str]] = []
    properties: list[tuple[str, str]] = []  # the vertices' names and types
    for number, line in enumerate(lines):
        keyword, *words = line.decode(errors="replace").split() or [""]
        is_short = keyword in ("format", "element", "property") and len(words) < 2
        if is_short or (keyword == "element" and not words[1].isdecimal()):
            shown = " ".join([keyword, *words])[:80]
            raise ValueError(f"line {number + 1} of its header is incomplete or wrong: {shown!r}")
        if keyword == "format":
            encoding = words[0]
        elif keyword == "element" and (elements or words[0] == "vertex" or words[1] != "0"):
            elements.append(words)
        elif keyword == "property" and len(elements) == 1:
            properties.append((" ".join(words[1:]), words[0]))
            end = number + 1
    if encoding not in BYTE_ORDERS:
        raise ValueError(f"its header's format must be one of {', '.join(BYTE_ORDERS)}")
    if not properties or elements[0][0] != "vertex" or any(kind == "list" for _, kind in properties):
        raise ValueError("its first element must be `vertex`, with properties that are no lists")
    if unknown := [kind for _, kind in properties if kind not in TYPES]:
        raise ValueError(f"its vertices have a property of the unknown type {unknown[0]!r}")
    dtype = np.dtype([(name, BYTE_ORDERS[encoding] + TYPES[kind]) for name, kind in properties])
    return Header(lines, encoding, int(elements[0][1]), dtype, end, any(int(words[1]) for words in elements[1:]))
