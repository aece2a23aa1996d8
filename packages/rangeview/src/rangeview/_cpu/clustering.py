"""Indices are made unsigned where that spares the test for wrapping around."""

from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from torch import Tensor

from rangeview._bins import pull
from rangeview._cpu.hashing import new_table, slot_of
from rangeview._cpu.parts import parts_for
from rangeview._launch import helper, serial, share, threaded


def mean_shift(centers: Tensor, groups: Tensor, grid: tuple, iterations: int) -> Tensor:
    """Bins are numbered as they first appear, so the clusters are too."""
    rows = centers.shape[0]
    cluster, bins, keys = np.empty(rows, np.int64), np.empty((rows, 3)), np.empty(rows, np.int64)
    table = new_table(rows)
    count = _pool_centers(cluster, bins, keys, table, centers.reshape(-1), groups, grid)
    _iterate(cluster, bins, keys, table, count, np.empty((count, 3)), np.empty((2, count), np.int64), grid, iterations)
    return torch.from_numpy(cluster)


def fuse(values: Tensor, sigmas: Tensor, cluster: Tensor, count: int) -> tuple[Tensor, Tensor]:
    means, fused = values.new_empty(count, values.shape[1]), values.new_empty(count)
    parts = parts_for(len(cluster), 4000 + 2 * count)  # each thread has sums of its own, which must be worth adding up
    sums = np.zeros((parts, count + 8, values.shape[1] // 4 * 4 + 4))  # the last column is for the weights
    _sum_weighted(parts, sums, values, sigmas, cluster)
    _divide(means, fused, sums)
    return means, fused


@helper
def _key(group: int, x: float, y: float, grid: tuple) -> Any:
    bin_size, origin, side = grid
    return (group * side + np.int64(np.floor(x / bin_size)) - origin) * side + np.int64(np.floor(y / bin_size)) - origin


@helper
def _probe(key: int, keys: Any, table: Any) -> Any:
    """The slot that holds a key, or the empty one where it belongs."""
    slot = slot_of(key, table)
    while table[slot] >= 0 and keys[np.uint32(table[slot])] != key:
        slot = (slot + np.uint64(1)) & np.uint64(len(table) - 1)
    return slot


@helper
def _add(key: int, x: float, y: float, members: float, bins: Any, keys: Any, table: Any, count: int) -> tuple:
    """Add to the sums of a key's bin. Returns that bin, and how many bins there now are."""
    slot = _probe(key, keys, table)
    if table[slot] < 0:
        table[slot], keys[count] = count, key
        bins[count, 0] = bins[count, 1] = bins[count, 2] = 0
        count += 1
    row = np.uint32(table[slot])
    bins[row, 0] += members * x
    bins[row, 1] += members * y
    bins[row, 2] += members
    return row, count


@serial
def _pool_centers(cluster: Any, bins: Any, keys: Any, table: Any, xy: Any, groups: Any, grid: tuple) -> int:
    for row in range(len(cluster)):  # apart from the next loop, so that it vectorises
        cluster[row] = _key(groups[row], xy[2 * row], xy[2 * row + 1], grid)
    count = 0
    for row in range(len(cluster)):
        cluster[row], count = _add(cluster[row], xy[2 * row], xy[2 * row + 1], 1.0, bins, keys, table, count)
    return count


@serial
def _iterate(
    cluster: Any, bins: Any, keys: Any, table: Any, count: int, moved: Any, scratch: Any, grid: tuple, iterations: int
) -> None:
    """`merged` follows each of the first bins to its present one."""
    merged, parents, side = scratch[0], scratch[1], grid[2]
    for row in range(count):
        merged[row] = row
    for _ in range(iterations):
        for row in range(count):
            bins[row, 0] /= bins[row, 2]
            bins[row, 1] /= bins[row, 2]
            moved[row, 0], moved[row, 1], moved[row, 2] = 0, 0, bins[row, 2]
        for row in range(count):
            for step in (1, side - 1, side, side + 1):  # half the neighbours, for each pair pulls both ways
                other = table[_probe(keys[row] + step, keys, table)]
                if other >= 0:
                    dx, dy, kernel = pull(bins[row], bins[other], grid[0])
                    for target, weight in ((row, kernel * bins[other, 2]), (np.int64(other), -kernel * bins[row, 2])):
                        moved[target, 0] += weight * dx
                        moved[target, 1] += weight * dy
                        moved[target, 2] += abs(weight)
        for row in range(count - 1, -1, -1):  # last in, first out, so that no probe meets a gap
            table[_probe(keys[row], keys, table)] = -1
        before, count = count, 0
        for row in range(before):  # in place: there are never more new bins than old ones read
            x, y = bins[row, 0] + moved[row, 0] / moved[row, 2], bins[row, 1] + moved[row, 1] / moved[row, 2]
            key = _key(keys[row] // (side * side), x, y, grid)
            parents[row], count = _add(key, x, y, bins[row, 2], bins, keys, table, count)
        for row in range(len(merged)):
            merged[row] = parents[merged[row]]
    for row in range(len(cluster)):
        cluster[row] = merged[np.uint64(cluster[row])]


@intrinsic
def _add_four(_: Any, totals: Any, values: Any, start: Any, weight: Any) -> Any:
    """`totals[start:][:4] += weight * values[start:][:4]`, as one vector. LLVM leaves such short loops scalar."""

    def emit(context: Any, builder: Any, signature: Any, arguments: list) -> None:
        def address(which: int) -> Any:
            data = context.make_array(signature.args[which])(context, builder, arguments[which]).data
            four = ir.VectorType(context.get_value_type(signature.args[which].dtype), 4)
            return builder.bitcast(builder.gep(data, [arguments[2]]), four.as_pointer())

        total, terms = builder.load(address(0), align=8), builder.load(address(1), align=4)
        weights = total.type(ir.Undefined)
        for lane in range(4):
            weights = builder.insert_element(weights, arguments[3], ir.IntType(32)(lane))
        builder.store(builder.fadd(total, builder.fmul(weights, builder.fpext(terms, total.type))), address(0), align=8)

    return types.void(totals, values, types.intp, types.float64), emit


@threaded
def _sum_weighted(part: int, parts: int, sums: Any, values: Any, sigmas: Any, cluster: Any) -> None:
    (start, end), columns, own = share(len(values), part, parts), values.shape[1], sums[part]
    for row in range(np.uint64(start), np.uint64(end)):
        weight = 1 / np.float64(sigmas[row]) ** 2 if 0 < sigmas[row] < np.inf else np.nan
        total, terms, column = own[np.uint64(cluster[row])], values[row], 0
        total[-1] += weight
        while column + 4 <= columns:
            _add_four(total, terms, column, weight)
            column += 4
        while column < columns:
            total[column] += weight * terms[column]
            column += 1


@serial
def _divide(means: Any, fused: Any, sums: Any) -> None:
    for row in range(len(means)):
        total = sums[0, row]
        for part in range(1, len(sums)):
            for column in range(len(total)):
                total[column] += sums[part, row, column]
        fused[row] = 1 / np.sqrt(total[-1])
        for column in range(means.shape[1]):
            means[row, column] = total[column] / total[-1] if total[-1] != 0 else 0
