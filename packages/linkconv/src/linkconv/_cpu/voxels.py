"""From points to cells, and rows to voxels. On such narrow rows, torch's own loops spend their time on indexing."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from linkconv import _reference
from linkconv._cpu.memory import empty
from linkconv._keys import FURTHEST, NOT_FINITE
from linkconv._launch import serial, share, thread_count, threaded

_FLOATS = torch.float32, torch.float64
LONG_SUM = 256  # a voxel with more points sums them in float64, as float32 would drift


def point_cells(points: Tensor, size: list[float], corners: list[float] | None, shape: list[int] | None) -> Tensor:
    cells, points = empty(len(points), 3, dtype=torch.int64), points if points.dtype in _FLOATS else points.double()
    bounds = [[-np.inf] * 3, [np.inf] * 3] if corners is None else [corners[:3], corners[3:]]
    grid = np.array([size, [0] * 3 if corners is None else corners[:3], *bounds, shape or [FURTHEST] * 3], np.float64)
    _point_cells(thread_count(), cells, points, grid)
    return cells


def cell_range(coords: Tensor) -> list[list[int]]:
    return np.reshape(_cell_range(coords), (2, 4)).tolist()


def point_rows(order: Tensor, starts: Tensor, points: int) -> Tensor:
    rows = np.full(points, -1)
    _point_rows(rows, order, starts)
    return torch.from_numpy(rows)


def take_rows(rows: Tensor, index: Tensor) -> Tensor:
    if rows.dtype not in (*_FLOATS, torch.int64):
        return _reference.take_rows(rows, index)
    out = empty(len(index), rows.shape[1], dtype=rows.dtype)
    _take_rows(thread_count(), out, rows, index)
    return out


def merge_rows(rows: Tensor, order: Tensor, starts: Tensor, reduce: str) -> Tensor:
    out = empty(len(starts) - 1, rows.shape[1], dtype=rows.dtype)
    _merge_rows(thread_count(), out, rows, order, starts, reduce == "max")
    return out


@threaded
def _point_cells(part: int, parts: int, cells: Any, points: Any, grid: Any) -> None:
    start, end = share(len(points), part, parts)
    for axis in range(3):
        size, origin, low, high, last = grid[0, axis], grid[1, axis], grid[2, axis], grid[3, axis], grid[4, axis] - 1
        for row in range(np.uint64(start), np.uint64(end)):
            place = np.float64(points[row, axis])
            cell = max(min(np.floor((place - origin) / size), last), -FURTHEST) if low <= place < high else -1.0
            cells[row, axis] = np.int64(cell) if np.isfinite(place) else NOT_FINITE


@serial
def _cell_range(coords: Any) -> tuple[int, ...]:
    b0, x0, y0, z0 = b1, x1, y1, z1 = coords[0, 0], coords[0, 1], coords[0, 2], coords[0, 3]
    for row in range(len(coords)):
        b, x, y, z = coords[row, 0], coords[row, 1], coords[row, 2], coords[row, 3]
        b0, x0, y0, z0 = min(b0, b), min(x0, x), min(y0, y), min(z0, z)
        b1, x1, y1, z1 = max(b1, b), max(x1, x), max(y1, y), max(z1, z)
    return b0, x0, y0, z0, b1, x1, y1, z1


@serial
def _point_rows(rows: Any, order: Any, starts: Any) -> None:
    group = 0
    for place in range(len(order)):
        group += place == starts[group + 1]
        rows[order[place]] = group


@threaded
def _take_rows(part: int, parts: int, out: Any, rows: Any, index: Any) -> None:
    start, end = share(len(index), part, parts)
    for row in range(np.uint64(start), np.uint64(end)):
        source = index[row]
        for channel in range(out.shape[1]):
            out[row, channel] = rows[np.uint64(source), channel] if source >= 0 else 0


@threaded
def _merge_rows(part: int, parts: int, out: Any, rows: Any, order: Any, starts: Any, largest: bool) -> None:
    first, last = share(len(out), part, parts)
    for group in range(first, last):
        merged, start, end = out[group], starts[group], starts[group + 1]
        if not largest and end - start > LONG_SUM:
            for channel in range(len(merged)):
                total = 0.0
                for place in range(start, end):
                    total += rows[order[place], channel]
                merged[channel] = total / (end - start)
            continue
        values = rows[order[start]]
        for channel in range(len(merged)):
            merged[channel] = values[channel]
        for place in range(start + 1, end):
            values = rows[order[place]]
            for channel in range(len(merged)):
                old, new = merged[channel], values[channel]
                merged[channel] = (new if new > old else old) if largest else old + new
        if not largest and end > start + 1:
            for channel in range(len(merged)):
                merged[channel] /= end - start
