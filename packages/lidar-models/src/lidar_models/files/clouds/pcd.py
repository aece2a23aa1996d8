"""PCL's PCD files, through pypcd4. Text bodies go through NumPy, which takes any spacing and keeps every digit."""

import io
import itertools
import struct
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from lidar_models.files.clouds import records
from lidar_models.files.clouds.columns import Hints, named_cloud
from lidar_models.files.clouds.fields import as_type, check_count, columns_of, with_field
from lidar_models.structures.cloud import Cloud

LZF_BEST_RATIO = 88
MAX_VALUES = 10_000  # for each point
PADDING = "#$%&~~"  # how pypcd4's names for `_` fields begin
PER_FIELD = "FIELDS", "SIZE", "TYPE", "COUNT"


def read(path: Path, hints: Hints) -> Cloud:
    with path.open("rb") as file:
        columns = columns_of(_body(file, _header(file)))
    return named_cloud({name: column for name, column in columns.items() if not name.startswith(PADDING)}, hints)


def write(source: Path, target: Path, field: str, values: np.ndarray, hints: Hints) -> None:
    from pypcd4 import PointCloud

    with source.open("rb") as file, target.open("wb") as copy:
        header = changed = _header(file)
        dtype = header.build_dtype()
        if field not in dtype.names:
            added = {"fields": field, "size": values.itemsize, "type": values.dtype.kind.upper(), "count": 1}
            changed = header.derive(**{key: (*getattr(header, key), value) for key, value in added.items()})
        if header.data == "ascii":
            copy.write(changed.compose_header().encode())
            values = as_type(values, changed.build_dtype()[field], field)
            records.copy_lines(file, copy, changed.build_dtype().names.index(field), values)
        else:
            PointCloud(changed, with_field(_body(file, header), field, values)).save(copy, header.data)


def _header(file: BinaryIO) -> Any:
    """Read and check the header, as pypcd4's `MetaData`."""
    from pydantic import ValidationError
    from pypcd4 import MetaData

    lines = [line.decode(errors="replace").strip() for line in records.read_header(file, "DATA")]
    words = {line.split()[0].upper(): line.split()[1:] for line in lines if line}
    # COUNT is optional, and the versions differ in nothing else that matters here.
    words = {"COUNT": ["1"] * len(words["FIELDS"])} | words | {"VERSION": ["0.7"]}
    if len({len(words[key]) for key in PER_FIELD}) > 1:
        raise ValueError("its header's FIELDS, SIZE, TYPE and COUNT differ in length")
    present = [count != "0" for count in words["COUNT"]]  # PCL writes padding of no bytes
    words |= {key: list(itertools.compress(words[key], present)) for key in PER_FIELD}
    if not words["DATA"]:
        raise ValueError("its header's DATA is missing or wrong")
    try:
        header = MetaData.parse_header([" ".join([key, *values]) for key, values in words.items()])
    except ValidationError as error:
        raise ValueError(f"its header's {str(error.errors()[0]['loc'][0]).upper()} is missing or wrong") from None
    if not len(header.fields) == len(header.size) == len(header.type) == len(header.count):
        raise ValueError("its header's FIELDS, SIZE, TYPE or COUNT has a character that PCD does not allow")
    for kind, size in zip(header.type, header.size, strict=True):
        if size not in ((4, 8) if kind == "F" else (1, 2, 4, 8)):
            raise ValueError("its header has a SIZE that its TYPE does not allow")
    if sum(header.count) > MAX_VALUES:
        raise ValueError(f"its points have {sum(header.count):,} values, past the limit of {MAX_VALUES:,}")
    return header


def _body(file: BinaryIO, header: Any) -> np.ndarray:
    from pypcd4 import PointCloud

    dtype = header.build_dtype()
    if header.data in ("ascii", "binary") or not header.points:
        read_rows = records.read_lines if header.data == "ascii" else records.read_binary
        rows = read_rows(file, dtype, header.points)
        records.check_end(file, header.points)  # PCL pads with zeros
        return rows
    packed, size = struct.unpack("<II", file.read(8).ljust(8, b"\xff"))
    whole = packed <= records.bytes_left(file) and size <= LZF_BEST_RATIO * packed
    check_count(header.points, size // dtype.itemsize if whole else 0)
    if size != header.points * dtype.itemsize:
        raise ValueError(f"it holds more than the {header.points:,} points that its header describes")
    content: Any = io.BytesIO(header.compose_header().encode() + struct.pack("<II", packed, size) + file.read(packed))
    try:
        return PointCloud.from_fileobj(content).pc_data
    except (RuntimeError, TypeError, ValueError):
        raise ValueError("its compressed points are damaged") from None
