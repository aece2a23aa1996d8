"""Farthest point sampling. A new sample visits only the boxes that are nearer to it than their farthest point was."""

from typing import Any

import numpy as np
from torch import Tensor

from mmae3d._cpu.curve import row_of
from mmae3d._cpu.lanes import LANES, at_most, below, largest, lowest_bit, maximum, minimum
from mmae3d._cpu.tree import LEAF, build, distances_to, gaps_to, splat_point
from mmae3d._launch import helper, share, thread_count, threaded
from mmae3d._vectors import load16, splat16, store16


def farthest_point_sample(out: Tensor, points: Tensor) -> None:
    trees = build(points, copies=1)
    # Each point's squared distance to its nearest sample, and the greatest in each leaf and branch. Padding has −1.
    levels = [np.where(np.isfinite(level[:, 0]), np.inf, -1).astype(level.dtype) for level in (trees.xyz, *trees[2:4])]
    _sample(min(len(points), thread_count()), out, points, *trees[:4], *levels)


@threaded
def _sample(
    part: int, parts: int, out: Any, points: Any, xyz: Any, keys: Any, leaves: Any, branches: Any, nearest: Any,
    in_leaf: Any, in_branch: Any,
) -> None:  # fmt: skip
    first, end = share(len(points), part, parts)
    for cloud in range(first, end):
        levels = nearest[cloud], in_leaf[cloud], in_branch[cloud]
        for slot in range(1, out.shape[1]):
            _add(splat_point(points[cloud, out[cloud, slot - 1]]), xyz[cloud], leaves[cloud], branches[cloud], levels)
            out[cloud, slot] = _farthest(keys[cloud], levels)
            if out[cloud, slot] == 0:
                break


@helper
def _add(sample: tuple, xyz: Any, leaves: Any, branches: Any, levels: tuple) -> None:
    nearest, in_leaf, in_branch = levels
    for start in range(0, len(in_branch), LANES):
        near_branches = below(gaps_to(branches, start, sample), load16(in_branch, start))
        while near_branches:
            branch = start + lowest_bit(near_branches)
            near_branches &= near_branches - 1
            near_leaves = below(gaps_to(leaves, branch * LANES, sample), load16(in_leaf, branch * LANES))
            while near_leaves:
                leaf = branch * LANES + lowest_bit(near_leaves)
                near_leaves &= near_leaves - 1
                one = minimum(load16(nearest, leaf * LEAF), distances_to(xyz, leaf * LEAF, sample))
                two = minimum(load16(nearest, leaf * LEAF + LANES), distances_to(xyz, leaf * LEAF + LANES, sample))
                store16(nearest, leaf * LEAF, one)
                store16(nearest, leaf * LEAF + LANES, two)
                in_leaf[leaf] = largest(maximum(one, two))
            in_branch[branch] = largest(load16(in_leaf, branch * LANES))


@helper
def _farthest(keys: Any, levels: tuple) -> int:
    """The lowest index at the greatest distance."""
    nearest, in_leaf, in_branch = levels
    top = load16(in_branch, 0)
    for start in range(LANES, len(in_branch), LANES):
        top = maximum(top, load16(in_branch, start))
    if largest(top) == 0:
        return 0
    top, row = splat16(largest(top)), len(keys)
    for start in range(0, len(in_branch), LANES):
        branches = at_most(top, load16(in_branch, start))
        while branches:
            branch = start + lowest_bit(branches)
            branches &= branches - 1
            leaves = at_most(top, load16(in_leaf, branch * LANES))
            while leaves:
                first = (branch * LANES + lowest_bit(leaves)) * LEAF
                leaves &= leaves - 1
                points = at_most(top, load16(nearest, first)) | at_most(top, load16(nearest, first + LANES)) << LANES
                while points:
                    row = min(row, row_of(keys[first + lowest_bit(points)]))
                    points &= points - 1
    return row
