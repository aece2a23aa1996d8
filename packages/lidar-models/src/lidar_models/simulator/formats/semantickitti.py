"""SemanticKITTI's layout: sequences of scans with point labels and poses."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from lidar_models.datasets.semantickitti import CLASSES, SPLITS
from lidar_models.simulator.kinds import KIND_TABLE
from lidar_models.simulator.sensors import Sensor
from lidar_models.simulator.sequence import Frame

from .kitti_rig import LIDAR_TO_RECTIFIED, calibration_text, matrix_line
from .scenes import Scenes, save

# Between scenes that share a sequence, so that no method takes their scans for neighbours.
GAP_METRES, GAP_SECONDS = 2500.0, 100.0

_RAW_IDS = np.array([(kind.raw_id, kind.moving_raw_id) for kind in KIND_TABLE.values()])
_LAST_THING = CLASSES.index("motorcyclist")  # only vehicles and people have instances


def write(out: Path, scenes: Scenes, sensor: Sensor) -> None:
    for split, drives in scenes.items():
        numbers = SPLITS[split]
        for slot, number in enumerate(numbers[: len(drives)]):
            _write_sequence(out / "sequences" / f"{number:02d}", drives[slot :: len(numbers)])


def _write_sequence(folder: Path, drives: list[Iterator[Frame]]) -> None:
    poses: list[np.ndarray] = []
    times: list[float] = []
    last_instance = 0
    for drive in drives:
        start, start_time, instance_offset = np.eye(4), times[-1] + GAP_SECONDS if times else 0.0, last_instance
        if poses:
            start[0, 3] = max(pose[0, 3] for pose in poses) + GAP_METRES
        for frame in drive:
            if frame.time == 0:
                world_to_sequence = start @ np.linalg.inv(frame.pose)
            save(folder / "velodyne" / f"{len(poses):06d}.bin", frame.points.astype("<f4").tobytes())
            save(folder / "labels" / f"{len(poses):06d}.label", _raw_labels(frame, instance_offset).tobytes())
            poses.append(world_to_sequence @ frame.pose)
            times.append(start_time + frame.time)
            last_instance = max(last_instance, instance_offset + frame.box_instances.max(initial=0))

    camera_poses = LIDAR_TO_RECTIFIED @ np.array(poses) @ np.linalg.inv(LIDAR_TO_RECTIFIED)
    save(folder / "calib.txt", calibration_text(Tr=LIDAR_TO_RECTIFIED))
    save(folder / "poses.txt", "".join(map(matrix_line, camera_poses)))
    save(folder / "times.txt", "".join(f"{time:.9e}\n" for time in times))


def _raw_labels(frame: Frame, instance_offset: int) -> np.ndarray:
    """The raw class id in the low 16 bits, and the instance, which wraps around after 65,535, in the high 16."""
    moving = np.isin(frame.instances, frame.box_instances[frame.box_velocities.any(axis=1)])
    is_thing = (frame.labels >= 0) & (frame.labels <= _LAST_THING)
    instances = np.where(is_thing, (frame.instances + instance_offset - 1) % 0xFFFF + 1, 0)
    return (_RAW_IDS[frame.kinds, moving.astype(np.int64)] | instances << 16).astype("<u4")
