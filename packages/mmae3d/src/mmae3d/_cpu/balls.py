"""Ball query, on the tree of boxes."""

from typing import Any

import numpy as np
from torch import Tensor

from mmae3d._cpu.curve import row_of
from mmae3d._cpu.lanes import LANES, below, count_bits, lowest_bit
from mmae3d._cpu.tree import LEAF, build, distances_to, gaps_to, query_parts, splat_point
from mmae3d._launch import helper, share, threaded
from mmae3d._vectors import splat16

HITS_PER_ROW = 16  # hits in the tree for each row of the plain scan


def ball_query(out: Tensor, queries: Tensor, points: Tensor, limit: Tensor) -> None:
    parts, pages = query_parts(out), -(-points.shape[1] // 4096)
    marks, used = np.zeros((parts, pages * 64), np.int64), np.zeros((parts, pages + 16), np.int64)
    _ball_query(parts, out, queries, points, limit, *build(points, copies=out.shape[2])[:4], marks, used)


@threaded
def _ball_query(
    part: int, parts: int, out: Any, queries: Any, points: Any, limit: Any, xyz: Any, keys: Any, leaves: Any,
    branches: Any, all_marks: Any, all_used: Any,
) -> None:  # fmt: skip
    """Hits are marked with one bit for each row, which sorts them. `used` has one bit for each word of marks."""
    marks, used = all_marks[part], all_used[part, : all_marks.shape[1] // 64]
    first, end = share(out.shape[0] * out.shape[1], part, parts)
    for item in range(first, end):
        cloud, query = divmod(item, out.shape[1])
        rows, tree = out[cloud, query], (xyz[cloud], keys[cloud], leaves[cloud], branches[cloud])
        is_full = _search(rows, queries[cloud, query], points[cloud], limit[0], tree, marks, used)
        _drain(rows[: 0 if is_full else len(rows)], marks, used)


@helper
def _search(rows: Any, center: Any, points: Any, limit: Any, tree: tuple, marks: Any, used: Any) -> bool:
    """Mark the points in a ball. Returns True if it has filled `rows` instead.

    Where a ball holds much of the cloud, its first rows turn up soonest in a plain scan. So one runs beside the search
    of the tree, at a small share of its cost.
    """
    xyz, keys, leaves, branches = tree
    point, bound = splat_point(center), splat16(limit)
    marked = scanned = filled = 0
    for start in range(0, branches.shape[1], LANES):
        near_branches = below(gaps_to(branches, start, point), bound)
        while near_branches:
            leaf = (start + lowest_bit(near_branches)) * LANES
            near_branches &= near_branches - 1
            near_leaves = below(gaps_to(leaves, leaf, point), bound)
            while near_leaves:
                place = (leaf + lowest_bit(near_leaves)) * LEAF
                near_leaves &= near_leaves - 1
                hits = below(distances_to(xyz, place, point), bound)
                hits |= below(distances_to(xyz, place + LANES, point), bound) << LANES
                marked += count_bits(hits)
                while hits:
                    row = row_of(keys[place + lowest_bit(hits)])
                    hits &= hits - 1
                    marks[row >> 6] |= 1 << (row & 63)
                    used[row >> 12] |= 1 << (row >> 6 & 63)
            while marked >= HITS_PER_ROW * max(len(rows), scanned + 1):
                x, y, z = points[scanned, 0] - center[0], points[scanned, 1] - center[1], points[scanned, 2] - center[2]
                if x * x + y * y + z * z < limit:
                    rows[filled] = scanned
                    filled += 1
                    if filled == len(rows):
                        return True
                scanned += 1
    return False


@helper
def _drain(rows: Any, marks: Any, used: Any) -> None:
    """Write the first marked rows, and clear all marks."""
    filled = 0
    for page in range(len(used)):
        words, used[page] = used[page], 0
        while words:
            word = page * 64 + lowest_bit(words)
            words &= words - 1
            bits, marks[word] = marks[word], 0
            while filled < len(rows) and bits:
                rows[filled] = word * 64 + lowest_bit(bits)
                bits &= bits - 1
                filled += 1
