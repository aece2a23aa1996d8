"""A shallow tree of boxes. Points are sorted along a Z curve; 32 in a row make a leaf, and 16 leaves a branch.

A box's gap to a point is rounded just as a distance is, so it never exceeds the distance of a point inside.
"""

from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from mmae3d._cpu.vectors import LANES, load, maximum, minimum, spread, squared_length, subtract
from mmae3d._launch import helper, share, thread_count, threaded

LEAF = 2 * LANES
CELLS = 1024  # along each axis of the curve; also the radix of the sort
UNSORTED = 4 * LEAF  # so few points are quicker to scan than to sort


class Trees(NamedTuple):
    """One tree for each cloud. Padding points are infinitely far away, and so are padding boxes."""

    xyz: np.ndarray  # (B, 3, leaves × LEAF)
    keys: np.ndarray  # (B, leaves × LEAF): place on the curve in the high half, row in the low
    leaves: np.ndarray  # (B, 6, branches × LANES): least x, y, z, then greatest
    branches: np.ndarray  # (B, 6, a multiple of LANES)
    frames: np.ndarray  # (B, 4): the curve's corner, and cells per unit of length


def build(points: Tensor) -> Trees:
    array = points.contiguous().numpy()
    batch, count = array.shape[:2]
    leaves = -(-count // LEAF)
    branches = -(-leaves // LANES)
    trees = Trees(
        np.empty((batch, 3, leaves * LEAF), array.dtype),
        np.empty((batch, leaves * LEAF), np.int64),
        np.empty((batch, 6, branches * LANES), array.dtype),
        np.empty((batch, 6, -(-branches // LANES) * LANES), array.dtype),
        np.zeros((batch, 4)),
    )
    parts = min(batch, thread_count())
    _build(parts, array, *trees, np.empty((parts, count), np.int64), np.empty((parts, CELLS), np.int64))
    return trees


def query_parts(out: Tensor) -> int:
    """How many threads are worth starting for the queries of `out`."""
    return max(1, min(thread_count(), out.shape[0] * out.shape[1] // 32))


@helper
def spread_point(point: Any) -> tuple:
    return spread(point[0]), spread(point[1]), spread(point[2])


@helper
def distances_to(xyz: Any, start: int, point: tuple) -> Any:
    """Squared, from 16 points."""
    x, y, z = load(xyz[0], start), load(xyz[1], start), load(xyz[2], start)
    return squared_length(subtract(x, point[0]), subtract(y, point[1]), subtract(z, point[2]))


@helper
def gaps_to(boxes: Any, start: int, point: tuple) -> Any:
    """Squared, from 16 boxes."""
    x, y, z = _gap(boxes, 0, start, point[0]), _gap(boxes, 1, start, point[1]), _gap(boxes, 2, start, point[2])
    return squared_length(x, y, z)


@helper
def _gap(boxes: Any, axis: int, start: int, value: Any) -> Any:
    return subtract(maximum(load(boxes[axis], start), minimum(load(boxes[axis + 3], start), value)), value)


@helper
def row_of(key: int) -> int:
    return key & 0xFFFFFFFF


@helper
def curve_key(point: Any, frame: Any) -> int:
    code = 0
    for axis in range(3):
        cell = int(min(max((point[axis] - frame[axis]) * frame[3], 0.0), CELLS - 1.0))
        cell = (cell | cell << 16) & 0x030000FF
        cell = (cell | cell << 8) & 0x0300F00F
        cell = (cell | cell << 4) & 0x030C30C3
        code |= ((cell | cell << 2) & 0x09249249) << axis
    return code << 32


@threaded
def _build(
    part: int, parts: int, points: Any, xyz: Any, keys: Any, leaves: Any, branches: Any, frames: Any, spare: Any,
    counts: Any,
) -> None:  # fmt: skip
    count = points.shape[1]
    first, end = share(len(points), part, parts)
    for cloud in range(first, end):
        for row in range(keys.shape[1]):
            keys[cloud, row] = row
        if count > UNSORTED:
            _sort(keys[cloud, :count], points[cloud], frames[cloud], spare[part], counts[part])
        for axis in range(3):
            values = xyz[cloud, axis]
            for place in range(len(values)):
                values[place] = points[cloud, row_of(keys[cloud, place]), axis] if place < count else np.inf
            _enclose(leaves[cloud], axis, values[:count], values[:count], LEAF)
            _enclose(branches[cloud], axis, leaves[cloud, axis], leaves[cloud, axis + 3], LANES)


@helper
def _enclose(boxes: Any, axis: int, lows: Any, highs: Any, size: int) -> None:
    for box in range(boxes.shape[1]):
        low, high = np.inf, -np.inf
        for item in range(box * size, min(box * size + size, len(lows))):
            low, high = min(low, lows[item]), max(high, highs[item])
        boxes[axis, box], boxes[axis + 3, box] = low, high


@helper
def _sort(keys: Any, points: Any, frame: Any, spare: Any, counts: Any) -> None:
    extent = 1e-30
    for axis in range(3):
        low = high = points[0, axis]
        for row in range(0, len(points), 1 + len(points) // 1024):  # a sample will do, since keys are clamped
            low, high = min(low, points[row, axis]), max(high, points[row, axis])
        frame[axis], extent = low, max(extent, high - low)
    frame[3] = CELLS / extent
    for row in range(len(points)):
        spare[row] = curve_key(points[row], frame) | row
    source, target = spare, keys
    for shift in range(32, 62, 10):
        for digit in range(CELLS):
            counts[digit] = 0
        for key in source:
            counts[key >> shift & CELLS - 1] += 1
        total = 0
        for digit in range(CELLS):
            counts[digit], total = total, total + counts[digit]
        for key in source:
            digit = key >> shift & CELLS - 1
            target[counts[digit]] = key
            counts[digit] += 1
        source, target = target, source
