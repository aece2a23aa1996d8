"""The names that files give their fields, and rows with named fields."""

import functools
import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

MAX_POINTS = 1_000_000_000  # in one file
# The names that files use, as `plain_name` gives them. Earlier ones win. Ouster's first return is x1, y1, z1.
AXES = (
    ("x", "easting", "east", "points0", "x1"),
    ("y", "northing", "north", "points1", "y1"),
    ("z", "elevation", "height", "altitude", "points2", "z1"),
)
INTENSITY = "intensity", "intensities", "remission", "signal", "reflectance", "reflectivity", "strength", "i"
INTENSITY += "signal1", "reflectivity1"  # type: ignore[assignment]
COLORS = ("red", "r", "diffusered"), ("green", "g", "diffusegreen"), ("blue", "b", "diffuseblue")
PACKED_COLORS = "rgb", "rgba"
NORMALS = ("nx", "normalx"), ("ny", "normaly"), ("nz", "normalz")
RING = "ring", "laserid", "laser", "lasernumber", "channel"
METRES = {"m": 1, "metres": 1, "meters": 1, "cm": 0.01, "mm": 0.001, "ft": 0.3048, "feet": 0.3048}
METRES |= {"usft": 1200 / 3937, "ftus": 1200 / 3937}

_UNIT = re.compile(r"[(\[]([^(\[]*)[)\]]$|[_ ](m|cm|mm|ft|usft)$")


@functools.lru_cache(maxsize=4096)
def plain_name(name: str) -> str:
    """Normalise a field's name: drop case, punctuation, a unit, and the prefixes of CloudCompare and VeloView."""
    return re.sub(r"^\W*scalar_|_m_xyz|[\W_]", "", _UNIT.sub("", name.strip().lower()))


def find_field(names: Iterable[str], choices: Sequence[str]) -> str | None:
    """The file's name for the first of `choices` that it has."""
    return _found(tuple(names), tuple(choices))


@functools.lru_cache(maxsize=1024)
def _found(names: tuple[str, ...], choices: tuple[str, ...]) -> str | None:
    plain = {plain_name(name): name for name in reversed(names)}
    return next((plain[key] for key in map(plain_name, choices) if key in plain), None)


def unit_in(name: str) -> str | None:
    """The unit in a name such as `X (ft)`."""
    match = _UNIT.search(name.strip().lower())
    return (match[1] or match[2]) if match else None


def metres_per(unit: str | None) -> float:
    """The length of a unit; 1 for None."""
    key = re.sub(r"[\W_]", "", (unit or "m").lower())
    if key not in METRES:
        raise ValueError(f"{unit!r} is an unknown unit; use one of {', '.join(METRES)}")
    return METRES[key]


def check_count(promised: int, room: float) -> None:
    """Refuse a header's number of points if the file has no room for them, before anything is allocated."""
    if not 0 <= promised <= room:
        raise ValueError(f"its header promises {promised:,} points, more than it holds; the file may be cut off")
    if promised > MAX_POINTS:
        raise ValueError(f"it has {promised:,} points, past the limit of {MAX_POINTS:,}; split it")


def columns_of(records: np.ndarray) -> dict[str, np.ndarray]:
    """Split a structured array into its columns."""
    return {name: records[name] for name in records.dtype.names or ()}


def with_field(records: np.ndarray, field: str, values: np.ndarray) -> np.ndarray:
    """A copy of structured rows, with a field set or added."""
    columns = columns_of(records)
    columns[field] = as_type(values, columns[field].dtype, field) if field in columns else values
    return records_of(columns, len(records))


def records_of(columns: Mapping[str, np.ndarray], count: int) -> np.ndarray:
    """Join columns of `count` rows into a structured array."""
    records = np.empty(count, [(name, column.dtype, column.shape[1:]) for name, column in columns.items()])
    for name, column in columns.items():
        records[name] = column
    return records


def as_type(values: np.ndarray, dtype: np.dtype, field: str) -> np.ndarray:
    """Labels in the type of their field, which must hold them all."""
    stored = values.astype(dtype)
    if (lost := stored.astype(values.dtype) != values).any() or (dtype.kind == "u" and (lost := values < 0).any()):
        raise does_not_fit(values[lost][0], field, f"is of type {dtype.name}")
    return stored


def does_not_fit(label: int, field: str, cause: str) -> ValueError:
    return ValueError(
        f"the label {label} does not fit the field {field}, which {cause}; name a new --field, or use --label-files"
    )


def ring_elevations(rings: np.ndarray, xyz: np.ndarray) -> np.ndarray:
    """The median angle above the horizon, in degrees, of each ring that has returns, in the order of their numbers."""
    real = np.isfinite(xyz).all(1) & xyz.any(1) & np.isfinite(rings)
    rings, angles = rings[real], np.degrees(np.arctan2(xyz[real, 2], np.hypot(xyz[real, 0], xyz[real, 1])))
    _, starts, counts = np.unique(np.sort(rings), return_index=True, return_counts=True)
    return angles[np.lexsort((angles, rings))][starts + counts // 2]
