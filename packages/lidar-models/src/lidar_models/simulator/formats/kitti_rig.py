"""A camera rig with the proportions of KITTI's, slightly out of true as a real one is."""

import numpy as np

from lidar_models.simulator.street import rotation

IMAGE_SIZE = (1242, 375)


def _rigid(turn: np.ndarray, shift: tuple[float, float, float]) -> np.ndarray:
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = turn, shift
    return matrix


_INTRINSICS = np.array([[720.0, 0, 610], [0, 720, 173], [0, 0, 1]])
_CAMERA_AXES = np.array([[0.0, -1, 0], [0, 0, -1], [1, 0, 0]])  # x right, y down, z forward

PROJECTIONS = {
    f"P{camera}": _INTRINSICS @ _rigid(np.eye(3), (shift, 0, 0))[:3]
    for camera, shift in enumerate((0, -0.54, 0.06, -0.47))
}
RECTIFY = _rigid(rotation(1, -0.007) @ rotation(2, -0.009), (0, 0, 0))
LIDAR_TO_CAMERA = _rigid(rotation(1, 0.007) @ rotation(0, -0.008) @ _CAMERA_AXES, (-0.004, -0.075, -0.27))
LIDAR_TO_RECTIFIED = RECTIFY @ LIDAR_TO_CAMERA
IMU_TO_LIDAR = _rigid(np.eye(3), (-0.81, 0.32, -0.8))


def matrix_line(matrix: np.ndarray) -> str:
    """The first three rows, as one line."""
    return " ".join(f"{value:.12e}" for value in matrix[:3].ravel()) + "\n"


def calibration_text(**transforms: np.ndarray) -> str:
    return "".join(f"{name}: {matrix_line(matrix)}" for name, matrix in (PROJECTIONS | transforms).items())
