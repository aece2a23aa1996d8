"""Ball queries, on the tree of boxes."""

from typing import Any

import numpy as np
from torch import Tensor

from mmae3d._cpu.tree import LEAF, build, distances_to, gaps_to, query_parts, row_of, spread_point
from mmae3d._cpu.vectors import LANES, below, lowest_bit, spread
from mmae3d._launch import helper, share, threaded


def ball_query(out: Tensor, queries: Tensor, points: Tensor, limit: Tensor) -> None:
    parts, pages = query_parts(out), -(-points.shape[1] // 4096)
    marks, used = np.zeros((parts, pages * 64), np.int64), np.zeros((parts, pages + 16), np.int64)
    _ball_query(parts, out, queries, limit, *build(points)[:4], marks, used)


@threaded
def _ball_query(
    part: int, parts: int, out: Any, queries: Any, limit: Any, xyz: Any, keys: Any, leaves: Any, branches: Any,
    all_marks: Any, all_used: Any,
) -> None:  # fmt: skip
    """Hits are marked with one bit for each row, which sorts them. `used` has one bit for each word of marks."""
    marks, used, bound = all_marks[part], all_used[part, : all_marks.shape[1] // 64], spread(limit[0])
    first, end = share(out.shape[0] * out.shape[1], part, parts)
    for item in range(first, end):
        cloud, query = divmod(item, out.shape[1])
        point = spread_point(queries[cloud, query])
        for start in range(0, branches.shape[2], LANES):
            near_branches = below(gaps_to(branches[cloud], start, point), bound)
            while near_branches:
                leaf = (start + lowest_bit(near_branches)) * LANES
                near_branches &= near_branches - 1
                near_leaves = below(gaps_to(leaves[cloud], leaf, point), bound)
                while near_leaves:
                    place = (leaf + lowest_bit(near_leaves)) * LEAF
                    near_leaves &= near_leaves - 1
                    hits = below(distances_to(xyz[cloud], place, point), bound)
                    hits |= below(distances_to(xyz[cloud], place + LANES, point), bound) << LANES
                    while hits:
                        row = row_of(keys[cloud, place + lowest_bit(hits)])
                        hits &= hits - 1
                        marks[row >> 6] |= 1 << (row & 63)
                        used[row >> 12] |= 1 << (row >> 6 & 63)
        _drain(out[cloud, query], marks, used)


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
