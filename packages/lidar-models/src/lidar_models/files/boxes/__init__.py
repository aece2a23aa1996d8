"""Box files: writing detections, and reading labels into our convention."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field, field_validator

from lidar_models.files.boxes.json_forms import parse_box_json
from lidar_models.files.boxes.stored import CENTROIDS, LINES, OURS, RESULTS, SUSTECH, StoredBoxes
from lidar_models.files.boxes.text import KITTI, column_roles, parse_box_lines
from lidar_models.files.calibration import read_camera
from lidar_models.files.clouds.fields import metres_per
from lidar_models.files.errors import naming
from lidar_models.files.kitti_objects import read_objects
from lidar_models.files.utf8 import read_utf8
from lidar_models.structures.boxes import Boxes
from lidar_models.support.settings import Settings

Angles = Literal["degrees", "radians"]
ROUNDING = 0.01  # by which a written angle may pass its range
LONGEST_BOX = 500  # metres; a longer one is in another unit


class BoxFormat(Settings):
    """What box files do not say themselves."""

    box_columns: tuple[str, ...] = ()  # of lines of text
    box_angles: Angles | None = None
    labelcloud_angles: Angles | None = None  # as they were found to be in training
    box_unit: str | None = None
    max_box_tilt: float = Field(default=10, ge=0, le=90)  # in degrees; boxes that lean no more are set upright

    @property
    def metres(self) -> float:
        """The length of the boxes' unit."""
        return metres_per(self.box_unit)

    @field_validator("box_columns")
    @classmethod
    def _check_columns(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        column_roles(names)
        return names

    @field_validator("box_unit", "unit", check_fields=False)
    @classmethod
    def _check_unit(cls, unit: str | None) -> str | None:
        metres_per(unit)
        return unit


_OURS = BoxFormat()


def encode_detections(found: Boxes, classes: Sequence[str]) -> bytes:
    """Write detections as a JSON list, with one object on each line."""
    columns = {"score": found.scores, "center": found.boxes[:, :3], "size": found.boxes[:, 3:6]}
    columns |= {"yaw": found.boxes[:, 6], "sigma": found.sigmas, "velocity": found.velocities}
    values = {name: column.astype(float).round(6).tolist() for name, column in columns.items() if column is not None}
    rows = zip([classes[label] for label in found.box_labels], *values.values(), strict=True)
    lines = (json.dumps(dict(zip(["class", *values], row, strict=True))) for row in rows)
    return ("[\n" + ",\n".join(lines) + "\n]\n").encode()


def encode_box_lines(found: Boxes, classes: Sequence[str]) -> str:
    """Write detections as OpenPCDet's lines: `x y z length width height yaw class score`."""
    rows = zip(found.boxes.tolist(), found.box_labels.tolist(), found.required_scores.tolist(), strict=True)
    names = ["_".join(name.split()) for name in classes]
    return "".join(f"{' '.join(f'{x:.4f}' for x in box)} {names[label]} {score:.6f}\n" for box, label, score in rows)


def read_boxes(path: Path, settings: BoxFormat | None = None) -> tuple[np.ndarray, list[str]]:
    """Read a box file of any form.

    Args:
        path: lines of text, or the JSON of `predict`, SUSTechPOINTS or labelCloud.
        settings: the file's convention, where it is not ours.

    Returns:
        Boxes (M, 7), and the name of each one's class.

    Example:
        >>> _ = Path("a.txt").write_text("8 2 -1 4 2 1.5 90 car")
        >>> boxes, names = read_boxes(Path("a.txt"), BoxFormat(box_angles="degrees"))
        >>> boxes.round(2).tolist(), names
        ([[8.0, 2.0, -1.0, 4.0, 2.0, 1.5, 1.57]], ['car'])
    """
    settings = settings or _OURS
    stored = read_stored_boxes(path, settings)
    if stored.form == CENTROIDS and settings.labelcloud_angles is None:
        settings = settings.model_copy(update={"labelcloud_angles": labelcloud_angles({path: stored}, settings)})
    return converted(path, stored, settings), stored.names


def read_stored_boxes(path: Path, settings: BoxFormat) -> StoredBoxes:
    """Read a box file of any form, in its own units."""
    if path.suffix.lower() == ".json":
        with naming(path, OverflowError, RecursionError):
            return parse_box_json(path.read_bytes())
    if settings.box_columns and column_roles(settings.box_columns) == KITTI:
        return _read_kitti(path)
    text = read_utf8(path)
    with naming(path):
        return parse_box_lines(text, settings.box_columns)


def labelcloud_angles(files: Mapping[Path, StoredBoxes], settings: BoxFormat) -> Angles | None:
    """The unit of labelCloud's centroid files. It writes degrees from 0 to 360, or radians from -π to π."""
    by_file = {path: stored.rotations.ravel() for path, stored in files.items() if stored.form == CENTROIDS}
    angles, known = np.concatenate([[], *by_file.values()]), settings.labelcloud_angles
    if settings.box_angles or not angles.any():
        return known
    widest = max(by_file, key=lambda path: np.abs(by_file[path]).max())
    largest = np.abs(angles).max()
    are_round = np.isclose(angles * 10, np.round(angles * 10))  # as turning by steps of half a degree leaves them
    found: Angles | None = None
    if largest > 2 * np.pi + ROUNDING:
        is_mixed = -np.pi - ROUNDING < angles.min() and (angles[~are_round] < 0).any()
        if is_mixed:
            other = min(by_file, key=lambda path: by_file[path].min())
            raise ValueError(
                f"{widest} has its angles in degrees, but {other} seems to have radians; export all from labelCloud "
                "in one form, or set data.box_angles=degrees"
            )
        found = "degrees"
    elif largest < np.pi + ROUNDING and (angles.min() < 0 or not are_round.all()):
        found = "radians"
    if len({found, known} - {None}) != 1:
        doubt = f"seem to be {found}, where those of training were {known}" if found else "could be degrees or radians"
        raise ValueError(
            f"{widest}: labelCloud's angles, up to {largest:g} here, {doubt}; set data.box_angles to degrees "
            "(for its centroid_abs) or to radians (centroid_rel)"
        )
    return found or known


def converted(path: Path, stored: StoredBoxes, settings: BoxFormat) -> np.ndarray:
    """Convert a file's boxes to upright ones (M, 7), in metres and radians."""
    rotations, places = stored.rotations, stored.places
    if stored.form != RESULTS:
        places = places * settings.metres
    if (longest := places[:, 3:].max(initial=0)) > LONGEST_BOX:
        raise ValueError(f"{path}: a box is {longest:g} m long; if its unit is another, set data.box_unit, say to mm")
    if stored.form in (LINES, OURS, CENTROIDS) and rotations.shape[1] == 3:
        unit = settings.box_angles or (settings.labelcloud_angles if stored.form == CENTROIDS else None)
        if unit is None and (largest := np.abs(rotations).max(initial=0)) > 2 * np.pi + ROUNDING:
            raise ValueError(
                f"{path}: an angle of {largest:g} is more than a full turn in radians; if the angles are in degrees, "
                "set data.box_angles=degrees, and otherwise data.box_angles=radians"
            )
        if unit == "degrees":
            rotations = np.radians(180 - (180 - rotations) % 360)
    if rotations.shape[1] == 3 and not rotations[:, :2].any():
        return np.column_stack([places, rotations[:, 2]])
    with naming(path):
        return _upright(places, rotations, "XYZ" if stored.form == SUSTECH else "xyz", settings.max_box_tilt)


def _upright(places: np.ndarray, rotations: np.ndarray, order: str, max_tilt: float) -> np.ndarray:
    """Remove roll and pitch. A box's height is its most vertical side, and its yaw the heading of the next one."""
    from scipy.spatial.transform import Rotation  # which is slow to import

    if rotations.shape[1] == 4 and not np.allclose(np.linalg.norm(rotations, axis=1), 1, atol=0.02):
        raise ValueError("a box's quaternion is not of length 1; check data.box_columns")
    turns = Rotation.from_quat(rotations) if rotations.shape[1] == 4 else Rotation.from_euler(order, rotations)
    axes = turns.as_matrix()
    rises = np.abs(axes[:, 2])
    if not (tilt := np.degrees(np.arccos(min(rises.max(1).min(), 1)))) <= max_tilt + ROUNDING:
        raise ValueError(
            f"a box is tilted by {tilt:.1f} degrees, and detectors take upright ones; to set boxes upright about "
            f"their centres, raise data.max_box_tilt from {max_tilt:g}"
        )
    sides = np.array([(1, 2, 0), (0, 2, 1), (0, 1, 2)])[rises.argmax(1)]
    x, y, _ = axes[np.arange(len(axes)), :, sides[:, 0]].T
    return np.column_stack([places[:, :3], np.take_along_axis(places[:, 3:], sides, 1), np.arctan2(y, x)])


def _read_kitti(path: Path) -> StoredBoxes:
    """Read KITTI's lines into the LiDAR's frame, by the file of the same name in `calib` beside their folder."""
    objects = read_objects([path])
    objects = objects[objects.types != "dontcare"]
    camera = read_camera(path.absolute().parent.parent / "calib" / path.name)
    with naming(path):
        rows = np.insert(camera.lidar_boxes(objects.boxes), [6, 6], 0, axis=1)
        return StoredBoxes.of("KITTI's lines", objects.types.tolist(), rows)
