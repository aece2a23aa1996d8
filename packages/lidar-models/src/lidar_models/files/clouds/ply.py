"""The vertices of PLY files. A copy keeps the rest of the file, such as comments and faces, byte for byte."""

import shutil
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from lidar_models.files.clouds import records
from lidar_models.files.clouds.fields import as_type, columns_of, named_cloud, with_field
from lidar_models.structures.cloud import Cloud

BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
# Names such as `float32` are NumPy's own.
TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4", "float": "f4"}


class Header(NamedTuple):
    lines: list[bytes]
    encoding: str
    count: int  # type: ignore[assignment]
    dtype: np.dtype
    end: int  # the line after the vertices' last property


def read(path: Path) -> Cloud:
    with path.open("rb") as file:
        header = _header(file)
        read_rows = records.read_lines if header.encoding == "ascii" else records.read_binary
        return named_cloud(columns_of(read_rows(file, header.dtype, header.count)))


def write(source: Path, target: Path, field: str, values: np.ndarray) -> None:
    with source.open("rb") as file, target.open("wb") as copy:
        lines, encoding, count, dtype, end = _header(file)
        names = list(dtype.names or ())
        if field not in names:
            lines.insert(end, f"property int {field}\n".encode())
        values = as_type(values, dtype[field] if field in names else np.dtype(f"{BYTE_ORDERS[encoding]}i4"))
        copy.writelines(lines)
        if encoding == "ascii":
            records.copy_lines(file, copy, [*names, field].index(field), values)
        else:
            copy.write(with_field(records.read_binary(file, dtype, count), field, values).data)
        shutil.copyfileobj(file, copy)


def _header(file: BinaryIO) -> Header:
    lines = records.read_header(file, "end_header")
    encoding, elements, properties, end = "", list[list[str]](), list[tuple[str, str]](), 0
    for number, line in enumerate(lines):
        keyword, *words = line.decode(errors="replace").split() or [""]
        if keyword == "format":
            encoding = words[0]
        elif keyword == "element" and (elements or words[0] == "vertex" or words[1] != "0"):
            elements.append(words)
        elif keyword == "property" and len(elements) == 1:
            properties.append((" ".join(words[1:]), TYPES.get(words[0], words[0])))
            end = number + 1
    if encoding not in BYTE_ORDERS:
        raise ValueError(f"its header's format must be one of {', '.join(BYTE_ORDERS)}")
    if not elements or elements[0][0] != "vertex" or any(kind == "list" for _, kind in properties):
        raise ValueError("its first element must be `vertex`, with no list among its properties")
    dtype = np.dtype([(name, BYTE_ORDERS[encoding] + np.dtype(kind).str[1:]) for name, kind in properties])
    if any(dtype[name].kind not in "fiu" for name, _ in properties):
        raise ValueError("its vertices have a property of an unknown type")
    return Header(lines, encoding, int(elements[0][1]), dtype, end)
