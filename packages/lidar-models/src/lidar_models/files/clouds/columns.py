"""The one role of each column (coordinate, feature, label or result), and the `Cloud` that follows from the roles."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from lidar_models.files.clouds.fields import (
    AXES,
    COLORS,
    INTENSITY,
    NORMALS,
    PACKED_COLORS,
    RING,
    columns_of,
    find_field,
    metres_per,
    plain_name,
    ring_elevations,
    unit_in,
)
from lidar_models.files.clouds.unnamed import guess_features
from lidar_models.structures.cloud import Cloud

Role = Literal["coordinate", "feature", "label", "result"]
SEMANTIC_FIELDS = "semantic", "semanticlabel"
LABEL_FIELDS = "label", "labels", *SEMANTIC_FIELDS, "class", "classid", "category", "classification"
INSTANCE_FIELDS = "instance", "instanceid", "instancelabel", "objectid"
RESULT_FIELD = "prediction"
TYPES = "float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"


class Hints(NamedTuple):
    """What the user says about a file; see `read_cloud`."""

    columns: str | Sequence[str] | None = None
    label_field: str | None = None
    unit: str | None = None


def role_of(cloud: Cloud, field: str, label_field: str | None = None) -> Role:
    """The role of a field.

    Args:
        cloud: the cloud that has the field.
        field: its name, in any case.
        label_field: the field that the user named as the labels, if any.

    Returns:
        "coordinate", "feature", "label" or "result". Only a feature may be a network's further input.

    Example:
        >>> cloud = array_cloud(np.ones((2, 5)))
        >>> [role_of(cloud, name, "column5") for name in ("column1", "column4", "column5", "prediction_2")]
        ['coordinate', 'feature', 'label', 'result']
    """
    name = plain_name(field)
    if name in [plain_name(axis) for axis in _axes(cloud.fields) if axis]:
        return "coordinate"
    if name in (*LABEL_FIELDS, *INSTANCE_FIELDS, plain_name(label_field or "label")):
        return "label"
    return "result" if re.fullmatch(rf"{RESULT_FIELD}\d*", name) else "feature"


def find_label_field(cloud: Cloud, wanted: str | None = None) -> str | None:
    """The field that holds a cloud's labels. A result is never taken unless it is `wanted`.

    Args:
        cloud: as `read_cloud` gives it.
        wanted: the field that the user named, if any.

    Returns:
        The name as the file spells it, or None. Several fields that could be meant are an error.

    Example:
        >>> rows = np.ones((2, 5))
        >>> find_label_field(array_cloud(rows, Hints("x,y,z,prediction,Class")))
        'Class'
    """
    if wanted is not None:
        return wanted if wanted in list(cloud.fields) else find_field(cloud.fields, [wanted])
    found = [name for name in cloud.fields if plain_name(name) in LABEL_FIELDS]
    found = [name for name in found if plain_name(name) in SEMANTIC_FIELDS] or found
    if len(found) > 1 and "classification" in found and np.isin(cloud.fields["classification"], (0, 1)).all():
        found.remove("classification")  # every LAS file has it, and 0 and 1 say that it was never classified
    if any(not np.array_equal(cloud.fields[name], cloud.fields[found[0]]) for name in found[1:]):
        raise ValueError(f"the classes could be in {' or '.join(found)}; name their field with data.label_field")
    return next(iter(found), None)


def parse_columns(columns: str | Sequence[str]) -> np.dtype:
    """The row that a user's `columns` describe.

    Args:
        columns: names in order. `_` skips a column. `TYPE:name` sets a `.bin` file's type from that column on.

    Returns:
        A structured type, in which a skipped column is named by its place.

    Example:
        >>> parse_columns("float64:x,y,z,float32:_").descr
        [('x', '<f8'), ('y', '<f8'), ('z', '<f8'), ('column4', '<f4')]
    """
    if isinstance(columns, str):
        columns = re.split("[,;]" if re.search("[,;]", columns) else " +", columns.strip())
    kind = "float32"
    row: dict[str, np.dtype] = {}
    for number, word in enumerate(columns, 1):
        given, _, name = (part.strip() for part in word.rpartition(":"))
        kind = given.lower() or kind
        name = f"column{number}" if name in ("_", "-") else name
        if kind not in TYPES:
            raise ValueError(
                f"--columns has {word!r}; a type goes first, as in float64:x, and is one of {', '.join(TYPES)}"
            )
        if not name or find_field(row, [name]):
            raise ValueError(
                f"--columns must give each column a name of its own, or _, but column {number} has {name!r}"
            )
        row[name] = np.dtype(kind).newbyteorder("<")
    if not all(find_field(row, choices) for choices in AXES):
        raise ValueError(f"--columns must name x, y and z, but has {', '.join(row)}")
    return np.dtype(list(row.items()))


def column_names(count: int, results: int, hints: Hints) -> list[str]:
    """The names of a headerless file's columns, of which `predict` added the last `results`."""
    names = [f"column{number}" for number in range(1, count + 1)]
    given = names[: count - results] if hints.columns is None else list(parse_columns(hints.columns).names or ())
    labels = *LABEL_FIELDS, *INSTANCE_FIELDS, plain_name(hints.label_field or "label")
    while len(given) > count - results and plain_name(given[-1]) in labels and hints.columns is not None:
        given.pop()  # a new scan has no labels yet, and a result does not stand in for them
    if not count - results <= len(given) <= count:
        raise ValueError(f"it has {count} columns, but --columns (data.columns) names {len(given)}; _ skips one")
    for number in range(1, count - len(given) + 1):
        given.append(RESULT_FIELD if number == 1 else f"{RESULT_FIELD}_{number}")
    return given


