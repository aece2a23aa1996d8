"""nuScenes' boxes in global coordinates, and the JSON file that submits them."""

import json
import struct
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from lidar_models.files.errors import naming
from lidar_models.files.saving import atomic

CLASSES = (
    "car", "truck", "construction_vehicle", "bus", "trailer",
    "barrier", "motorcycle", "bicycle", "pedestrian", "traffic_cone",
)  # fmt: skip
ATTRIBUTES = (
    "", "vehicle.moving", "vehicle.stopped", "vehicle.parked", "cycle.with_rider", "cycle.without_rider",
    "pedestrian.sitting_lying_down", "pedestrian.standing", "pedestrian.moving",
)  # fmt: skip
META = {"use_camera": False, "use_lidar": True, "use_radar": False, "use_map": False, "use_external": False}
MOST_BOXES = 500  # in a frame
BICYCLE_RACK = -1  # the label of a rack, in which cycles are not scored

# A label or a detection. The size is width, length and height; the rotation a quaternion w, x, y, z. `label` and
# `attribute` are places in the tuples above, and `empty` marks a box with neither LiDAR nor radar points.
BOX = np.dtype([
    ("translation", "<f8", 3), ("size", "<f8", 3), ("rotation", "<f8", 4), ("velocity", "<f8", 2), ("score", "<f8"),
    ("label", "<i2"), ("attribute", "<i2"), ("empty", "<i4"),
])  # fmt: skip
_PACK_BOX = struct.Struct("<13d2hi").pack
_LABELS, _ATTRIBUTE_NUMBERS = ({name: place for place, name in enumerate(names)} for names in (CLASSES, ATTRIBUTES))


def pose_matrix(pose: np.ndarray) -> np.ndarray:
    """(4, 4) of a translation x, y, z followed by a quaternion w, x, y, z."""
    w, x, y, z = pose[3:] / np.linalg.norm(pose[3:])
    cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    matrix = np.eye(4)
    matrix[:3, :3] += 2 * (w * cross + cross @ cross)
    matrix[:3, 3] = pose[:3]
    return matrix


def headings(rotations: np.ndarray, turn: np.ndarray | None = None) -> np.ndarray:
    """The yaw of each quaternion (M, 4), after the rotation matrix `turn` if one is given."""
    w, x, y, z = rotations.T
    forward = np.stack([w * w + x * x - y * y - z * z, 2 * (x * y + w * z), 2 * (x * z - w * y)])
    forward = forward if turn is None else turn @ forward
    return np.arctan2(forward[1], forward[0])


def check_boxes(boxes: np.ndarray, source: object) -> np.ndarray:
    """Return one sample's boxes, or raise if the kit would refuse them."""
    if len(boxes) > MOST_BOXES:
        raise ValueError(f"{source}: has {len(boxes)} boxes, but at most {MOST_BOXES} are allowed")
    for field in ("translation", "size", "rotation", "score"):
        if not np.isfinite(boxes[field]).all():
            raise ValueError(f"{source}: a box's {field} is NaN or infinite")
    if (boxes["size"] <= 0).any():
        raise ValueError(f"{source}: a box's size is not above 0")
    return boxes


def write_results(path: Path, results: Iterable[tuple[str, np.ndarray]]) -> None:
    """Write each sample's token and boxes as they come, since a whole split takes a gigabyte."""
    encode = TypeAdapter(Any).dump_json
    with atomic(path) as draft, draft.open("wb") as file:
        file.write(b'{"meta":%b,"results":{' % encode(META))
        for number, (token, boxes) in enumerate(results):
            entries = [
                {
                    "sample_token": token,
                    "translation": translation,
                    "size": size,
                    "rotation": rotation,
                    "velocity": velocity,
                    "detection_name": CLASSES[label],
                    "detection_score": score,
                    "attribute_name": ATTRIBUTES[attribute],
                }
                for translation, size, rotation, velocity, score, label, attribute, _ in zip(
                    *(boxes[field].tolist() for field in BOX.names or ()), strict=True
                )
            ]
            file.write(b"%b\n%b:%b" % (b"," * (number > 0), encode(token), encode(entries)))
        file.write(b"}}\n")


def read_results(path: Path) -> dict[str, np.ndarray]:
    """Each sample's boxes, by its token and in the file's order."""
    with naming(path):
        content = json.loads(path.read_text("utf-8-sig"), object_hook=_pack)
    if not isinstance(content, dict) or not isinstance(content.get("results"), dict):
        raise ValueError(f'{path}: has no "results" that map sample tokens to lists of boxes')
    results = content["results"]
    for token, packed in results.items():
        if not isinstance(packed, list) or not all(isinstance(box, bytes) for box in packed):
            raise ValueError(f'{path}, sample {token}: expected a list of boxes, each with a "detection_name"')
        results[token] = check_boxes(np.frombuffer(b"".join(packed), BOX), f"{path}, sample {token}")
    return results


def _pack(entry: dict[str, Any]) -> Any:
    """A box becomes the bytes of a `BOX` as soon as it is parsed: millions of dictionaries would take gigabytes."""
    if "detection_name" not in entry:
        return entry
    try:
        (x, y, z), (width, length, height), (vx, vy) = entry["translation"], entry["size"], entry["velocity"]
        label, attribute = _LABELS[entry["detection_name"].lower()], _ATTRIBUTE_NUMBERS[entry["attribute_name"].lower()]
        score, empty = float(entry["detection_score"]), entry.get("num_pts") == 0
        return _PACK_BOX(x, y, z, width, length, height, *entry["rotation"], vx, vy, score, label, attribute, empty)
    except KeyError as error:
        raise ValueError(f"{error} is a missing field or an unknown name, in the box {entry!r:.500}") from None
    except (ValueError, TypeError, AttributeError, OverflowError, struct.error):
        wanted = "3 numbers of translation, 3 of size, 4 of rotation, 2 of velocity, a score and two names"
        raise ValueError(f"a box needs {wanted}, but one is {entry!r:.500}") from None
