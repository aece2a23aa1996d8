"""Hard voxelisation on the CPU: one pass numbers the voxels through a hash table, and a second copies the points."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from linkconv._cpu.memory import empty
from linkconv._launch import serial

GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)  # Fibonacci hashing: the product's top bits are well mixed


def fill_voxels(
    points: Tensor, size: list[float], low: list[float], shape: list[int], max_points: int, max_voxels: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    most = min(max_voxels, len(points))
    bits = (4 * most + 1).bit_length()  # a sparse table keeps the branches of its search predictable
    table, keys = np.full(2**bits, -1, np.int32), np.empty(most, np.int64)
    cells, inverse = np.empty((most, 3), np.int32), np.empty(len(points), np.int64)
    grid = torch.tensor([low, size, shape], dtype=points.dtype, device="cpu")
    count = _number_voxels(inverse, cells, keys, table, 64 - bits, points, grid, tuple(shape))
    voxels = empty(count, max_points, points.shape[1], dtype=points.dtype).zero_()
    counts = np.zeros(count, np.int32)
    _copy_points(voxels, counts, points, inverse)
    return voxels, torch.from_numpy(cells[:count]), torch.from_numpy(counts), torch.from_numpy(inverse)


@serial
def _number_voxels(
    inverse: Any, cells: Any, keys: Any, table: Any, shift: int, points: Any, grid: Any, shape: tuple[int, ...]
) -> int:
    low, size, end = grid[0], grid[1], grid[2]
    count, last_slot = 0, np.uint64(len(table) - 1)
    for row in range(np.uint64(len(points))):
        x = (points[row, 0] - low[0]) / size[0]
        y = (points[row, 1] - low[1]) / size[1]
        z = (points[row, 2] - low[2]) / size[2]
        if not ((x >= 0) & (x < end[0]) & (y >= 0) & (y < end[1]) & (z >= 0) & (z < end[2])):
            inverse[row] = -1
            continue
        key = (np.int64(x) * shape[1] + np.int64(y)) * shape[2] + np.int64(z)
        slot = (np.uint64(key) * GOLDEN_RATIO) >> np.uint64(shift)
        while table[slot] >= 0 and keys[np.uint64(table[slot])] != key:
            slot = (slot + np.uint64(1)) & last_slot
        if table[slot] < 0 and count < len(keys):
            table[slot], keys[count] = count, key
            cells[count, 0], cells[count, 1], cells[count, 2] = np.int32(x), np.int32(y), np.int32(z)
            count += 1
        inverse[row] = table[slot]
    return count


@serial
def _copy_points(voxels: Any, counts: Any, points: Any, inverse: Any) -> None:
    for row in range(np.uint64(len(points))):
        voxel = np.uint64(inverse[row])
        if inverse[row] >= 0 and counts[voxel] < voxels.shape[1]:
            slot = np.uint64(counts[voxel])
            for channel in range(np.uint64(points.shape[1])):
                voxels[voxel, slot, channel] = points[row, channel]
            counts[voxel] += 1