def array_cloud(rows: Any, hints: Hints = Hints(), results: int = 0) -> Cloud:  # noqa: B008
    """Make a cloud of a structured array, or of one of shape (N, C), or organised as (H, W, C)."""
    rows = np.asarray(rows)
    if rows.dtype.names:
        return named_cloud(columns_of(rows.ravel()), hints)
    # The limit tells an organised cloud from an image with its channels first.
    is_organised = rows.ndim == 3 and rows.shape[2] <= 16
    if not (rows.ndim == 2 or is_organised) or rows.shape[-1] < 3 or rows.dtype.kind not in "fiu":
        raise ValueError(f"expected rows of x, y, z and intensity, but got {rows.dtype} of shape {rows.shape}")
    if rows.ndim == 2 and 3 <= len(rows) <= 16 and rows.shape[1] > 64:
        raise ValueError(f"expected a row for each point, but got the shape {rows.shape}; transpose it")
    rows = rows.reshape(-1, rows.shape[-1])
    fields = dict(zip(column_names(rows.shape[1], results, hints), rows.T, strict=True))
    return unnamed_cloud(fields, hints, rows[:, :3]) if hints.columns is None else named_cloud(fields, hints)


def unnamed_cloud(fields: Mapping[str, np.ndarray], hints: Hints, xyz: np.ndarray | None = None) -> Cloud:
    """Make a cloud of unnamed columns: x, y and z are the first three that hold numbers, and the rest are guessed."""
    names = _numeric(fields)
    if len(names) < 3:
        raise ValueError("it needs three columns of numbers, for x, y and z")
    label = _label(fields, names[:3], hints)
    further = [fields[name] for name in names[3:] if name != label and not name.startswith(RESULT_FIELD)]
    xyz = np.stack([fields[name] for name in names[:3]]).T if xyz is None else xyz
    intensity, colors, normals = guess_features(further)
    xyz = xyz if hints.unit is None else xyz.astype(np.float64) * metres_per(hints.unit)
    return Cloud(xyz, intensity, colors=colors, normals=normals, fields=fields)


