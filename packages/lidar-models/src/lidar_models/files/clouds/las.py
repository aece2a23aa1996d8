"""LAS and LAZ files, through laspy. Clouds are in metres whatever the file's unit, and a copy keeps its coordinates."""

import copy
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from lidar_models.files.clouds.columns import Hints, named_cloud
from lidar_models.files.clouds.fields import as_type, check_count, does_not_fit
from lidar_models.structures.cloud import Cloud

CHUNK = 1_000_000  # points
HORIZONTAL_UNIT_KEY, VERTICAL_UNIT_KEY = 3076, 4099  # among GeoTIFF's keys
UNIT_CODES = {9001: 1.0, 9002: 0.3048, 9003: 1200 / 3937}  # EPSG's, in metres
_IMPORTED_IN = os.getpid()


class _Fields(Mapping[str, np.ndarray]):
    """Many of a LAS file's fields are a few bits, which are unpacked only when asked for."""

    def __init__(self, points: Any, xyz: np.ndarray) -> None:
        self.rows, self.header = points.array, (points.point_format, points.scales, points.offsets)
        self.axes = dict(zip("xyz", xyz.T, strict=True))
        self.names = [
            *self.axes,
            *(name for name in points.point_format.dimension_names if name not in ("X", "Y", "Z")),
        ]

    def __getitem__(self, name: str) -> np.ndarray:
        import laspy

        if name not in self.names:
            raise KeyError(name)
        return (
            self.axes[name]
            if name in self.axes
            else np.asarray(laspy.ScaleAwarePointRecord(self.rows, *self.header)[name])
        )

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)


def read(path: Path, hints: Hints) -> Cloud:
    with _opened(path) as reader:
        header, points = reader.header, reader.read_points(-1)
    xyz = np.empty((3, len(points)))
    for axis, unit in enumerate(_metres_per_unit(header)):
        np.multiply(points.array["XYZ"[axis]], header.scales[axis] * unit, out=xyz[axis])
        xyz[axis] += header.offsets[axis] * unit
    return named_cloud(_Fields(points, xyz.T), hints, xyz.T)


def write(source: Path, target: Path, field: str, values: np.ndarray, hints: Hints) -> None:
    import laspy

    with _opened(source) as reader, target.open("wb") as file:
        header = copy.deepcopy(reader.header)
        header.vlrs.extract("CopcInfoVlr")  # a COPC's index would not fit the new file
        if field not in header.point_format.dimension_names:
            header.add_extra_dim(laspy.ExtraBytesParams(field, values.dtype, "predicted class"))
        compress = header.are_points_compressed
        with laspy.open(
            file, "w", header=header, do_compress=compress, laz_backend=_laz_backend(), closefd=False
        ) as writer:
            for start, chunk in zip(range(0, len(values), CHUNK), reader.chunk_iterator(CHUNK), strict=True):
                points = laspy.PackedPointRecord.zeros(len(chunk), header.point_format)
                for name in chunk.array.dtype.names:
                    points.array[name] = chunk.array[name]
                points[field] = as_type(values[start : start + CHUNK], np.asarray(points[field]).dtype, field)
                writer.write_points(points)
            if header.evlrs:
                header.evlrs.extract("CopcHierarchyVlr")
                writer.write_evlrs(header.evlrs)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import laspy
    import lazrs

    try:
        with laspy.open(path, laz_backend=_laz_backend()) as reader:
            header = reader.header
            end = header.start_of_first_evlr if header.number_of_evlrs else path.stat().st_size
            room = (end - header.offset_to_point_data) // header.point_format.size
            check_count(header.point_count, _laz_room(path, header) if header.are_points_compressed else room)
            yield reader
    except (laspy.LaspyException, lazrs.LazrsError) as error:
        raise ValueError(f"not a whole LAS or LAZ file ({error})") from None


def _laz_room(path: Path, header: Any) -> float:
    """The most points that its table of chunks allows."""
    import lazrs

    if not header.point_count:
        return math.inf
    with path.open("rb") as file:
        file.seek(header.offset_to_point_data)
        table = lazrs.read_chunk_table(file, lazrs.LazVlr(header.vlrs.get("LasZipVlr")[0].record_data))
    return sum(points for points, _ in table)


def _laz_backend() -> Any:
    """The threaded one would hang in a forked process."""
    import laspy

    return laspy.LazBackend.LazrsParallel if os.getpid() == _IMPORTED_IN else laspy.LazBackend.Lazrs


def _metres_per_unit(header: Any) -> tuple[float, float, float]:
    """For x, y and z. Heights with no unit of their own have that of x and y."""
    if not any(vlr.user_id == "LASF_Projection" for vlr in (*header.vlrs, *(header.evlrs or ()))):
        return 1, 1, 1
    from pyproj.exceptions import CRSError

    keys = {key.id: key.value_offset for vlr in header.vlrs.get("GeoKeyDirectoryVlr") for key in vlr.geo_keys}
    across, up = (UNIT_CODES.get(keys.get(key, 0)) for key in (HORIZONTAL_UNIT_KEY, VERTICAL_UNIT_KEY))
    try:
        system = header.parse_crs()
    except CRSError as error:
        raise ValueError(f"its coordinate system, and so its unit, cannot be read ({error})") from None
    if system is not None and across is None and (system.is_geographic or system.is_geocentric):
        raise ValueError(f"its coordinates are in {system.name}, not on a map with z up; reproject it, say to UTM")
    axes = {} if system is None else {axis.direction: axis.unit_conversion_factor for axis in system.axis_info}
    up = axes.pop("up", up)
    across = across or next(iter(axes.values()), 1.0)
    return across, across, up or across


def check_field(source: Path, field: str, values: np.ndarray) -> None:
    with _opened(source) as reader:
        point_format = reader.header.point_format
    if field in point_format.dimension_names:
        dimension = point_format.dimension_by_name(field)
        if (lost := (values < dimension.min) | (values > dimension.max)).any():
            raise does_not_fit(values[lost][0], field, f"holds {dimension.min} to {dimension.max}")
