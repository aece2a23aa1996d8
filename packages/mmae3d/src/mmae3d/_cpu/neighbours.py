"""k nearest neighbours. Candidates within a falling bound are piled up unsorted, and ranked once at the end."""

from typing import Any

import numpy as np
from torch import Tensor

from mmae3d._cpu.curve import UNSORTED, curve_key, is_crowded, row_of
from mmae3d._cpu.lanes import LANES, at_most, below, count_bits, largest, lowest_bit, maximum, minimum
from mmae3d._cpu.tree import LEAF, build, distances_to, gaps_to, query_parts, reaches_to, splat_point
from mmae3d._launch import helper, share, threaded
from mmae3d._vectors import load16, splat16, store16


def knn(out: Tensor, queries: Tensor, points: Tensor) -> None:
    k = min(out.shape[2], points.shape[1])
    trees, parts = build(points, copies=k), query_parts(out)
    room = 3 * k + 4 * LEAF
    piles = np.empty((parts, room), trees.xyz.dtype), np.empty((parts, room), np.int64)
    _knn(parts, out, queries, k, *trees, *piles)


@threaded
def _knn(
    part: int, parts: int, out: Any, queries: Any, k: int, xyz: Any, keys: Any, leaves: Any, branches: Any,
    frames: Any, sizes: Any, distances: Any, rows: Any,
) -> None:  # fmt: skip
    pile = distances[part], rows[part]
    first, end = share(out.shape[0] * out.shape[1], part, parts)
    cloud, query = divmod(first, out.shape[1])
    for _ in range(first, end):
        count = sizes[cloud]
        leaf_count = (count + LEAF - 1) // LEAF
        window = min(leaf_count, (2 * k + LEAF - 1) // LEAF)
        point, nearest = splat_point(queries[cloud, query]), out[cloud, query, :k]
        tree, size, bound = (xyz[cloud], keys[cloud], count), 0, distances.dtype.type(np.inf)
        home = 0  # the leaves around the query's place on the curve go first, to give a tight bound
        if window < leaf_count:
            curve = keys[cloud, :count]
            place = _half_leaf_of(curve, curve_key(queries[cloud, query], frames[cloud]))
            if is_crowded(curve, (place + 1) * LANES) or is_crowded(curve, place * LANES - UNSORTED):
                place = 2 * _tightest_leaf(leaves[cloud], branches[cloud], point)  # the curve is too coarse here
            home = max(0, min((place + 1 - window) // 2, leaf_count - window))
        for leaf in range(home, home + window):
            size, bound = _visit(leaf, point, tree, pile, size, bound, k)
        size, bound = _trim(pile, size, bound, nearest)
        for start in range(0, branches.shape[2] if window < leaf_count else 0, LANES):
            near_branches = at_most(gaps_to(branches[cloud], start, point), splat16(bound))
            while near_branches:
                first_leaf = (start + lowest_bit(near_branches)) * LANES
                near_branches &= near_branches - 1
                if first_leaf >= leaf_count:
                    break
                near_leaves = at_most(gaps_to(leaves[cloud], first_leaf, point), splat16(bound))
                while near_leaves:
                    leaf = first_leaf + lowest_bit(near_leaves)
                    near_leaves &= near_leaves - 1
                    if leaf < leaf_count and not home <= leaf < home + window:
                        size, bound = _visit(leaf, point, tree, pile, size, bound, k)
                        if size > 3 * k + LEAF:
                            size, bound = _trim(pile, size, bound, nearest)
        size, bound = _trim(pile, size, bound, nearest)
        _rank(pile, size, nearest)
        cloud, query = (cloud, query + 1) if query + 1 < out.shape[1] else (cloud + 1, 0)


@helper
def _half_leaf_of(keys: Any, key: int) -> int:
    place, size = 0, -(-len(keys) // LANES)
    while size > 1:
        half = size >> 1
        place += half * (keys[(place + half) * LANES] <= key)
        size -= half
    return place


@helper
def _tightest_leaf(leaves: Any, branches: Any, point: tuple) -> int:
    """The leaf whose farthest corner is nearest to the point."""
    best, bound = 0, leaves.dtype.type(np.inf)
    for start in range(0, branches.shape[1], LANES):
        gaps = gaps_to(branches, start, point)
        near_branches = below(gaps, splat16(bound))
        while near_branches:
            first_leaf = (start + lowest_bit(near_branches)) * LANES
            reaches = reaches_to(leaves, first_leaf, point)
            if below(reaches, splat16(bound)):
                bound = _smallest(reaches, leaves)
                best = first_leaf + lowest_bit(at_most(reaches, splat16(bound)))
            near_branches &= (near_branches - 1) & below(gaps, splat16(bound))
    return best


@helper
def _smallest(vector: Any, like: Any) -> Any:
    return -largest(splat16(like.dtype.type(0)) - vector)


@helper
def _visit(leaf: int, point: tuple, tree: tuple, pile: tuple, size: int, bound: Any, k: int) -> tuple:
    """Add a leaf's points within the bound to the pile."""
    (xyz, keys, count), (distances, rows), start = tree, pile, leaf * LEAF
    one, two = distances_to(xyz, start, point), distances_to(xyz, start + LANES, point)
    if k == 1:
        bound = min(bound, _smallest(minimum(one, two), distances))
    spare = len(distances) - LEAF
    store16(distances, spare, one)
    store16(distances, spare + LANES, two)
    hits = at_most(one, splat16(bound)) | at_most(two, splat16(bound)) << LANES
    hits &= (1 << min(LEAF, count - start)) - 1
    while hits:
        lane = lowest_bit(hits)
        hits &= hits - 1
        slot = np.uint64(size)  # unsigned, to spare Numba's test for a negative index
        distances[slot], rows[slot] = distances[np.uint64(spare + lane)], row_of(keys[np.uint64(start + lane)])
        size += 1
    return size, bound


@helper
def _trim(pile: tuple, size: int, bound: Any, nearest: Any) -> tuple:
    """Lower the bound, by bisection, until little more than k candidates are left."""
    (distances, rows), k = pile, len(nearest)
    enough = k + 2 + k // 8
    if size < k or (size <= enough and bound < np.inf):
        return size, bound
    store16(distances, size, splat16(distances.dtype.type(np.nan)))  # fails every comparison
    low, left = distances.dtype.type(0), size
    top = splat16(low)
    for start in range(0, size, LANES):
        top = maximum(load16(distances, start), top)
    bound = min(bound, largest(top))
    for _ in range(16):
        if left <= enough:
            break
        middle, within = low + (bound - low) * np.float32(0.5), 0
        for start in range(0, size, LANES):
            within += count_bits(at_most(load16(distances, start), splat16(middle)))
        low, bound, left = (low, middle, within) if within >= k else (middle, bound, left)
    kept = np.uint64(0)
    for item in range(size):
        distance = distances[item]
        distances[kept], rows[kept] = distance, rows[item]
        kept += np.uint64(distance <= bound)
    if left <= 2 * k + LANES:
        return left, bound
    _rank(pile, left, nearest)  # many ties, which only their rows can settle
    kept = np.uint64(0)
    last = nearest[k - 1]
    for item in range(left):
        bound = distances[item] if rows[item] == last else bound
    for item in range(left):
        distance, row = distances[item], rows[item]
        distances[kept], rows[kept] = distance, row
        kept += np.uint64(distance < bound or (distance == bound and row <= last))
    return k, bound


@helper
def _rank(pile: tuple, size: int, nearest: Any) -> None:
    """Write the nearest rows in order. A candidate's slot is the number of nearer ones, or later among its ties."""
    distances, rows = pile
    store16(distances, size, splat16(distances.dtype.type(np.nan)))
    for slot in range(len(nearest)):
        nearest[slot] = -1
    for item in range(size):
        own, row, slot = splat16(distances[item]), rows[item], 0
        for start in range(0, size, LANES):
            slot += count_bits(below(load16(distances, start), own))
        while slot < len(nearest) and nearest[slot] >= 0:
            nearest[slot], row = min(nearest[slot], row), max(nearest[slot], row)
            slot += 1
        if slot < len(nearest):
            nearest[slot] = row
