"""From points to voxels."""

import math
from collections.abc import Sequence
from types import ModuleType
from typing import Any, Literal

import torch
from torch import Tensor

from linkconv import _reference
from linkconv._devices import accumulator_dtype, check_same_device, constant
from linkconv._dispatch import differentiable, op
from linkconv._grid import Grid
from linkconv._keys import NOT_FINITE
from linkconv._maps import group_cells, measure_cells, point_rows
from linkconv._rows import take_rows
from linkconv._window import Triple, per_axis, triple
from linkconv.tensor import SparseTensor, as_indices

Reduction = Literal["mean", "first", "max"]


def voxelize(
    points: Tensor,
    voxel_size: float | Sequence[float],
    *,
    batch: Tensor | None = None,
    batch_size: int | None = None,
    bounds: Sequence[float] | Sequence[Sequence[float]] | None = None,
    reduce: Reduction = "mean",
) -> tuple[SparseTensor, Tensor]:
    """Voxelise a point cloud: merge the points of each cell `floor(xyz / voxel_size)`, worked out in float64.

    Args:
        points: (N, 3 + F). All columns, x, y and z included, become features.
        voxel_size: one edge length, or one for each axis, in the points' unit (metres).
        batch: (N,) the cloud of each point.
        batch_size: the number of clouds, if the last ones may have no points.
        bounds: (x0, y0, z0, x1, y1, z1), or those two corners. Points outside [low, high) are dropped, cells count
            from the low corner, and the tensor gets a `shape`.
        reduce: a voxel's features are its points' "mean", their channel-wise "max", or those of the "first".

    Returns:
        The voxels, with features (M, 3 + F) and sorted by batch, x, y, z.
        Then `inverse` (N,): each point's voxel, or -1 if the point was dropped.

    Example:
        >>> x, inverse = voxelize(torch.tensor([[0.1, 0, 0], [0.9, 0, 0], [0.2, 0, 0]]), 0.5)
        >>> inverse.tolist()
        [0, 1, 0]
    """
    if points.ndim != 2 or points.shape[1] < 3:
        raise ValueError(f"points must be (N, 3 + F), but its shape is {tuple(points.shape)}")
    size = checked_voxel_size(voxel_size)
    corners, shape = (None, None) if bounds is None else _bounded_grid(bounds, size)
    cells = point_cells(points.detach(), size, corners, shape)
    return voxelize_cells(cells, points, batch=batch, batch_size=batch_size, shape=shape, reduce=reduce)


def voxelize_cells(
    cells: Tensor,
    features: Tensor,
    *,
    batch: Tensor | None = None,
    batch_size: int | None = None,
    shape: Sequence[int] | None = None,
    reduce: Reduction = "mean",
) -> tuple[SparseTensor, Tensor]:
    """Voxelise points whose integer cells are already known, as on a cylindrical grid.

    Args:
        cells: (N, 3), the cell of each point.
        features: (N, C).
        batch: (N,) the cloud of each point.
        batch_size: the number of clouds, if the last ones may have no points.
        shape: the grid's cells along each axis. Points outside it are dropped.
        reduce: a voxel's features are its points' "mean", their channel-wise "max", or those of the "first".

    Returns:
        The voxels, with features (M, C) and sorted by batch, x, y, z.
        Then `inverse` (N,): each point's voxel, or -1 if the point was dropped.

    Example:
        >>> x, _ = voxelize_cells(torch.tensor([[1, 2, 3], [1, 2, 3]]), torch.tensor([[1.0], [5.0]]), reduce="max")
        >>> x.features.tolist()
        [[5.0]]
    """
    if reduce not in ("mean", "first", "max"):
        raise ValueError(f'reduce must be "mean", "first" or "max", but got {reduce!r}')
    if features.ndim != 2 or cells.shape != (features.shape[0], 3):
        raise ValueError(
            f"expected cells (N, 3) and features (N, C), got {tuple(cells.shape)}, {tuple(features.shape)}"
        )
    if batch is not None and batch.shape != cells.shape[:1]:
        raise ValueError(f"batch must have one entry for each of {len(cells)} rows, but is {tuple(batch.shape)}")
    check_same_device(cells=cells, features=features, batch=batch)
    cells = as_indices(cells, "cells")
    clouds = torch.zeros_like(cells[:, 0]) if batch is None else as_indices(batch, "batch")
    coords = torch.cat([clouds[:, None], cells], dim=1)
    batch_size_or_indices = batch_size or (1 if batch is None else coords[:, 0])  # our copy, dropped rows included

    size = None if shape is None else triple(shape, "shape")
    kept = None
    if size is not None:
        inside = ((cells >= 0) & (cells < constant(size, cells))).all(1)
        kept = (inside | (cells == NOT_FINITE).any(1)).nonzero()[:, 0]  # the latter are kept to be refused
        coords = coords[kept]
    coords, keys, box, order, starts = group_cells(coords, measure_cells(coords, None, batch_size), 1)
    order = order if kept is None else kept[order]

    grid = Grid.of_sorted(coords, keys, box, size, batch_size_or_indices)
    merged = merge_groups(features, order, starts, reduce)
    return SparseTensor._on_grid(merged, grid), point_rows(order, starts, cells.shape[0])


