"""Hard voxelisation: a fixed number of point slots in each voxel, as VoxelNet and PointPillars take."""

import math
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from linkconv import _reference
from linkconv._devices import accumulator_dtype
from linkconv._dispatch import differentiable, dynamic_size, op
from linkconv._keys import KEY_BITS
from linkconv.voxels import checked_corners, checked_voxel_size

MAX_EDGE = 2**24  # float32 tells no more cells apart


def hard_voxelize(
    points: Tensor, voxel_size: float | Sequence[float], *, bounds: Sequence[float] | Sequence[Sequence[float]],
    max_points: int, max_voxels: int,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:  # fmt: skip
    """Hard voxelisation: keep the first `max_points` points of each of the first `max_voxels` voxels.

    As in spconv, a cell is `floor((xyz − low) / voxel_size)` in the points' own precision, and the grid has
    `round((high − low) / voxel_size)` cells along each axis.

    Args:
        points: (N, 3 + F), one cloud.
        voxel_size: one edge length, or one for each axis, in the points' unit (metres).
        bounds: (x0, y0, z0, x1, y1, z1), or those two corners. Points outside the grid are dropped.
        max_points: P, the slots in a voxel.
        max_voxels: the most voxels to return.

    Returns:
        The voxels (M, P, 3 + F) in the order of their first points, with zeros in the spare slots.
        Then their cells (M, 3) as x, y, z, and their numbers of points (M,), both int32.
        Then `inverse` (N,): each point's voxel, or -1 if it has none.

    Example:
        >>> points = torch.tensor([[1.5, 0, 0], [0.5, 0, 0], [1.75, 0, 0]])
        >>> voxels, cells, counts, _ = hard_voxelize(points, 1, bounds=(0, 0, 0, 2, 2, 2), max_points=2, max_voxels=9)
        >>> voxels[:, :, 0].tolist(), cells.tolist(), counts.tolist()
        ([[1.5, 1.75], [0.5, 0.0]], [[1, 0, 0], [0, 0, 0]], [2, 1])
    """
    size, corners = checked_voxel_size(voxel_size), checked_corners(bounds)
    if points.ndim == 2 and (count := int((~points[:, :3].isfinite().all(1)).sum())):
        raise ValueError(f"{count} points have NaN or infinite coordinates; keep points[points.isfinite().all(1)]")
    precise = points.to(accumulator_dtype(points.dtype))
    shape = rounded_shape(size, corners)
    voxels, cells, counts, inverse = fill_voxels(precise, size, corners[:3], shape, max_points, max_voxels)
    return voxels.to(points.dtype), cells, counts, inverse


def rounded_shape(size: list[float], corners: list[float]) -> list[int]:
    """The grid's cells along each axis, in spconv's float32 arithmetic, with halves rounded up."""
    extents = np.array([high - low for low, high in zip(corners[:3], corners[3:], strict=True)], np.float32)
    return [math.floor(cells + 0.5) for cells in (extents / np.array(size, np.float32)).tolist()]


def _fake_voxels(points: Tensor, size: Any, low: Any, shape: Any, max_points: int, _: int) -> tuple[Tensor, ...]:
    count = dynamic_size()
    return (
        points.new_empty(count, max_points, points.shape[1]),
        points.new_empty(count, 3, dtype=torch.int32),
        points.new_empty(count, dtype=torch.int32),
        points.new_empty(points.shape[0], dtype=torch.int64),
    )


@op(
    "(Tensor points, float[] size, float[] low, int[] shape, int max_points, int max_voxels)"
    " -> (Tensor, Tensor, Tensor, Tensor)",
    _fake_voxels,
)
def fill_voxels(
    backend: ModuleType, points: Tensor, size: list[float], low: list[float], shape: list[int], max_points: int,
    max_voxels: int,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:  # fmt: skip
    """The results of `hard_voxelize`, for float32 or float64 points. Points that are not finite are dropped."""
    if points.ndim != 2 or points.shape[1] < 3:
        raise ValueError(f"points must be (N, 3 + F), but its shape is {tuple(points.shape)}")
    if min(max_points, max_voxels) < 1:
        raise ValueError(f"max_points and max_voxels must be at least 1, but got {max_points} and {max_voxels}")
    if min(shape) < 1 or max(shape) > MAX_EDGE or math.prod(shape) > 2**KEY_BITS:
        raise ValueError(f"the grid has {tuple(shape)} cells; it needs 1 to 2^24 along each axis, and 2^62 at most")
    return backend.fill_voxels(points, size, low, shape, max_points, max_voxels)


differentiable(fill_voxels, plain=_reference.fill_voxels)
