"""Boxes as JSON: that of `predict`, SUSTechPOINTS and labelCloud."""

import json
from itertools import chain
from operator import itemgetter
from typing import Any

import numpy as np

from lidar_models.files.boxes.stored import CENTROIDS, OURS, RESULTS, SIZE, SUSTECH, VERTICES, StoredBoxes

# labelCloud's corners, as shares of the length, width and height: around the floor, and then around the top.
_CORNERS = np.array([(x, y, z) for z in (-1, 1) for x, y in ((-1, -1), (-1, 1), (1, 1), (1, -1))]) / 2


def parse_box_json(content: bytes) -> StoredBoxes:
    """Parse any of these forms. The first object's fields tell which it is."""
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
    """The centre, size and quaternion of labelCloud's eight corners."""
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
