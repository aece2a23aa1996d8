import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rangeview._bins import add_neighbour
from rangeview._cpu.hashing import new_table, slot_of
from rangeview._launch import helper, serial


def mean_shift(centers: Tensor, groups: Tensor, grid: tuple, iterations: int) -> Tensor:
    """Bins are numbered as they first appear, so the clusters are too."""
    cluster = np.empty(len(centers), np.int64)
    bins, keys, table = _pooled(cluster, centers, groups, grid)
    merged = np.arange(len(bins))
    for _ in range(iterations):
        moved, parents = np.empty_like(bins), np.empty(len(bins), np.int64)
        _shift(moved, bins, keys, table, grid)
        bins, keys, table = _pooled(parents, moved, keys // grid[2] ** 2, grid)
        merged = parents[merged]
    return torch.from_numpy(merged.take(cluster))


def weighted_sums(values: Tensor, sigmas: Tensor, cluster: Tensor, count: int) -> tuple[Tensor, Tensor]:
    sums, weights = np.zeros((count, values.shape[1])), np.zeros(count)
    _add_weighted(sums, weights, values, sigmas, cluster)
    return torch.from_numpy(sums), torch.from_numpy(weights)


def _pooled(parents: np.ndarray, rows: Any, groups: Any, grid: tuple) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    bins, keys, table = np.empty((len(rows), 3)), np.empty(len(rows), np.int64), new_table(len(rows))
    count = _pool(parents, bins, keys, table, rows, groups, grid)
    return bins[:count], keys[:count], table


@helper
def _probe(key: int, keys: Any, table: Any) -> int:
    """The slot that holds a key, or the empty one where it belongs."""
    slot = slot_of(key, table)
    while table[slot] >= 0 and keys[table[slot]] != key:
        slot = (slot + 1) & (len(table) - 1)
    return slot


@serial
def _pool(parents: Any, bins: Any, keys: Any, table: Any, rows: Any, groups: Any, grid: tuple) -> int:
    """Pool centres, or bins with their counts, and return how many bins that makes."""
    bin_size, origin, side = grid
    count = 0
    for row in range(len(rows)):
        x, y, members = rows[row, 0], rows[row, 1], rows[row, 2] if rows.shape[1] > 2 else 1.0
        key = (groups[row] * side + math.floor(x / bin_size) - origin) * side + math.floor(y / bin_size) - origin
        slot = _probe(key, keys, table)
        if table[slot] < 0:
            table[slot], keys[count] = count, key
            bins[count, 0] = bins[count, 1] = bins[count, 2] = 0
            count += 1
        parents[row], parent = table[slot], bins[table[slot]]
        parent[0] += members * x
        parent[1] += members * y
        parent[2] += members
    for row in range(count):
        bins[row, 0] /= bins[row, 2]
        bins[row, 1] /= bins[row, 2]
    return count


@serial
def _shift(moved: Any, bins: Any, keys: Any, table: Any, grid: tuple) -> None:
    for row in range(len(bins)):
        own = bins[row]
        sums = (0.0, 0.0, own[2])
        for x in range(-1, 2):
            for y in range(-1, 2):
                other = table[_probe(keys[row] + x * grid[2] + y, keys, table)]
                if other >= 0 and other != row:
                    sums = add_neighbour(sums, own, bins[other], grid[0])
        moved[row, 0], moved[row, 1], moved[row, 2] = own[0] + sums[0] / sums[2], own[1] + sums[1] / sums[2], own[2]


@serial
def _add_weighted(sums: Any, weights: Any, values: Any, sigmas: Any, cluster: Any) -> None:
    for row in range(len(values)):
        weight, total = 1 / np.float64(sigmas[row]) ** 2, sums[cluster[row]]
        weights[cluster[row]] += weight
        for column in range(values.shape[1]):
            total[column] += weight * values[row, column]
