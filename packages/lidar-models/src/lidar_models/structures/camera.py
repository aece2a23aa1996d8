"""A camera calibrated to the LiDAR in KITTI's way: projection of points, and boxes between the two frames."""

from itertools import combinations, product
from typing import NamedTuple

import numpy as np

NEAR_PLANE = 0.1
_CORNERS = np.array(list(product((-0.5, 0.5), (-1, 0), (-0.5, 0.5))))  # along, down and across, from the bottom
_EDGES = np.array([(a, b) for a, b in combinations(range(8), 2) if (a ^ b).bit_count() == 1]).T


class ProjectedBoxes(NamedTuple):
    """M boxes as the camera sees them, in the terms of `KittiObjects`. Rows that are not `visible` have no meaning."""

    visible: np.ndarray
    truncations: np.ndarray
    alphas: np.ndarray
    image_boxes: np.ndarray
    boxes: np.ndarray


class Camera(NamedTuple):
    """A pinhole camera's extrinsics, projection and image size."""

    to_rectified: np.ndarray  # (4, 4) from the LiDAR
    projection: np.ndarray  # P2
    image_size: tuple[int, int]  # width and height

    @property
    def heading(self) -> float:
        """The yaw of the optical axis. Up to 2 degrees count as 0, as is the custom for KITTI's own camera."""
        heading = float(np.arctan2(self.to_rectified[2, 1], self.to_rectified[2, 0]))
        return heading if abs(heading) > np.radians(2) else 0.0

    def project(self, xyz: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Project points (N, 3). Returns the indices (K,) of those in the image, and their pixel x and y (2, K)."""
        matrix = (self.projection @ self.to_rectified)[:3]
        width, height = self.image_size
        with np.errstate(invalid="ignore"):  # points that are not finite fall outside
            u, v, depth = projected = matrix[:, :3] @ xyz.T + matrix[:, 3:]
            inside = (depth > NEAR_PLANE) & (u >= 0) & (u < width * depth) & (v >= 0) & (v < height * depth)
        rows = np.flatnonzero(inside)
        return rows, projected[:2, rows] / depth[rows]

    def lidar_boxes(self, boxes: np.ndarray) -> np.ndarray:
        """Convert the boxes of `KittiObjects` to (M, 7) in the LiDAR's frame."""
        centers = _transform(np.linalg.inv(self.to_rectified), boxes[:, 3:6])
        centers[:, 2] += boxes[:, 0] / 2
        return np.column_stack([centers, boxes[:, 2::-1], _wrap(self.heading - boxes[:, 6] - np.pi / 2)])

    def view(self, boxes: np.ndarray) -> ProjectedBoxes:
        """Project boxes (M, 7) from the LiDAR's frame into the image. One is visible if it covers a pixel."""
        x, y, z, length, width, height, yaw = np.asarray(boxes, np.float64).T
        bottoms = _transform(self.to_rectified, np.column_stack([x, y, z - height / 2]))
        rotations = _wrap(self.heading - yaw - np.pi / 2)
        along, down, across = _CORNERS.T[:, None] * np.stack([length, height, width])[..., None]
        cos, sin = np.cos(rotations)[:, None], np.sin(rotations)[:, None]
        corners = np.stack([cos * along + sin * across, down, cos * across - sin * along], axis=2) + bottoms[:, None]

        whole = self._extents(corners)
        shown = whole.clip(0, np.subtract(self.image_size, 1))
        whole_sizes, shown_sizes = whole[:, 1] - whole[:, 0], shown[:, 1] - shown[:, 0]
        return ProjectedBoxes(
            visible=(shown_sizes >= 1).all(1),
            truncations=1 - shown_sizes.prod(1) / np.maximum(whole_sizes.prod(1), 1),
            alphas=_wrap(rotations - np.arctan2(bottoms[:, 0], bottoms[:, 2])),
            image_boxes=shown.reshape(-1, 4),
            boxes=np.column_stack([height, width, length, bottoms, rotations]),
        )

    def _extents(self, corners: np.ndarray) -> np.ndarray:
        """(M, 2, 2) the least and greatest pixel of each box, cut where its edges cross the near plane."""
        starts, ends = corners[:, _EDGES[0]], corners[:, _EDGES[1]]
        crosses = (starts[..., 2] > NEAR_PLANE) != (ends[..., 2] > NEAR_PLANE)
        shares = (NEAR_PLANE - starts[..., 2]) / np.where(crosses, (ends - starts)[..., 2], 1)
        points = np.concatenate([corners, starts + shares[..., None] * (ends - starts)], axis=1)
        ahead = np.concatenate([corners[..., 2] > NEAR_PLANE, crosses], axis=1)[..., None]
        projected = _transform(self.projection, points)
        pixels = projected[..., :2] / np.where(ahead, projected[..., 2:], 1)
        return np.stack([pixels.min(1, where=ahead, initial=np.inf), pixels.max(1, where=ahead, initial=-np.inf)], 1)


def _transform(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    return points @ matrix[:3, :3].T + matrix[:3, 3]


def _wrap(angles: np.ndarray) -> np.ndarray:
    return (angles + np.pi) % (2 * np.pi) - np.pi