def merge_groups(features: Tensor, order: Tensor, starts: Tensor, reduce: Reduction) -> Tensor:
    """One row for each group `order[starts[g]:starts[g + 1]]`. No row may be in two groups."""
    if reduce == "first":
        return take_rows(features, order.index_select(0, starts[:-1]))
    merge = max_rows if reduce == "max" else mean_rows
    merged = merge(features.to(accumulator_dtype(features.dtype)), order, starts)
    return merged.to(features.dtype) if features.is_floating_point() else merged


def checked_voxel_size(voxel_size: float | Sequence[float]) -> list[float]:
    size = [float(edge) for edge in per_axis(voxel_size)]
    if len(size) != 3 or not all(0 < edge < math.inf for edge in size):
        raise ValueError(f"voxel_size must be one or three positive numbers, but got {voxel_size!r}")
    return size


def checked_corners(bounds: Sequence) -> list[float]:
    corners = [float(value) for value in ([*bounds[0], *bounds[1]] if len(bounds) == 2 else bounds)]
    if len(corners) != 6 or not all(0 < corners[axis + 3] - corners[axis] < math.inf for axis in range(3)):
        raise ValueError(f"bounds must be (x0, y0, z0, x1, y1, z1), each low below its high, but got {bounds!r}")
    return corners


def _bounded_grid(bounds: Sequence, size: list[float]) -> tuple[list[float], Triple]:
    corners = checked_corners(bounds)
    # 108 / 0.075 must give 1440 cells whichever way it rounds.
    x, y, z = [math.ceil((corners[axis + 3] - corners[axis]) / size[axis] * (1 - 1e-7)) for axis in range(3)]
    return corners, (x, y, z)


@op(
    "(Tensor points, float[] size, float[]? corners, SymInt[]? shape) -> Tensor",
    lambda points, *_: points.new_empty(points.shape[0], 3, dtype=torch.int64),
    integers=True,
)
def point_cells(
    backend: ModuleType, points: Tensor, size: list[float], corners: list[float] | None, shape: list[int] | None
) -> Tensor:
    """Each point's cell; -1 along an axis where it lies outside `corners`, and NOT_FINITE where it is that."""
    return backend.point_cells(points, size, corners, shape)


# In these ops, group g holds the rows `order[starts[g]:starts[g + 1]]`.
_GROUPS = "(Tensor rows, Tensor order, Tensor starts) -> Tensor"


def _blank_groups(rows: Tensor, order: Tensor, starts: Tensor) -> Tensor:
    return rows.new_empty(starts.shape[0] - 1, rows.shape[1])


@op(_GROUPS, _blank_groups)
def mean_rows(backend: ModuleType, rows: Tensor, order: Tensor, starts: Tensor) -> Tensor:
    """The mean of each group."""
    return backend.merge_rows(rows, order, starts, "mean")


@op(_GROUPS, _blank_groups)
def max_rows(backend: ModuleType, rows: Tensor, order: Tensor, starts: Tensor) -> Tensor:
    """The channel-wise maximum of each group."""
    return backend.merge_rows(rows, order, starts, "max")


@op(_GROUPS, lambda *inputs: _blank_groups(*inputs).long(), integers=True)
def argmax_rows(_: ModuleType, rows: Tensor, order: Tensor, starts: Tensor) -> Tensor:
    """For each group and channel, the first row that holds the maximum."""
    return _reference.argmax_rows(rows, order, starts)


def _save_groups(ctx: Any, inputs: tuple, output: Tensor) -> None:
    ctx.save_for_backward(*inputs[1:])
    ctx.rows = inputs[0].shape[0]


def _mean_backward(ctx: Any, grad: Tensor) -> tuple[Tensor]:
    order, starts = ctx.saved_tensors
    return (take_rows(grad / (starts[1:] - starts[:-1])[:, None], point_rows(order, starts, ctx.rows)),)


differentiable(
    mean_rows,
    plain=lambda rows, order, starts: _reference.merge_rows(rows, order, starts, "mean"),
    backward=_mean_backward,
    setup_context=_save_groups,
)
differentiable(max_rows, plain=lambda rows, *groups: rows.gather(0, argmax_rows(rows.detach(), *groups)))
