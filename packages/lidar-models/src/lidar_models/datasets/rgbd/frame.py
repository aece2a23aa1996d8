"""Reads one frame's files as an image, an upright cloud and the projection between them."""

import json
import re
from pathlib import Path

import numpy as np
from PIL import Image

from lidar_models.datasets.rgbd.filenames import RGBDFiles
from lidar_models.datasets.sunrgbd import read_points
from lidar_models.files.errors import naming
from lidar_models.structures.images import RGBD

TO_CAMERA = np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]])  # from right, forward, up to right, down, forward
PLAUSIBLE_MEDIAN = (200, 15_000)  # of a frame's depths, in millimetres
SUNRGBD_FARTHEST = 8.0
_FROM_ONE = np.outer((1, 1, 0), (0, 0, 1))  # SUN RGB-D counts pixels from 1


def read_pair(frame: RGBDFiles) -> RGBD:
    with naming(frame.color, OSError), Image.open(frame.color) as opened:
        image = np.array(opened.convert("RGB"))
    if frame.is_extracted:
        with naming(frame.color_intrinsics):
            tilt, camera = _numbers(frame.color_intrinsics).reshape(2, 3, 3).transpose(0, 2, 1)
        cloud, camera = read_points(frame.depth), camera - _FROM_ONE
        xyz = cloud.xyz[cloud.returns()]
    elif frame.extrinsics:
        with naming(frame.extrinsics):
            tilt = TO_CAMERA.T @ _numbers(frame.extrinsics).reshape(3, 4)[:, :3] @ TO_CAMERA
        stored, camera = _read_depth(frame.depth), _read_intrinsics(frame.color_intrinsics) - _FROM_ONE
        xyz = _points(np.minimum((stored >> 3 | stored << 13) / 1000, SUNRGBD_FARTHEST), camera) @ tilt.T
    else:
        depth, tilt = _read_millimetres(frame.depth), np.eye(3)
        camera, depth_camera = _cameras(frame, np.array([image.shape[1::-1], depth.shape[::-1]]))
        xyz = _points(depth / 1000, depth_camera)
    return RGBD(xyz.astype(np.float32), image, np.pad(camera @ TO_CAMERA @ tilt.T, ((0, 0), (0, 1))))


def _points(depth: np.ndarray, camera: np.ndarray) -> np.ndarray:
    """Back-project a depth image: (N, 3) right, forward and up, of the pixels with a reading."""
    import torch

    from mmae3d import camera_projection, depth_to_points

    points, valid = depth_to_points(torch.from_numpy(depth)[None], camera_projection(torch.tensor(camera)[None]))
    return points.numpy()[valid.numpy()]


def _read_depth(path: Path) -> np.ndarray:
    with naming(path, OSError), Image.open(path) as opened:
        if not opened.mode.startswith("I"):
            raise ValueError(f"depth must be one 16-bit channel of millimetres, but the image's mode is {opened.mode}")
        return np.asarray(opened).clip(0, 65535).astype(np.uint16)


def _read_millimetres(path: Path) -> np.ndarray:
    depth, (least, most) = _read_depth(path), PLAUSIBLE_MEDIAN
    depth[depth == 65535] = 0
    if depth.any() and not least <= (median := np.median(depth[depth > 0])) <= most:
        raise ValueError(f"{path}: its median depth of {median:g} is implausible in millimetres; convert it to those")
    return depth


def _cameras(frame: RGBDFiles, sizes: np.ndarray) -> list[np.ndarray]:
    """The intrinsics of the colour and the depth image, whose widths and heights are `sizes` (2, 2).

    A file that serves both belongs to the image whose middle is nearer its principal point, and is scaled to the other.
    """
    cameras, shared = [], frame.color_intrinsics == frame.depth_intrinsics
    for index, path in enumerate((frame.color_intrinsics, frame.depth_intrinsics)):
        camera = _read_intrinsics(path)
        offsets = np.abs(camera[:2, 2] / sizes - 0.5).max(1)
        owner = offsets.argmin() if shared else index
        (x, y), (width, height) = sizes[index] / sizes[owner], sizes[owner]
        if not offsets[owner] < 0.2:
            raise ValueError(f"{path}: its principal point is far from the middle of a {width} × {height} image")
        if abs(x / y - 1) > 0.02:
            raise ValueError(
                f"{frame.color} and its depth differ in shape; give `intrinsics_color.txt` and `intrinsics_depth.txt`"
            )
        cameras.append(np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]]) @ camera)
    return cameras


def _read_intrinsics(path: Path) -> np.ndarray:
    """(3, 3) from a 3 × 3, 3 × 4 or 4 × 4 matrix, from fx, fy, cx and cy, or from Open3D's JSON."""
    with naming(path):
        if path.suffix.lower() == ".json":
            fields = json.loads(path.read_bytes())
            keys = ["fx", "fy", "cx", "cy"] if "fx" in fields else ["intrinsic_matrix"]
            values = np.ravel([fields[key] for key in keys])
        else:
            values = _numbers(path)
        if len(values) == 4:
            values = np.array([values[0], 0, values[2], 0, values[1], values[3], 0, 0, 1])
        if len(values) not in (9, 12, 16):
            raise ValueError(f"expected a 3 × 3 camera matrix or fx fy cx cy, but found {len(values)} numbers")
        camera = values.astype(np.float64).reshape(-1, 3 if len(values) == 9 else 4)[:3, :3]
        camera = camera.T if camera[2, :2].any() else camera
        if not (np.isfinite(camera).all() and (camera.diagonal() > 0).all() and (camera[2] == (0, 0, 1)).all()):
            raise ValueError("a camera matrix is finite, has positive focal lengths, and ends in the row 0 0 1")
        return camera


def _numbers(path: Path) -> np.ndarray:
    """The numbers in a text file, with any separators. Comments after # and names are skipped."""
    text = re.sub(r"#.*", "", path.read_text("utf-8-sig"))
    return np.array(re.findall(r"(?<![\w.])[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?![\w.])", text), np.float64)
