"""Frames of the Waymo Open Dataset's v2 Parquet files, `<split>/<component>/<segment>.parquet`."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lidar_models.files.errors import import_extra, naming

TOP = 1  # the one LiDAR that has labels and a pose for each pixel
RETURNS = ("range_image_return1", "range_image_return2")
_TIMESTAMP, _LASER = "key.frame_timestamp_micros", "key.laser_name"
_CLASS_NAMES = {
    "lidar": "LiDARComponent",
    "lidar_calibration": "LiDARCalibrationComponent",
    "lidar_pose": "LiDARPoseComponent",
    "lidar_segmentation": "LiDARSegmentationLabelComponent",
    "vehicle_pose": "VehiclePoseComponent",
}

Row = dict[str, np.ndarray]  # each field's flat values, which are none for a null


class Calibration(NamedTuple):
    extrinsic: np.ndarray  # (4, 4) from the sensor to the vehicle
    beams: np.ndarray  # their inclinations, ascending; none if they are spread evenly between the next two
    lowest: np.ndarray
    highest: np.ndarray


class TopReturn(NamedTuple):
    """Where one return of the top LiDAR lies among a frame's points."""

    rows: slice
    pixels: np.ndarray  # (H, W) which of them gave a point


class Points(NamedTuple):
    """The first returns of every LiDAR, then their second returns, in the vehicle's frame."""

    xyz: np.ndarray
    intensity: np.ndarray  # as stored, unbounded
    top: list[TopReturn]


def top_returns(masks: list[list[np.ndarray]]) -> list[TopReturn]:
    """Locate the top LiDAR's two returns, from the masks of the pixels that gave a point, by return and LiDAR."""
    starts = (0, sum(int(mask.sum()) for mask in masks[0]))
    return [TopReturn(slice(at, at + int(top.sum())), top) for at, (top, *_) in zip(starts, masks, strict=True)]


def component_file(lidar_file: Path, component: str) -> Path:
    return lidar_file.parent.parent / component / lidar_file.name


class Component:
    """One component's file. Only its keys are read at first."""

    def __init__(self, path: Path) -> None:
        parquet = import_extra("pyarrow.parquet", "waymo")
        self.path, self.prefix = path, f"[{_CLASS_NAMES[path.parent.name]}]."
        if not path.is_file():
            raise FileNotFoundError(f"{path} is missing; download the component {path.parent.name} too")
        with naming(path, OSError):
            self.file = parquet.ParquetFile(path, pre_buffer=False, buffer_size=2**20)
            names, metadata = self.file.schema_arrow.names, self.file.metadata
            keys = self.file.read([key for key in (_TIMESTAMP, _LASER) if key in names], use_threads=False).to_pydict()
        self.fields = [name for name in names if name.startswith(self.prefix)]
        self.timestamps, self.lasers = (
            np.array(keys.get(key, [0] * metadata.num_rows)) for key in (_TIMESTAMP, _LASER)
        )
        self.group_starts = np.cumsum([0] + [metadata.row_group(g).num_rows for g in range(metadata.num_row_groups)])
        self._paused: dict[int, tuple[int, Iterator[Any]]] = {}

    def rows(self, timestamp: int = 0) -> dict[int, Row]:
        """A frame's rows by LiDAR. A key that the component lacks counts as 0."""
        places = np.flatnonzero(self.timestamps == timestamp).tolist()
        if not places:
            raise ValueError(f"{self.path}: has no row" + (f" for the frame at {timestamp}" if timestamp else "s"))
        with naming(self.path, OSError):
            return {int(self.lasers[place]): self._row(place) for place in places}

    def _row(self, place: int) -> Row:
        """A row group can only be decoded from its start, so this stops at the row and can go on from there later."""
        group = int(np.searchsorted(self.group_starts, place, side="right")) - 1
        at, batches = self._paused.pop(group, (place + 1, iter(())))  # popped, so no two threads share it
        if at > place:
            at = int(self.group_starts[group])
            batches = self.file.iter_batches(1, row_groups=[group], columns=self.fields, use_threads=False)
        batch = next(islice(batches, place - at, None))
        self._paused = {group: (place + 1, batches)}
        return {name.removeprefix(self.prefix): _flat(batch.column(name)) for name in self.fields}


def _flat(column: Any) -> np.ndarray:
    return (column.flatten() if column.type.num_fields else column.drop_null()).to_numpy(zero_copy_only=False)


