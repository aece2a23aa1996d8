"""Boxes as a file stores them, and the JSON of `predict`, SUSTechPOINTS and labelCloud."""

import json
import re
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
        if wrong := [name for name in names if type(name) not in (str, int) or not _NAME.fullmatch(str(name))]:
            raise ValueError(f"a box's class must be a name or a whole number, but is {wrong[0]!r:.80}")
        table = np.array(rows, np.float64).reshape(len(names), -1 if names else 9)
        if not np.isfinite(table).all() or (table[:, 3:6] <= 0).any():
            raise ValueError("boxes must be finite, with a length, width and height above 0")
        return StoredBoxes(form, [str(name) for name in names], table[:, :6], table[:, 6:])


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
        rows = [_numbers(box["psr"], position="xyz", scale="xyz", rotation="xyz") for box in objects]
        return StoredBoxes.of(SUSTECH, [box["obj_type"] for box in objects], rows)
    if "centroid" in fields:
        rows = [_numbers(box, centroid="xyz", dimensions=SIZE, rotations="xyz") for box in objects]
        return StoredBoxes.of(CENTROIDS, [box["name"] for box in objects], rows)
    if "vertices" in fields:
        rows = [_from_vertices(box["vertices"]) for box in objects]
        return StoredBoxes.of(VERTICES, [box["name"] for box in objects], rows)
    if "center" in fields:
        rows = [[*_numbers(box, center=range(3), size=range(3)), 0, 0, _number(box["yaw"])] for box in objects]
        form = RESULTS if any("score" in box for box in objects) else OURS
        return StoredBoxes.of(form, [box["class"] for box in objects], rows)
    raise ValueError(
        "is no export of SUSTechPOINTS or labelCloud, nor a list of objects with `class`, `center`, `size` and `yaw`"
    )


def _numbers(box: dict[str, Any], **keys: Any) -> list[float]:
    """The three numbers of each field, by their keys."""
    for field, own in keys.items():
        kind = list if isinstance(own, range) else dict
        if not isinstance(box, dict) or not isinstance(box[field], kind) or len(box[field]) != 3:
            wanted = "a list of three numbers" if kind is list else f"a table of {', '.join(own)}"
            raise ValueError(f"a box's `{field}` must be {wanted}")
    return [_number(box[field][key]) for field, own in keys.items() for key in own]


def _number(value: Any) -> float:
    if type(value) not in (int, float, str):
        raise ValueError(f"expected a number, but got {value!r:.80}")
    return float(value)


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
