"""Greedy NMS in O(N log N). Waiting boxes form a heap, and kept ones are chained in a hierarchical hash grid.

Each level of the grid serves boxes of like size, so a huge box does not coarsen the cells of the others. A kept box is
a resident of its own level and a guest of every coarser one. A box's rivals are then the residents and guests of its
own level, and the residents of the coarser ones.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rangeview._cpu.hashing import new_table, slot_of
from rangeview._jit import BEV, outranks, pair_overlap, read_box, sigma_beside
from rangeview._launch import helper, serial

SIZE_RATIO = 4  # between the largest and the smallest box of a level
MAX_LEVELS = 16  # the last takes all the boxes that are left
LAST_CELL = 2.0**40  # cell coordinates are clamped to this, so that they stay exact
TINY = 1e-300
RESIDENTS, GUESTS = range(2)


def suppress(
    boxes: Tensor, weights: Tensor, sigmas: Tensor, limits: Tensor, groups: Tensor, rule: int, min_score: float
) -> Tensor:
    rows = boxes.shape[0]
    keep, compared, levels = np.zeros((3, rows), np.int64)
    cells = np.empty(MAX_LEVELS)
    depth = _assign_levels(levels, cells, boxes)
    grid = cells, new_table(rows, depth, 2), np.empty((depth, rows), np.int32)
    queue = np.empty(rows, np.int64), np.empty(rows), compared
    count = _sweep(keep, queue, levels, grid, boxes, weights, sigmas, limits, groups, rule, min_score)
    return torch.from_numpy(keep[:count].copy())


@serial
def _assign_levels(levels: Any, cells: Any, boxes: Any) -> int:
    """Give each box a level, 0 being the coarsest, and each level its cell size. Returns the number of levels.

    A cell is over twice the longest diagonal of its level, so that a box's rivals lie in 2 × 2 cells. A box without
    area overlaps nothing, and gets level −1.
    """
    largest = 0.0
    for row in range(len(boxes)):
        length, width = read_box(boxes, row)[3:5]
        levels[row] = 0 if length > 0 and width > 0 else -1
        if levels[row] == 0:
            largest = max(largest, length + width)
    depth = 0
    while largest > 0:
        cells[depth] = 2 * largest
        least = largest / SIZE_RATIO if depth + 1 < MAX_LEVELS else 0.0
        largest = 0.0
        for row in range(len(boxes)):
            length, width = read_box(boxes, row)[3:5]
            if levels[row] == depth and length + width < least:
                levels[row] += 1
                largest = max(largest, length + width)
        depth += 1
    return depth


@helper
def _sink(heap: Any, scores: Any, size: int, start: int) -> None:
    """Restore the heap below `start`. `scores` are in the heap's order. Unsigned indices need no wrapping."""
    place, one = np.uint64(start), np.uint64(1)
    row, score = heap[place], scores[place]
    while place + place + one < np.uint64(size):
        child = place + place + one
        if child + one < np.uint64(size):
            child += np.uint64(outranks(scores[child + one], heap[child + one], scores[child], heap[child]))
        if not outranks(scores[child], heap[child], score, row):
            break
        heap[place], scores[place] = heap[child], scores[child]
        place = child
    heap[place], scores[place] = row, score


@helper
def _in_cells(box: tuple, cell: float) -> tuple[float, float]:
    return min(max(box[0] / cell, -LAST_CELL), LAST_CELL), min(max(box[1] / cell, -LAST_CELL), LAST_CELL)


@helper
def _slot(group: int, x: int, y: int, table: Any) -> Any:
    return np.int64(slot_of((group * 1_000_003 + x) * 1_000_033 + y, table))


@helper
def _slots_around(box: tuple, group: int, cell: float, table: Any) -> tuple:
    """The slots of the 2 × 2 cells nearest to a box. No rival may be met twice, so a slot's repeats are −1."""
    x, y = _in_cells(box, cell)
    left, near = math.floor(x - 0.5), math.floor(y - 0.5)
    a, b = _slot(group, left, near, table), _slot(group, left, near + 1, table)
    c, d = _slot(group, left + 1, near, table), _slot(group, left + 1, near + 1, table)
    return a, -1 if b == a else b, -1 if c in (a, b) else c, -1 if d in (a, b, c) else d


@helper
def _insert(place: int, box: tuple, group: int, own_level: int, grid: tuple) -> None:
    cells, latest, earlier = grid
    for level in range(own_level + 1):
        table = latest[level, RESIDENTS if level == own_level else GUESTS]
        x, y = _in_cells(box, cells[level])
        slot = _slot(group, math.floor(x), math.floor(y), table)
        earlier[level, place], table[slot] = table[slot], place


@serial
def _sweep(
    keep: Any, queue: tuple, levels: Any, grid: tuple, boxes: Any, weights: Any, sigmas: Any, limits: Any, groups: Any,
    rule: int, min_score: float,
) -> int:  # fmt: skip
    """The best waiting box meets the boxes kept since its last turn. It is kept, dropped, or waits with a lower score.

    `latest` is the last kept box of each slot and `earlier` the one before each, both as places in `keep`.
    """
    heap, scores, compared = queue
    cells, latest, earlier = grid
    least_weight, widest = np.inf, 0.0
    for row in range(len(boxes)):
        heap[row], scores[row] = row, weights[row] / (2 * sigmas[row])
        least_weight, widest = min(least_weight, weights[row]), max(widest, limits[row])
    size, count = len(heap), 0
    for place in range(size // 2, -1, -1):
        _sink(heap, scores, size, place)
    while size and scores[0] >= min_score:
        row = heap[0]
        box, sigma, group, own_level = read_box(boxes, row), sigmas[row], groups[row], levels[row]
        for level in range(own_level + 1):
            slots = _slots_around(box, group, cells[level], latest[level, RESIDENTS])
            has_guests = level == own_level and level + 1 < len(latest)
            for kind in range(1 + has_guests):
                for slot in slots:
                    place = latest[level, kind, slot] if slot >= 0 else -1
                    while place >= compared[row] and sigma < np.inf:
                        rival, place = keep[place], earlier[level, place]
                        if groups[rival] == group:
                            iou = pair_overlap(read_box(boxes, rival), box, BEV)
                            sigma = sigma_beside(iou, sigma, sigmas[rival], limits[row], rule)
        if sigmas[row] < sigma < np.inf:
            sigmas[row], scores[0], compared[row] = sigma, weights[row] / (2 * sigma), count
        else:
            if sigma < np.inf:
                # No waiting box scores higher, which bounds its σ from below. A kept box that could not harm even a
                # copy of itself with that σ stays out of the grid, or a pile of them would take quadratic time.
                least_sigma = max(sigma * least_weight / weights[row], TINY) if least_weight > 0 else TINY
                if sigma_beside(1.0, least_sigma, sigma, widest, rule) > least_sigma:
                    _insert(count, box, group, own_level, grid)
                keep[count] = row
                count += 1
            size -= 1
            heap[0], scores[0] = heap[size], scores[size]
        _sink(heap, scores, size, 0)
    return count
