"""Greedy NMS in O(N log N). Waiting boxes form a heap, and kept ones are chained in a hash grid."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rangeview._cpu.hashing import new_table, slot_of
from rangeview._launch import helper, serial
from rangeview._overlap import BEV, pair_overlap, read_box
from rangeview._suppression import outranks, sigma_beside


def suppress(
    boxes: Tensor, weights: Tensor, sigmas: Tensor, limits: Tensor, groups: Tensor, rule: int, min_score: float
) -> Tensor:
    scores = (weights / (2 * sigmas)).numpy()
    keep, earlier, compared = np.zeros((3, len(boxes)), np.int64)
    grid = new_table(len(boxes)), earlier, compared
    count = _sweep(keep, np.arange(len(boxes)), scores, grid, boxes, weights, sigmas, limits, groups, rule, min_score)
    return torch.from_numpy(keep[:count].copy())


@helper
def _sink(heap: Any, size: int, place: int, scores: Any) -> None:
    row = heap[place]
    while 2 * place + 1 < size:
        child = 2 * place + 1
        if child + 1 < size:
            child += outranks(scores[heap[child + 1]], heap[child + 1], scores[heap[child]], heap[child])
        if not outranks(scores[heap[child]], heap[child], scores[row], row):
            break
        heap[place], place = heap[child], child
    heap[place] = row


@helper
def _slot(group: int, x: int, y: int, latest: Any) -> Any:
    return np.int64(slot_of((group * 1_000_003 + x) * 1_000_033 + y, latest))


@serial
def _sweep(
    keep: Any, heap: Any, scores: Any, grid: tuple, boxes: Any, weights: Any, sigmas: Any, limits: Any, groups: Any,
    rule: int, min_score: float,
) -> int:  # fmt: skip
    """The best waiting box meets the boxes kept since its last turn. It is kept, dropped, or waits with a lower score.

    `latest` is the last kept box of each slot and `earlier` the one before each, both as places in `keep`.
    """
    latest, earlier, compared = grid
    cell = 1e-9  # over twice the longest diagonal, so that a box's rivals lie in 2 × 2 cells
    for row in range(len(boxes)):
        cell = max(cell, 2 * (boxes[row, 3] + boxes[row, 4]), 1e-12 * (abs(boxes[row, 0]) + abs(boxes[row, 1])))
    size, count = len(heap), 0
    for place in range(size // 2, -1, -1):
        _sink(heap, size, place, scores)
    while size and scores[heap[0]] >= min_score:
        row = heap[0]
        box, sigma = read_box(boxes, row), sigmas[row]
        x, y = box[0] / cell, box[1] / cell
        group, left, near = groups[row], math.floor(x - 0.5), math.floor(y - 0.5)
        a, b = _slot(group, left, near, latest), _slot(group, left, near + 1, latest)
        c, d = _slot(group, left + 1, near, latest), _slot(group, left + 1, near + 1, latest)
        # Cells may share a slot, and no rival may be met twice.
        for slot in a, -1 if b == a else b, -1 if c in (a, b) else c, -1 if d in (a, b, c) else d:
            place = latest[slot] if slot >= 0 else -1
            while place >= compared[row] and sigma < np.inf:
                rival, place = keep[place], earlier[place]
                if groups[rival] == groups[row]:
                    iou = pair_overlap(read_box(boxes, rival), box, BEV)
                    sigma = sigma_beside(iou, sigma, sigmas[rival], limits[row], rule)
        if sigmas[row] < sigma < np.inf:
            sigmas[row], scores[row], compared[row] = sigma, weights[row] / (2 * sigma), count
        else:
            if sigma < np.inf:
                slot = _slot(groups[row], math.floor(x), math.floor(y), latest)
                keep[count], earlier[count], latest[slot] = row, latest[slot], count
                count += 1
            size -= 1
            heap[0] = heap[size]
        _sink(heap, size, 0, scores)
    return count
