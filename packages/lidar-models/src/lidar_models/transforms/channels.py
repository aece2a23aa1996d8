"""The columns of a network's input rows, and moving the ones that are geometry."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

XYZ, INTENSITY, COLORS, NORMALS = ("x", "y", "z"), ("intensity",), ("red", "green", "blue"), ("nx", "ny", "nz")
TIME, RING = ("time",), ("ring",)  # seconds before the present frame; the laser from the lowest, or -1
GROUPS = (XYZ, INTENSITY, COLORS, NORMALS, TIME, RING)  # in this order; each but the first may be left out

Bounds = tuple[float, float, float, float, float, float]  # the lowest x, y and z, then the highest


def columns(channels: Sequence[str], group: Sequence[str]) -> slice:
    """Where a group lies among `channels`; an empty slice if it is not there."""
    if group[0] not in channels:
        return slice(0, 0)
    start = channels.index(group[0])
    return slice(start, start + len(group))


def rotation(axis: int, angle: float) -> np.ndarray:
    """The (3, 3) matrix of a counter-clockwise rotation about x (0), y (1) or z (2), for rows on its left."""
    cos, sin = math.cos(angle), math.sin(angle)
    return np.roll([[1, 0, 0], [0, cos, sin], [0, -sin, cos]], axis, (0, 1))


def moved(
    points: Tensor, channels: Sequence[str], turn: np.ndarray, scale: float = 1.0, shift: np.ndarray | None = None
) -> Tensor:
    """New rows with `xyz @ turn * scale + shift`. Normals follow `turn`, a rotation or a mirroring."""
    matrix, offset, normals = np.eye(points.shape[1]), np.zeros(points.shape[1]), columns(channels, NORMALS)
    matrix[:3, :3], offset[:3] = turn * scale, 0 if shift is None else shift
    if normals.stop:
        matrix[normals, normals] = turn
    with torch.autocast("cpu", enabled=False):
        return torch.addmm(points.new_tensor(offset), points, points.new_tensor(matrix))


def clipped(points: Tensor, bounds: Bounds | None) -> Tensor:
    """Points outside the bounds move onto them; none is dropped."""
    if bounds is None:
        return points
    return torch.cat([points[:, :3].clamp(*points.new_tensor(bounds).split(3)), points[:, 3:]], dim=1)
