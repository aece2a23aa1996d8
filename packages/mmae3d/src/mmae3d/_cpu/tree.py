"""A two-level bounding volume hierarchy. Along a Z-order curve, 32 points make a leaf and 16 leaves a branch.

A box's gap to a point is rounded just as a distance is, so it never exceeds the distance of a point inside.
"""

from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from mmae3d._cpu.curve import CELLS, UNSORTED, row_of, sort_cloud
from mmae3d._cpu.lanes import LANES, maximum, minimum, squared_length
from mmae3d._launch import helper, share, thread_count, threaded
from mmae3d._vectors import load16, splat16

LEAF = 2 * LANES


class Trees(NamedTuple):
    """One tree for each cloud. Padding points are infinitely far away, and so are padding boxes."""

    xyz: np.ndarray  # (B, 3, leaves × LEAF)
    keys: np.ndarray  # (B, leaves × LEAF): as `curve` describes
    leaves: np.ndarray  # (B, 6, branches × LANES): least x, y, z, then greatest
    branches: np.ndarray  # (B, 6, a multiple of LANES)
    frames: np.ndarray  # (B, 4): the curve's corner, and cells per unit of length
    sizes: np.ndarray  # (B,): how many points each tree holds


def build(points: Tensor, copies: int) -> Trees:
    """Trees for a search that can return at most `copies` of any set of equal points."""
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
        np.empty(batch, np.int64),
    )
    parts = min(batch, thread_count())
    scratch = np.empty((parts, count), np.int64), np.empty((parts, CELLS), np.int64), np.empty((parts, 4))
    _build(parts, array, copies, *trees, *scratch)
    return trees


def query_parts(out: Tensor) -> int:
    """How many threads are worth starting for the queries of `out`."""
    return max(1, min(thread_count(), out.shape[0] * out.shape[1] // 32))


@helper
def splat_point(point: Any) -> tuple:
    return splat16(point[0]), splat16(point[1]), splat16(point[2])


@helper
def distances_to(xyz: Any, start: int, point: tuple) -> Any:
    """Squared distances to 16 points."""
    x, y, z = load16(xyz[0], start), load16(xyz[1], start), load16(xyz[2], start)
    return squared_length(x - point[0], y - point[1], z - point[2])


@helper
def gaps_to(boxes: Any, start: int, point: tuple) -> Any:
    """Squared distances to 16 boxes."""
    x, y, z = _gap(boxes, 0, start, point[0]), _gap(boxes, 1, start, point[1]), _gap(boxes, 2, start, point[2])
    return squared_length(x, y, z)


@helper
def _gap(boxes: Any, axis: int, start: int, value: Any) -> Any:
    return maximum(load16(boxes[axis], start), minimum(load16(boxes[axis + 3], start), value)) - value


@helper
def reaches_to(boxes: Any, start: int, point: tuple) -> Any:
    """Squared distances to the farthest corners of 16 boxes."""
    x = _reach(boxes, 0, start, point[0])
    y = _reach(boxes, 1, start, point[1])
    z = _reach(boxes, 2, start, point[2])
    return squared_length(x, y, z)


@helper
def _reach(boxes: Any, axis: int, start: int, value: Any) -> Any:
    return maximum(value - load16(boxes[axis], start), load16(boxes[axis + 3], start) - value)


@threaded
def _build(
    part: int, parts: int, points: Any, copies: int, xyz: Any, keys: Any, leaves: Any, branches: Any, frames: Any,
    sizes: Any, spare: Any, counts: Any, cell_frames: Any,
) -> None:  # fmt: skip
    scratch = spare[part], counts[part], cell_frames[part]
    first, end = share(len(points), part, parts)
    for cloud in range(first, end):
        count = points.shape[1]
        for row in range(keys.shape[1]):
            keys[cloud, row] = row
        if count > UNSORTED:
            count = sort_cloud(keys[cloud, :count], points[cloud], frames[cloud], copies, scratch)
        sizes[cloud] = count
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
