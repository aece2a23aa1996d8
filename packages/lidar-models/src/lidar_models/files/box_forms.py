"""Boxes as a file stores them, and the JSON of `predict`, SUSTechPOINTS and labelCloud."""

import json
import re
from itertools import chain
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

LINES, OURS, RESULTS = "lines of text", "JSON", "the JSON of `predict`"
SUSTECH, CENTROIDS, VERTICES = "SUSTechPOINTS", "labelCloud's centroids", "labelCloud's vertices"
SIZE = "length", "width", "height"
_NAME = re.compile(r"\s*[^\s\0-\x1f][^\0-\x1f]*")
# labelCloud's corners, as shares of the length, width and height: around the floor, and then around the top.
_CORNERS = np.array([(x, y, z) for z in (-1, 1) for x, y in ((-1, -1), (-1, 1), (1, 1), (1, -1))]) / 2


class StoredBoxes(NamedTuple):
    """A file's boxes, in its own units.

    Attributes:
        form: which kind of file it is.
        names: each box's class.
        places: (M, 6) centre x, y, z, length, width and height.
        rotations: (M, 3) angles about x, y and z; or (M, 4) quaternions x, y, z, w.
    """

    form: str
    names: list[str]
    places: np.ndarray
    rotations: np.ndarray

    @staticmethod
    def of(form: str, names: list[Any], rows: Any) -> "StoredBoxes":
        """From a row of a place and a rotation for each name."""
        distinct = set(names) if set(map(type, names)) == {str} else names
        if wrong := [name for name in distinct if type(name) not in (str, int) or not _NAME.fullmatch(str(name))]:
            raise ValueError(f"a box's class must be a name or a whole number, but is {wrong[0]!r:.80}")
        table = np.array(rows, np.float64).reshape(len(names), -1 if names else 9)
        if not np.isfinite(table).all() or (table[:, 3:6] <= 0).any():
            raise ValueError("boxes must be finite, with a length, width and height above 0")
        return StoredBoxes(form, list(map(str, names)), table[:, :6], table[:, 6:])


def parse_box_json(content: bytes) -> StoredBoxes:
    """The form is told by the first object's fields."""
    objects: Any = json.loads(content) if content.strip(b"\xef\xbb\xbf \t\r\n") else []
    if isinstance(objects, dict):
        objects = objects.get("objects", objects.get("objs"))
    if objects == []:
        return StoredBoxes.of(OURS, [], [])
    is_list = isinstance(objects, list) and all(isinstance(box, dict) for box in objects)
    fields = objects[0] if is_list else ()
    if "psr" in fields:
        poses = [box["psr"] for box in objects]
        rows: Any = np.hstack([_triples(poses, field, "xyz") for field in ("position", "scale", "rotation")])
        return StoredBoxes.of(SUSTECH, [box["obj_type"] for box in objects], rows)
    if "centroid" in fields:
        keys = {"centroid": "xyz", "dimensions": SIZE, "rotations": "xyz"}
        rows = np.hstack([_triples(objects, field, keys[field]) for field in keys])
        return StoredBoxes.of(CENTROIDS, [box["name"] for box in objects], rows)
    if "vertices" in fields:
        rows = [_from_vertices(box["vertices"]) for box in objects]
        return StoredBoxes.of(VERTICES, [box["name"] for box in objects], rows)
    if "center" in fields:
        rows = np.zeros((len(objects), 9))
        rows[:, :3], rows[:, 3:6] = _triples(objects, "center"), _triples(objects, "size")
        rows[:, 8] = _numbers([box["yaw"] for box in objects])
        form = RESULTS if any("score" in box for box in objects) else OURS
        return StoredBoxes.of(form, [box["class"] for box in objects], rows)
    raise ValueError(
        "is no export of SUSTechPOINTS or labelCloud, nor a list of objects with `class`, `center`, `size` and `yaw`"
    )


def _triples(objects: list[Any], field: str, keys: Any = None) -> np.ndarray:
    """(M, 3) from each object's field: a list, or a table with these keys."""
    values = [box[field] for box in objects]
    if set(map(type, values)) != {dict if keys else list} or set(map(len, values)) != {3}:
        wanted = f"a table of {', '.join(keys)}" if keys else "a list of three numbers"
        raise ValueError(f"a box's `{field}` must be {wanted}")
    return _numbers(list(chain.from_iterable(map(itemgetter(*keys), values) if keys else values))).reshape(-1, 3)


def _numbers(values: list[Any]) -> np.ndarray:
    if wrong := set(map(type, values)) - {int, float, str}:
        raise ValueError(f"expected a number, but got {next(value for value in values if type(value) in wrong)!r:.80}")
    return np.array(values, np.float64)


@np.errstate(all="ignore")  # what is not finite fails the comparison
def _from_vertices(vertices: Any) -> list[float]:
    from scipy.spatial.transform import Rotation  # which is slow to import

    corners = np.array(vertices, np.float64)
    if corners.shape != (8, 3):
        raise ValueError("a box's `vertices` must be eight lists of x, y and z")
    centre = corners.mean(0)
    edges = _CORNERS.T @ (corners - centre) / 2
    size = np.linalg.norm(edges, axis=1)
    axes = edges / size[:, None]
    misfit = np.abs(centre + _CORNERS @ edges - corners).max() / size.max(), np.abs(axes @ axes.T - np.eye(3)).max()
    if not np.less(misfit, 0.05).all():  # which allows for rounding
        raise ValueError("a box's `vertices` are not the corners of a cuboid, in labelCloud's order")
    axes[1] *= np.sign(np.linalg.det(axes))
    return [*centre, *size, *Rotation.from_matrix(axes.T).as_quat()]