class ParquetFrames:
    """Reads frames by their segment's `lidar` file and their timestamp.

    It remembers the last few, which a frame's labels and the next frames' history ask for again. Do not change them.
    """

    def __init__(self) -> None:
        self._open = lru_cache(maxsize=len(_CLASS_NAMES))(Component)
        self.points = lru_cache(maxsize=6)(self._points)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return ParquetFrames, ()

    def component(self, lidar_file: Path, name: str) -> Component:
        return self._open(component_file(lidar_file, name))

    def labelled(self, lidar_file: Path) -> list[int]:
        """The timestamps of a segment's labelled frames, in order."""
        return np.unique(self.component(lidar_file, "lidar_segmentation").timestamps).tolist()

    def pose(self, lidar_file: Path, timestamp: int) -> np.ndarray:
        """(4, 4) from the vehicle to the world."""
        poses = self.component(lidar_file, "vehicle_pose")
        rows = poses.rows(timestamp)
        with naming(poses.path):
            return rows[0]["world_from_vehicle.transform"].reshape(4, 4).astype(np.float64)

    def top_images(self, lidar_file: Path, name: str, timestamp: int, returns: int = 2) -> list[np.ndarray]:
        component = self.component(lidar_file, name)
        rows = component.rows(timestamp)
        with naming(component.path):
            return [_image(rows[TOP], field) for field in RETURNS[:returns]]

    def _points(self, lidar_file: Path, timestamp: int) -> Points:
        calibrations = _calibrations(self.component(lidar_file, "lidar_calibration"))
        (pixel_poses,) = self.top_images(lidar_file, "lidar_pose", timestamp, returns=1)
        from_world = np.linalg.inv(self.pose(lidar_file, timestamp))
        lasers = self.component(lidar_file, "lidar").rows(timestamp)
        xyz, intensity, masks = [], [], list[list[np.ndarray]]([[], []])
        with naming(lidar_file):
            if TOP not in lasers or not lasers.keys() <= calibrations.keys():
                raise ValueError(f"the frame at {timestamp} lacks the top LiDAR, or has one without a calibration")
            for field, return_masks in zip(RETURNS, masks, strict=True):
                for laser in sorted(lasers):
                    image = _image(lasers[laser], field)
                    pixels = image[..., 0] > 0
                    points = _unproject(image[..., 0], pixels, calibrations[laser])
                    if laser == TOP:
                        points = _transform(from_world, _to_world(points, pixel_poses[pixels]))
                    xyz.append(points.T.astype(np.float32, order="C"))
                    intensity.append(image[..., 1][pixels])
                    return_masks.append(pixels)
        return Points(np.concatenate(xyz), np.concatenate(intensity), top_returns(masks))


def _calibrations(component: Component) -> dict[int, Calibration]:
    rows = component.rows()
    with naming(component.path):
        return {
            laser: Calibration(
                row["extrinsic.transform"].reshape(4, 4),
                *(row[f"beam_inclination.{name}"] for name in ("values", "min", "max")),
            )
            for laser, row in rows.items()
        }


def _image(row: Row, field: str) -> np.ndarray:
    return row[f"{field}.values"].reshape(row[f"{field}.shape"])


def _unproject(ranges: np.ndarray, pixels: np.ndarray, calibration: Calibration) -> np.ndarray:
    """Turn a range image into points (3, N) in the vehicle's frame."""
    (height, width), (extrinsic, beams, lowest, highest) = ranges.shape, calibration
    if not len(beams):
        beams = lowest + (np.arange(height) + 0.5) * (highest - lowest) / height
    pitch = beams.reshape(height)[::-1]  # row 0 is the top beam
    azimuth = np.pi * (1 - (2 * np.arange(width) + 1) / width) - np.arctan2(extrinsic[1, 0], extrinsic[0, 0])
    (row, column), distance = np.nonzero(pixels), ranges[pixels]
    level = distance * np.cos(pitch)[row]
    points = level * np.cos(azimuth)[column], level * np.sin(azimuth)[column], distance * np.sin(pitch)[row]
    return _transform(extrinsic, np.stack(points))


def _to_world(points: np.ndarray, poses: np.ndarray) -> np.ndarray:
    """Move each of (3, N) by the vehicle's pose when it was measured: (N, 6) roll, pitch, yaw, x, y, z."""
    angles = np.ascontiguousarray(poses[:, :3].T)
    for (a, b), cos, sin in zip([(1, 2), (2, 0), (0, 1)], np.cos(angles), np.sin(angles), strict=True):
        points[a], points[b] = cos * points[a] - sin * points[b], sin * points[a] + cos * points[b]
    return points + poses[:, 3:].T


def _transform(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    return matrix[:3, :3] @ points + matrix[:3, 3:]
