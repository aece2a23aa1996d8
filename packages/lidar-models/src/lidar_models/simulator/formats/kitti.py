"""KITTI's object layout: scans, calibration, images, and boxes for the objects in the camera's view."""

from collections.abc import Iterator
from itertools import chain, count
from pathlib import Path

import numpy as np
from PIL import Image

from lidar_models.simulator.kinds import KIND_TABLE, KINDS
from lidar_models.simulator.sensors import Sensor
from lidar_models.simulator.sequence import Frame
from lidar_models.structures.camera import Camera

from . import kitti_rig as rig
from .scenes import Scenes, save

FEWEST_POINTS = 5  # an object with fewer is written as DontCare
CAMERA = Camera(rig.LIDAR_TO_RECTIFIED, rig.PROJECTIONS["P2"], rig.IMAGE_SIZE)


def write(out: Path, scenes: Scenes, sensor: Sensor) -> None:
    calibration = rig.calibration_text(
        R0_rect=rig.RECTIFY[:3, :3], Tr_velo_to_cam=rig.LIDAR_TO_CAMERA, Tr_imu_to_velo=rig.IMU_TO_LIDAR
    )
    folder, numbers = out / "training", count()
    for split, drives in scenes.items():
        names = []
        for frame in chain.from_iterable(drives):
            names.append(name := f"{next(numbers):06d}")
            save(folder / "velodyne" / f"{name}.bin", frame.points.astype("<f4").tobytes())
            save(folder / "calib" / f"{name}.txt", calibration)
            save(folder / "image_2" / f"{name}.png", _image(frame), compress_level=1)
            lines = sorted(_label_lines(frame), key=lambda line: line.startswith("DontCare"))
            save(folder / "label_2" / f"{name}.txt", "".join(lines))
        save(out / "ImageSets" / f"{split}.txt", "".join(f"{name}\n" for name in names))


def _label_lines(frame: Frame) -> Iterator[str]:
    views = CAMERA.view(frame.boxes)
    for row in np.flatnonzero(views.visible):
        if (name := KIND_TABLE[KINDS[frame.box_kinds[row]]].kitti) is None:
            continue
        image_box = " ".join(f"{edge:.2f}" for edge in views.image_boxes[row])
        if frame.box_point_counts[row] < FEWEST_POINTS:
            yield f"DontCare -1 -1 -10 {image_box} -1 -1 -1 -1000 -1000 -1000 -10\n"
            continue
        visibility = frame.box_visibilities[row]
        occlusion = 0 if visibility > 0.85 else 1 if visibility > 0.5 else 2 if visibility > 0.15 else 3
        box = " ".join(f"{value:.3f}" for value in views.boxes[row])
        yield f"{name} {views.truncations[row]:.2f} {occlusion} {views.alphas[row]:.2f} {image_box} {box}\n"


def _image(frame: Frame) -> Image.Image:
    """The returns as the camera would see them, brighter with intensity. It is no photograph."""
    shown, pixels = CAMERA.project(frame.points[:, :3])
    columns, rows = pixels.astype(np.int64)
    grey = np.zeros(rig.IMAGE_SIZE[::-1], np.uint8)
    grey[rows, columns] = 95 + 160 * frame.points[shown, 3]
    return Image.fromarray(grey).convert("RGB")