def named_cloud(fields: Mapping[str, np.ndarray], hints: Hints, xyz: np.ndarray | None = None) -> Cloud:
    """Make a cloud of named fields. `xyz` is for a format that has converted its coordinates already."""
    axes = [name for choices in AXES if (name := find_field(fields, choices))]
    if len(axes) < 3:
        raise ValueError(f"it needs the fields x, y and z in metres, but has {', '.join(fields) or 'none'}")
    if xyz is None:  # stacked as rows, which is much faster than as columns
        xyz = np.stack([_in_metres(_numbers(fields, name), unit_in(name) or hints.unit) for name in axes]).T
    label = _label(fields, axes, hints)
    features = tuple(name for name in fields if name != label)

    def feature(choices: Sequence[str]) -> np.ndarray | None:
        found = find_field(features, choices)
        return None if found is None else _numbers(fields, found)

    def triple(choices: Sequence[Sequence[str]]) -> np.ndarray | None:
        parts = [part for part in map(feature, choices) if part is not None]
        return np.stack(parts, axis=1) if len(parts) == 3 else None

    intensity, rings, packed = feature(INTENSITY), feature(RING), feature(PACKED_COLORS)
    if intensity is not None and len(intensity) > 1 and np.isnan(intensity[0]) and np.isnan(intensity).all():
        intensity = None
    colors = triple(COLORS) if packed is None else _unpacked(packed)
    if colors is not None and colors.max(initial=0) > 255:  # 16 bits, though many LAS files use only 8 of them
        colors = (colors // 256).astype(np.uint8)
    rings = None if rings is None else if_rising(rings, xyz)
    return Cloud(xyz, intensity, colors=colors, normals=triple(NORMALS), rings=rings, fields=fields)


def if_rising(rings: np.ndarray, xyz: np.ndarray) -> np.ndarray | None:
    """The ring numbers if they count from the lowest laser; None if a driver counts from the top or by firing order."""
    every = len(rings) // 4000 | 1
    elevations = ring_elevations(rings[::every], xyz[::every])
    return rings if (np.diff(elevations) > 0).all() else None


def _axes(fields: Mapping[str, np.ndarray]) -> Sequence[str | None]:
    named = [find_field(fields, choices) for choices in AXES]
    return named if any(named) else _numeric(fields)[:3]


def _numeric(fields: Mapping[str, np.ndarray]) -> list[str]:
    return [name for name, column in fields.items() if column.dtype.kind in "fiu"]


def _label(names: Iterable[str], axes: Sequence[str], hints: Hints) -> str | None:
    label = hints.label_field and find_field(names, [hints.label_field])
    if label in axes:
        raise ValueError(f"its field {label} is a coordinate, not the labels; give the columns' order with --columns")
    return label


def _numbers(fields: Mapping[str, np.ndarray], name: str) -> np.ndarray:
    column = fields[name]
    if column.dtype.kind not in "fiu" or column.ndim != 1:
        raise ValueError(f"its field {name} must hold one number for each point")
    return column.astype(column.dtype.newbyteorder("="), copy=False)


def _in_metres(column: np.ndarray, unit: str | None) -> np.ndarray:
    metres = 1 if unit is None else metres_per(unit)
    return column if metres == 1 and column.dtype.kind == "f" else column.astype(np.float64) * metres


def _unpacked(packed: np.ndarray) -> np.ndarray:
    """(N, 3) from packed RGB. PCL keeps the bytes in a float's bits; text and some writers give their integer."""
    if packed.dtype.kind == "f":
        with np.errstate(invalid="ignore", over="ignore"):
            bits = packed.astype(np.float32).view(np.uint32)
            has_one_alpha = packed.itemsize == 4 and (bits >> 24 == bits[:1] >> 24).all()
            is_value = not has_one_alpha and np.all((np.abs(packed) < 2**32) & (packed == np.floor(packed)))
        packed = packed.astype(np.int64) if is_value else bits
    return packed.astype("<u4").view(np.uint8).reshape(-1, 4)[:, 2::-1]
