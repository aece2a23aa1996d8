"""From a file's named columns to a `Cloud`."""

import functools
import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from lidar_models.structures.cloud import Cloud

MAX_POINTS = 1_000_000_000  # in one file
# The names that files use, as `plain_name` gives them. Earlier ones win.
AXES = ("x", "easting", "east", "points0"), ("y", "northing", "north", "points1")
AXES += (("z", "elevation", "height", "altitude", "points2"),)  # type: ignore[assignment]
INTENSITY = "intensity", "intensities", "remission", "signal", "reflectance", "reflectivity", "strength", "i"
COLORS = ("red", "r", "diffusered"), ("green", "g", "diffusegreen"), ("blue", "b", "diffuseblue")
NORMALS = ("nx", "normalx"), ("ny", "normaly"), ("nz", "normalz")
RING = "ring", "laserid", "laser", "lasernumber", "channel"
METRES = {"m": 1, "metres": 1, "meters": 1, "cm": 0.01, "mm": 0.001, "ft": 0.3048, "feet": 0.3048, "usft": 1200 / 3937}

_UNIT = re.compile(r"\s*[(\[](.*)[)\]]\s*$|[_ ](m|cm|mm|ft)$")


@functools.lru_cache(maxsize=4096)
def plain_name(name: str) -> str:
    """Without case, punctuation, a unit, or the prefixes of CloudCompare and VeloView."""
    return re.sub(r"^\W*scalar_|_m_xyz|[\W_]", "", _UNIT.sub("", name.strip().lower()))


def find_field(names: Iterable[str], choices: Sequence[str]) -> str | None:
    """The file's name for the first of `choices` that it has."""
    return _found(tuple(names), tuple(choices))


@functools.lru_cache(maxsize=1024)
def _found(names: tuple[str, ...], choices: tuple[str, ...]) -> str | None:
    plain = {plain_name(name): name for name in reversed(names)}
    return next((plain[key] for key in map(plain_name, choices) if key in plain), None)


def check_count(promised: int, room: float) -> None:
    """For a header's number of points, before anything is allocated for them."""
    if not 0 <= promised <= room:
        raise ValueError(f"its header promises {promised:,} points, more than it holds; the file may be cut off")
    if promised > MAX_POINTS:
        raise ValueError(f"it has {promised:,} points, past the limit of {MAX_POINTS:,}; split it")


def columns_of(records: np.ndarray) -> dict[str, np.ndarray]:
    return {name: records[name] for name in records.dtype.names or ()}


def with_field(records: np.ndarray, field: str, values: np.ndarray) -> np.ndarray:
    """A copy of structured rows, with a field set or added."""
    columns = columns_of(records)
    columns[field] = as_type(values, columns[field].dtype) if field in columns else values
    joined = np.empty(len(records), [(name, column.dtype, column.shape[1:]) for name, column in columns.items()])
    for name, column in columns.items():
        joined[name] = column
    return joined


def as_type(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    stored = values.astype(dtype)
    if (lost := stored != values).any():
        raise ValueError(f"the label {values[lost][0]} does not fit its field of type {dtype}; choose a new --field")
    return stored


def named_cloud(fields: Mapping[str, np.ndarray], xyz: np.ndarray | None = None) -> Cloud:
    axes = [find_field(fields, choices) for choices in AXES]
    if None in axes:
        raise ValueError(f"it needs the fields x, y and z in metres, but has {', '.join(fields) or 'none'}")
    if xyz is None:  # stacked as rows, which is much faster than as columns
        xyz = np.stack([_in_metres(name, _numbers(fields, name)) for name in filter(None, axes)]).T
    intensity, rings = (find_field(fields, choices) for choices in (INTENSITY, RING))
    return Cloud(
        xyz,
        None if intensity is None else _numbers(fields, intensity),
        colors=_colors(fields),
        normals=_triple(fields, NORMALS),
        rings=None if rings is None else _if_rising(_numbers(fields, rings), xyz),
        fields=fields,
    )


def _numbers(fields: Mapping[str, np.ndarray], name: str) -> np.ndarray:
    column = fields[name]
    if column.dtype.kind not in "fiu" or column.ndim != 1:
        raise ValueError(f"its field {name} must hold one number for each point")
    return column.astype(column.dtype.newbyteorder("="), copy=False)


def _in_metres(name: str, column: np.ndarray) -> np.ndarray:
    match = _UNIT.search(name.strip().lower())
    unit = re.sub(r"\W", "", match[1] or match[2] or "m") if match else "m"
    if unit not in METRES:
        raise ValueError(f"its field {name} has an unknown unit; use one of {', '.join(METRES)}")
    return column if METRES[unit] == 1 and column.dtype.kind == "f" else column.astype(np.float64) * METRES[unit]


def _triple(fields: Mapping[str, np.ndarray], choices: Sequence[Sequence[str]]) -> np.ndarray | None:
    names = [name for own in choices if (name := find_field(fields, own))]
    return np.stack([_numbers(fields, name) for name in names], axis=1) if len(names) == 3 else None


def _colors(fields: Mapping[str, np.ndarray]) -> np.ndarray | None:
    if packed := find_field(fields, ("rgb", "rgba")):
        return _unpacked(_numbers(fields, packed))
    colors = _triple(fields, COLORS)
    if colors is not None and colors.max(initial=0) > 255:  # 16 bits, though many LAS files use only 8 of them
        return (colors // 256).astype(np.uint8)
    return colors


def _unpacked(packed: np.ndarray) -> np.ndarray:
    """PCL keeps three bytes in a float's bits. Older text files print their integer value in its place."""
    if packed.dtype.kind == "f":
        is_value = np.all((packed >= 0) & (packed < 2**32) & (packed == np.floor(packed)))
        packed = packed if is_value else packed.astype(np.float32).view(np.uint32)
    return packed.astype("<u4").view(np.uint8).reshape(-1, 4)[:, 2::-1]


def _if_rising(rings: np.ndarray, xyz: np.ndarray) -> np.ndarray | None:
    """Some drivers count lasers from the top, or in firing order. Such numbers stay among the fields alone."""
    every = len(rings) // 4000 | 1
    elevations = ring_elevations(rings[::every], xyz[::every])
    return rings if (np.diff(elevations) > 0).all() else None


def ring_elevations(rings: np.ndarray, xyz: np.ndarray) -> np.ndarray:
    """The median angle above the horizon, in degrees, of each ring that has returns, in the order of their numbers."""
    real = np.isfinite(xyz).all(1) & xyz.any(1) & np.isfinite(rings)
    rings, angles = rings[real], np.degrees(np.arctan2(xyz[real, 2], np.hypot(xyz[real, 0], xyz[real, 1])))
    _, starts, counts = np.unique(np.sort(rings), return_index=True, return_counts=True)
    return angles[np.lexsort((angles, rings))][starts + counts // 2]
