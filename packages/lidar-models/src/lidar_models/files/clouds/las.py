"""Reading LAS and LAZ files, through laspy. Clouds are in metres whatever the file's unit."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from lidar_models.files.clouds.columns import Hints, named_cloud
from lidar_models.files.clouds.fields import check_count, metres_per
from lidar_models.files.clouds.las_records import LasFile
from lidar_models.structures.cloud import Cloud

UNDESCRIBED = "ExtraBytes"  # laspy's name for bytes that no record describes
HORIZONTAL_UNIT_KEY, VERTICAL_SYSTEM_KEY, VERTICAL_UNIT_KEY = 3076, 4096, 4099  # among GeoTIFF's keys
UNIT_CODES = {9001: 1.0, 9002: metres_per("ft"), 9003: metres_per("usft")}  # EPSG's, in metres
_IMPORTED_IN = os.getpid()


class _Fields(Mapping[str, np.ndarray]):
    """Many of a LAS file's fields are a few bits, which are unpacked only when asked for."""

    def __init__(self, points: Any, point_format: Any, xyz: np.ndarray) -> None:
        self.rows = points.array if point_format is points.point_format else points.array.view(point_format.dtype())
        self.header = point_format, points.scales, points.offsets
        self.axes = dict(zip("xyz", xyz.T, strict=True))
        self.names = [*self.axes, *(name for name in point_format.dimension_names if name not in ("X", "Y", "Z"))]

    def __getitem__(self, name: str) -> np.ndarray:
        import laspy

        if name not in self.names:
            raise KeyError(name)
        if name in self.axes:
            return self.axes[name]
        return np.asarray(laspy.ScaleAwarePointRecord(self.rows, *self.header)[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)


def read(path: Path, hints: Hints) -> Cloud:
    with opened(path) as reader:
        header, points = reader.header, reader.read_points(-1)
    if not (np.isfinite([*header.scales, *header.offsets]).all() and header.scales.all()):
        raise ValueError("its header's scales or offsets are damaged")
    xyz = np.empty((3, len(points)))
    for axis, unit in enumerate(_metres_per_unit(header, metres_per(hints.unit))):
        np.multiply(points.array["XYZ"[axis]], header.scales[axis] * unit, out=xyz[axis])
        xyz[axis] += header.offsets[axis] * unit
    return named_cloud(_Fields(points, full_format(header), xyz.T), hints, xyz.T)


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    """laspy's reader, once the header's promises are checked."""
    import laspy
    import lazrs

    backend = laspy.LazBackend.LazrsParallel if may_use_threads() else laspy.LazBackend.Lazrs
    try:
        with LasFile(path) as file:
            file.read_records()
            with laspy.open(file, laz_backend=backend) as reader:
                header = reader.header
                end = min([file.size, *after_points(header).values()])
                room = (end - header.offset_to_point_data) // header.point_format.size
                if header.are_points_compressed:
                    room = sum(points for points, _ in laz_chunks(path, header))
                check_count(header.point_count, room)
                yield reader
    except (laspy.LaspyException, lazrs.LazrsError) as error:
        raise ValueError(f"not a whole LAS or LAZ file ({error})") from None


def after_points(header: Any) -> dict[str, int]:
    """The offsets of what follows the points."""
    offsets = {"waveforms": header.start_of_waveform_data_packet_record, "evlrs": header.start_of_first_evlr}
    present = {"waveforms": header.global_encoding.waveform_data_packets_internal, "evlrs": header.number_of_evlrs}
    return {name: at for name, at in offsets.items() if present[name] and at >= header.offset_to_point_data}


def full_format(header: Any) -> Any:
    """The point format with the fields of all extra-bytes records, of which laspy reads only the first."""
    import laspy

    records = header.vlrs.get("ExtraBytesVlr")
    if len(records) < 2:
        return header.point_format
    point_format = laspy.PointFormat(header.point_format.id)
    for record in records:
        for field in record.type_of_extra_dims():
            point_format.add_extra_dimension(field)
    return point_format if point_format.size == header.point_format.size else header.point_format


def laz_chunks(path: Path, header: Any) -> list[tuple[int, int]]:
    """The most points, and the bytes, of each compressed chunk."""
    import lazrs

    if not header.point_count:
        return []
    with path.open("rb") as file:
        # lazrs would end the process if it could not allocate what a damaged table promises.
        size = file.seek(0, os.SEEK_END)
        file.seek(header.offset_to_point_data)
        if (table := int.from_bytes(file.read(8), "little", signed=True)) == -1:
            file.seek(size - 8)
            table = int.from_bytes(file.read(8), "little", signed=True)
        file.seek(min(max(table, 0) + 4, size))
        count = int.from_bytes(file.read(4), "little")
        if not header.offset_to_point_data < table < size or count > size or not header.vlrs.get("LasZipVlr"):
            raise ValueError("its table of compressed chunks is damaged; the file may be cut off")
        laszip = lazrs.LazVlr(header.vlrs.get("LasZipVlr")[0].record_data)
        file.seek(header.offset_to_point_data)
        chunks = lazrs.read_chunk_table(file, laszip)
    too_long = any(points > max(header.point_count, 10**7) or length > size for points, length in chunks)
    if too_long or laszip.item_size() != header.point_format.size:
        raise ValueError("its table of compressed chunks is damaged")
    return chunks


def may_use_threads() -> bool:
    """False in a forked process, where lazrs's threads would hang."""
    return os.getpid() == _IMPORTED_IN


def _metres_per_unit(header: Any, default: float) -> tuple[float, float, float]:
    """The units of x, y and z. Heights with none have that of x and y. An unreadable coordinate system is ignored."""
    records = [record for record in (*header.vlrs, *(header.evlrs or ())) if record.user_id == "LASF_Projection"]
    if not records:
        return default, default, default
    from pyproj import CRS
    from pyproj.exceptions import CRSError

    keys = {key.id: key.value_offset for record in records for key in getattr(record, "geo_keys", ())}
    across, up = (UNIT_CODES.get(keys.get(key, 0)) for key in (HORIZONTAL_UNIT_KEY, VERTICAL_UNIT_KEY))
    if up is None and keys.get(VERTICAL_SYSTEM_KEY):
        with suppress(CRSError):
            heights = CRS.from_epsg(keys[VERTICAL_SYSTEM_KEY])
            up = heights.axis_info[-1].unit_conversion_factor if heights.is_vertical else None
    system = None
    for record in sorted(records, key=lambda record: record.record_id):  # WKT comes before GeoTIFF's keys
        if system is None and hasattr(record, "parse_crs"):
            with suppress(CRSError):
                system = record.parse_crs()
    if system is not None and across is None and (system.is_geographic or system.is_geocentric):
        raise ValueError(f"its coordinates are in {system.name}, not on a map with z up; reproject it, say to UTM")
    axes = {} if system is None else {axis.direction: axis.unit_conversion_factor for axis in system.axis_info}
    up = axes.pop("up", up)
    across = across or next(iter(axes.values()), default)
    return across, across, up or across
