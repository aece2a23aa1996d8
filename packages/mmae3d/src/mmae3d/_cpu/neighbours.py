"""Nearest neighbours and ball queries, on the tree of boxes."""

from typing import Any

import numpy as np
from torch import Tensor

from mmae3d._cpu.tree import LEAF, build, curve_key, distances_to, gaps_to, row_of, spread_point
from mmae3d._cpu.vectors import LANES, at_most, below, lowest_bit, spread, store
from mmae3d._launch import helper, share, thread_count, threaded
from mmae3d._ranking import insert

QUERIES_PER_THREAD = 32  # at least


def knn(out: Tensor, queries: Tensor, points: Tensor) -> None:
    trees, parts = build(points), _parts(out)
    scratch = np.empty((parts, out.shape[2] + 2 * LEAF), trees.xyz.dtype)
    _knn(parts, out, queries, points.shape[1], *trees, scratch)


def ball_query(out: Tensor, queries: Tensor, points: Tensor, limit: Tensor) -> None:
    parts, pages = _parts(out), -(-points.shape[1] // 4096)
    marks, used = np.zeros((parts, pages * 64), np.int64), np.zeros((parts, pages + 16), np.int64)
    _ball_query(parts, out, queries, limit, *build(points)[:4], marks, used)


def _parts(out: Tensor) -> int:
    return max(1, min(thread_count(), out.shape[0] * out.shape[1] // QUERIES_PER_THREAD))


@threaded
def _knn(
    part: int, parts: int, out: Any, queries: Any, count: int, xyz: Any, keys: Any, leaves: Any, branches: Any,
    frames: Any, scratch: Any,
) -> None:  # fmt: skip
    k, leaf_count = min(out.shape[2], count), keys.shape[1] // LEAF
    found, best = scratch[part, :LEAF], scratch[part, LEAF : LEAF + k]
    first, end = share(out.shape[0] * out.shape[1], part, parts)
    for item in range(first, end):
        cloud, query = divmod(item, out.shape[1])
        point, rows = spread_point(queries[cloud, query]), out[cloud, query, :k]
        best[k - 1] = np.inf
        # The query's own leaf goes first, to give a tight bound.
        home = _home_leaf(keys[cloud], count, curve_key(queries[cloud, query], frames[cloud]))
        filled = _visit(home, point, xyz[cloud], keys[cloud], count, found, best, rows, 0)
        for start in range(0, branches.shape[2], LANES):
            near_branches = at_most(gaps_to(branches[cloud], start, point), spread(best[k - 1]))
            while near_branches:
                leaf = (start + lowest_bit(near_branches)) * LANES
                near_branches &= near_branches - 1
                if leaf >= leaf_count:
                    break
                near_leaves = at_most(gaps_to(leaves[cloud], leaf, point), spread(best[k - 1]))
                while near_leaves:
                    near = leaf + lowest_bit(near_leaves)
                    near_leaves &= near_leaves - 1
                    if near != home and near < leaf_count:
                        filled = _visit(near, point, xyz[cloud], keys[cloud], count, found, best, rows, filled)


@helper
def _home_leaf(keys: Any, count: int, key: int) -> int:
    leaf, size = 0, -(-count // LEAF)
    while size > 1:
        half = size // 2
        leaf += half * (keys[(leaf + half) * LEAF] <= key)
        size -= half
    return leaf


@helper
def _visit(
    leaf: int, point: tuple, xyz: Any, keys: Any, count: int, found: Any, best: Any, rows: Any, filled: int
) -> int:
    one, two = distances_to(xyz, leaf * LEAF, point), distances_to(xyz, leaf * LEAF + LANES, point)
    store(found, 0, one)
    store(found, LANES, two)
    bound = spread(best[len(best) - 1])
    hits = at_most(one, bound) | at_most(two, bound) << LANES
    while hits:
        lane = lowest_bit(hits)
        hits &= hits - 1
        if leaf * LEAF + lane < count:
            filled = insert(best, rows, filled, found[lane], row_of(keys[leaf * LEAF + lane]))
    return filled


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
