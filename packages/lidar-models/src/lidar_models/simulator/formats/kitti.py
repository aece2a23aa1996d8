"""KITTI's object layout: scans, calibration, pictures, and boxes for the objects in the camera's view."""

import math
from collections.abc import Iterator
from io import BytesIO
from itertools import chain, count
from pathlib import Path

import numpy as np
from PIL import Image

from ..kinds import KIND_TABLE, KINDS
from ..raycast import CUBE_CORNERS
from ..sensors import Sensor
from ..sequence import Frame
from ..street import rotation
from . import kitti_rig as rig
from .scenes import Scenes, save

FEWEST_POINTS = 5  # an object with fewer is written as DontCare
NEAR_PLANE = 0.1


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
            save(folder / "image_2" / f"{name}.png", _picture(frame))
            lines = sorted(_label_lines(frame), key=lambda line: line.startswith("DontCare"))
            save(folder / "label_2" / f"{name}.txt", "".join(lines))
        save(out / "ImageSets" / f"{split}.txt", "".join(f"{name}\n" for name in names))


def _transform(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    return points @ matrix[:3, :3].T + matrix[:3, 3]


def _pixels(rectified: np.ndarray) -> np.ndarray:
    projected = _transform(rig.PROJECTIONS["P2"], rectified)
    return projected[:, :2] / projected[:, 2:]


def _label_lines(frame: Frame) -> Iterator[str]:
    rows = zip(frame.boxes.tolist(), frame.box_kinds, frame.box_point_counts, frame.box_visibilities, strict=True)
    for (x, y, z, length, width, height, yaw), kind, points, visibility in rows:
        if (name := KIND_TABLE[KINDS[kind]].kitti) is None:
            continue
        location = _transform(rig.LIDAR_TO_RECTIFIED, np.array([x, y, z - height / 2]))
        rotation_y = math.remainder(-yaw - math.pi / 2, math.tau)
        corners = (CUBE_CORNERS - (0, 1, 0)) * (length, height, width) / 2 @ rotation(1, rotation_y).T + location
        if (view := _image_box(corners)) is None:
            continue
        image_box, truncation = " ".join(f"{edge:.2f}" for edge in view[0]), view[1]
        if points < FEWEST_POINTS:
            yield f"DontCare -1 -1 -10 {image_box} -1 -1 -1 -1000 -1000 -1000 -10\n"
            continue
        occlusion = 0 if visibility > 0.85 else 1 if visibility > 0.5 else 2 if visibility > 0.15 else 3
        alpha = math.remainder(rotation_y - math.atan2(location[0], location[2]), math.tau)
        box = " ".join(f"{value:.3f}" for value in (height, width, length, *location, rotation_y))
        yield f"{name} {truncation:.2f} {occlusion} {alpha:.2f} {image_box} {box}\n"


def _image_box(corners: np.ndarray) -> tuple[np.ndarray, float] | None:
    """Left, top, right and bottom within the picture, and the share that the picture's edges cut off."""
    front, back = corners[corners[:, 2] > NEAR_PLANE], corners[corners[:, 2] <= NEAR_PLANE]
    if not len(front):
        return None
    # A box that reaches behind the camera is cut where the lines between its corners cross the near plane.
    steps = back[:, None] - front
    crossings = front + steps * (NEAR_PLANE - front[:, 2:]) / steps[..., 2:]
    pixels = _pixels(np.concatenate([front, crossings.reshape(-1, 3)]))
    whole = np.array([pixels.min(0), pixels.max(0)])
    shown = whole.clip(0, np.subtract(rig.IMAGE_SIZE, 1))
    if (shown[1] - shown[0]).min() < 1:
        return None
    return shown.ravel(), 1 - (shown[1] - shown[0]).prod() / (whole[1] - whole[0]).prod()


def _picture(frame: Frame) -> bytes:
    """The returns as the camera would see them, brighter with intensity. It is no photograph."""
    rectified = _transform(rig.LIDAR_TO_RECTIFIED, frame.points[:, :3])
    ahead = rectified[:, 2] > NEAR_PLANE
    pixels = _pixels(rectified[ahead])
    shown = ((pixels >= 0) & (pixels < rig.IMAGE_SIZE)).all(1)
    columns, rows = pixels[shown].astype(np.int64).T
    grey = np.zeros(rig.IMAGE_SIZE[::-1], np.uint8)
    grey[rows, columns] = 95 + 160 * frame.points[ahead, 3][shown]
    png = BytesIO()
    Image.fromarray(grey).convert("RGB").save(png, "PNG", compress_level=1)
    return png.getvalue()
