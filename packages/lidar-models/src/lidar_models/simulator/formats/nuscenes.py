"""nuScenes' layout: key frames and sweeps of LIDAR_TOP, linked JSON tables, boxes and lidarseg labels."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator
from hashlib import sha256
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from lidar_models.datasets.nuscenes.splits import SCENE_NAMES
from lidar_models.files.nuscenes_results import ATTRIBUTES
from lidar_models.simulator.kinds import KIND_TABLE, KINDS
from lidar_models.simulator.sensors import Sensor
from lidar_models.simulator.sequence import Frame
from lidar_models.simulator.street import rotation

from .nuscenes_names import CATEGORIES, VISIBILITY_LEVELS
from .scenes import Scenes, save

MOST_SCENES = (len(SCENE_NAMES["v1.0-trainval"]["train"]), len(SCENE_NAMES["v1.0-trainval"]["val"]))
KEY_FRAME_RATE = 2
SENSOR_AHEAD = 0.94  # of the ego frame's origin
FIRST_TIMESTAMP = 1_600_000_000_000_000

_LIDARSEG_INDEXES = np.array([CATEGORIES.index(kind.nuscenes) for kind in KIND_TABLE.values()], np.uint8)

Row = dict[str, Any]


def scans_per_key_frame(sensor: Sensor) -> int:
    return max(1, round(sensor.rate / KEY_FRAME_RATE))


def write(out: Path, scenes: Scenes, sensor: Sensor) -> None:
    """The version is the smallest whose official splits have enough scene names."""
    version = next(
        version
        for version, names in SCENE_NAMES.items()
        if all(len(drives) <= len(names[split]) for split, drives in scenes.items())
    )
    tree = _Tree(out, version, sensor)
    for split, drives in scenes.items():
        for name, drive in zip(SCENE_NAMES[version][split], drives, strict=False):
            tree.add_scene(name, drive)
    tree.finish()


class _Tree:
    """Writes the scans as they come, and the tables at the end."""

    def __init__(self, out: Path, version: str, sensor: Sensor) -> None:
        self.out, self.version, self.sensor = out, version, sensor
        self.tables: dict[str, list[Row]] = defaultdict(list, instance=[], sample_annotation=[])
        self.clock = FIRST_TIMESTAMP
        for index, name in enumerate(CATEGORIES):
            self.add("category", name, name=name, description="", index=index)
        for name in filter(None, ATTRIBUTES):
            self.add("attribute", name, name=name, description="")
        for token, level in VISIBILITY_LEVELS.items():
            self.add("visibility", level, token=token, level=level, description="")
        self.calibration = self.add(
            "calibrated_sensor",
            "LIDAR_TOP",
            sensor_token=self.add("sensor", "LIDAR_TOP", channel="LIDAR_TOP", modality="lidar")["token"],
            translation=[SENSOR_AHEAD, 0.0, sensor.height],
            rotation=_quaternion(rotation(2, -math.pi / 2)),  # x right, y forward
            camera_intrinsic=[],
        )

    def add(self, table: str, key: object, /, **fields: Any) -> Row:
        self.tables[table].append({"token": _token(table, key), **fields})
        return self.tables[table][-1]

    def add_scene(self, name: str, drive: Iterator[Frame]) -> None:
        stride, start = scans_per_key_frame(self.sensor), self.clock
        samples, scans, tracks = [], [], defaultdict(list)
        for index, frame in enumerate(drive):
            self.clock = start + round(frame.time * 1e6)
            sample = (name, math.ceil(index / stride))  # a sweep belongs to the key frame that follows it
            is_key_frame = index % stride == 0
            scans.append(self.add_scan(name, frame, _token("sample", sample), is_key_frame))
            if is_key_frame:
                samples.append(self.add("sample", sample, timestamp=self.clock, scene_token=_token("scene", name)))
                for box, (instance, kind) in enumerate(zip(frame.box_instances, frame.box_kinds, strict=True)):
                    track = (name, int(instance), KIND_TABLE[KINDS[kind]].nuscenes)
                    tracks[track].append(self.add_annotation(frame, box, samples[-1]["token"], track))
        self.clock += 100_000_000

        for rows in (samples, scans, *tracks.values()):
            _link(rows)
        for track, rows in tracks.items():
            ends = {"first_annotation_token": rows[0]["token"], "last_annotation_token": rows[-1]["token"]}
            self.add("instance", track, category_token=_token("category", track[2]), nbr_annotations=len(rows), **ends)
        # The kit accepts only its four locations.
        log = self.add("log", name, logfile=name, vehicle="simulated", date_captured="", location="boston-seaport")
        self.add(
            "scene",
            name,
            name=name,
            description="Simulated",
            log_token=log["token"],
            nbr_samples=len(samples),
            first_sample_token=samples[0]["token"],
            last_sample_token=samples[-1]["token"],
        )

    def add_scan(self, scene: str, frame: Frame, sample_token: str, is_key_frame: bool) -> Row:
        x, y, z, intensity = frame.points.T
        # Firing by firing, clockwise from the vehicle's left.
        columns = np.rint(np.arctan2(y, x) * self.sensor.columns / math.tau)
        order = np.lexsort((frame.rings, (self.sensor.columns // 4 - columns) % self.sensor.columns))
        filename = f"{'samples' if is_key_frame else 'sweeps'}/LIDAR_TOP/{scene}__LIDAR_TOP__{self.clock}.pcd.bin"
        rows = np.stack([-y, x, z, np.rint(255 * intensity), frame.rings], axis=1)[order]
        save(self.out / filename, rows.astype("<f4").tobytes())

        ego = frame.pose @ (-SENSOR_AHEAD, 0, -self.sensor.height, 1)
        pose = {"translation": ego[:3].tolist(), "rotation": _quaternion(frame.pose[:3, :3])}
        scan = self.add(
            "sample_data",
            self.clock,
            sample_token=sample_token,
            ego_pose_token=self.add("ego_pose", self.clock, timestamp=self.clock, **pose)["token"],
            calibrated_sensor_token=self.calibration["token"],
            timestamp=self.clock,
            fileformat="pcd",
            is_key_frame=is_key_frame,
            height=0,
            width=0,
            filename=filename,
        )
        if is_key_frame:
            labels = f"lidarseg/{self.version}/{scan['token']}_lidarseg.bin"
            save(self.out / labels, _LIDARSEG_INDEXES[frame.kinds[order]].tobytes())
            self.add("lidarseg", self.clock, token=scan["token"], sample_data_token=scan["token"], filename=labels)
        return scan

    def add_annotation(self, frame: Frame, box: int, sample_token: str, track: tuple[str, int, str]) -> Row:
        x, y, z, length, width, height, yaw = frame.boxes[box].tolist()
        near = frame.points[np.abs(frame.points[:, 0] - x) < length + width, :3]
        inside = np.abs((near - np.array([x, y, z])) @ rotation(2, yaw)) <= (length / 2, width / 2, height / 2)
        attribute = _attribute(KINDS[frame.box_kinds[box]], bool(frame.box_velocities[box].any()))
        return self.add(
            "sample_annotation",
            (sample_token, track),
            sample_token=sample_token,
            instance_token=_token("instance", track),
            visibility_token=str(1 + np.searchsorted([0.4, 0.6, 0.8], frame.box_visibilities[box])),
            attribute_tokens=[_token("attribute", attribute)] if attribute else [],
            translation=(frame.pose @ (x, y, z, 1))[:3].tolist(),
            size=[width, length, height],
            rotation=_quaternion(frame.pose[:3, :3] @ rotation(2, yaw)),
            num_lidar_pts=int(inside.all(1).sum()),  # as in nuScenes, any point in the box counts
            num_radar_pts=0,
        )

    def finish(self) -> None:
        """The kit insists on a map; this one is blank."""
        logs = [log["token"] for log in self.tables["log"]]
        self.add("map", "blank", category="semantic_prior", filename="maps/blank.png", log_tokens=logs)
        save(self.out / "maps/blank.png", Image.new("L", (16, 16)))
        for name, rows in self.tables.items():
            save(self.out / self.version / f"{name}.json", json.dumps(rows))


def _token(table: str, key: object) -> str:
    return sha256(f"{table} {key}".encode()).hexdigest()[:32]


def _link(rows: list[Row]) -> None:
    rows[0]["prev"] = rows[-1]["next"] = ""
    for earlier, later in pairwise(rows):
        earlier["next"], later["prev"] = later["token"], earlier["token"]


def _attribute(kind: str, moving: bool) -> str | None:
    if kind in ("barrier", "cone"):
        return None
    if kind in ("bicycle", "motorcycle"):
        return "cycle.without_rider"
    if kind in ("bicyclist", "motorcyclist"):
        return "cycle.with_rider"
    if kind == "person":
        return "pedestrian.moving" if moving else "pedestrian.standing"
    return "vehicle.moving" if moving else "vehicle.parked"


def _quaternion(matrix: np.ndarray) -> list[float]:
    """(w, x, y, z)."""
    from scipy.spatial.transform import Rotation

    return np.roll(Rotation.from_matrix(matrix).as_quat(canonical=True), 1).tolist()
