"""KITTI's calibration and pose files. Each matrix comes back as 4 × 4, filled up from the identity."""

from pathlib import Path

import numpy as np
from PIL import Image

from lidar_models.files.utf8 import read_utf8
from lidar_models.structures.camera import Camera

USUAL_IMAGE_SIZE = (1242, 375)


def read_calibration(path: Path, *names: str) -> dict[str, np.ndarray]:
    """The named matrices, from lines such as `Tr: 1 0 0 …` with 9 or 12 numbers."""
    lines = (line.partition(":") for line in read_utf8(path).splitlines())
    found = {name.strip().lower(): numbers for name, _, numbers in lines}
    if missing := [name for name in names if name.lower() not in found]:
        raise ValueError(f"{path}: has no line for {missing[0]}")
    return {name: _matrix(found[name.lower()], f"{path}, {name}") for name in names}


def read_poses(path: Path) -> np.ndarray:
    """(frames, 4, 4), from a line of 12 numbers for each frame."""
    lines = enumerate(read_utf8(path).splitlines(), 1)
    return np.reshape([_matrix(line, f"{path}, line {number}") for number, line in lines if line.strip()], (-1, 4, 4))


def read_camera(calibration: Path, image: Path | None = None) -> Camera:
    """Read the left colour camera. Only the size of the image is read, and the image may be absent."""
    require_calibration(calibration)
    matrices = read_calibration(calibration, "P2", "R0_rect", "Tr_velo_to_cam")
    if image is not None and image.exists():
        with Image.open(image) as opened:
            size = opened.size
    else:
        size = _likely_image_size(*matrices["P2"][:2, 2].tolist())
    to_rectified = matrices["R0_rect"] @ matrices["Tr_velo_to_cam"]
    if not 0.9 < abs(np.linalg.det(to_rectified)) < 1.1:
        raise ValueError(f"{calibration}: R0_rect and Tr_velo_to_cam must be rotations, and are not")
    return Camera(to_rectified, matrices["P2"], size)


def _likely_image_size(x: float, y: float) -> tuple[int, int]:
    """KITTI's own size, unless the principal point (x, y) shows another camera. It is then the image's centre."""
    is_kitti = np.allclose((2 * x, 2 * y), USUAL_IMAGE_SIZE, rtol=0.15)
    return USUAL_IMAGE_SIZE if is_kitti or min(x, y) < 1 else (round(2 * x), round(2 * y))


def require_calibration(path: Path) -> None:
    if not path.is_file():
        raise FileNotFoundError(
            f"{path} is missing. KITTI's boxes are in the camera's frame, so this calibration is needed to place them "
            "in the scan. If yours are in the scan's frame already, as labelCloud's can be, put them in a `labels` "
            "folder, and set dataset=own-boxes and data.box_columns=kitti_untransformed"
        )


def _matrix(text: str, source: str) -> np.ndarray:
    try:
        values = np.array(text.replace(",", " ").split(), np.float64)
    except ValueError as error:
        raise ValueError(f"{source}: {error}") from None
    if len(values) not in (9, 12) or not np.isfinite(values).all():
        raise ValueError(f"{source}: expected 9 or 12 finite numbers, but got {text.strip()[:200]!r}")
    matrix = np.eye(4)
    matrix[:3, : len(values) // 3] = values.reshape(3, -1)
    return matrix
