"""The ops as Numba CUDA kernels. Sorts, scans, gathers and sums are left to torch's own."""

from typing import Any

import numpy as np
import torch
from numba import cuda
from torch import Tensor

from rangeview._bins import pull
from rangeview._jit import BEV, contains, outranks, pair_overlap, read_box, sigma_beside
from rangeview._launch import run_numba
from rangeview._pixels import as_float32, claim, locate, row_of, row_tables, vote_for
from rangeview._reference import clustering, fuse, laser_ids, take_rows

__all__ = ["fuse", "laser_ids", "take_rows"]  # the ops that are taken as they are

WAITING, CHOSEN, KEPT, DROPPED = range(4)
UNCLAIMED = 2**63 - 1


def box_overlap(out: Tensor, a: Tensor, b: Tensor, kind: int, paired: bool) -> None:
    run_numba(_overlaps, out.numel(), out, a, b, kind, paired)


def points_in_boxes(
    first: Tensor, counts: Tensor, points: Tensor, batch: Tensor, frames: Tensor, box_batch: Tensor
) -> None:
    run_numba(_find_boxes, len(points), first, counts, points, batch, frames, box_batch)


def project(
    index: Tensor,
    pixel: Tensor,
    ranges: Tensor,
    points: Tensor,
    batch: Tensor,
    laser: Tensor,
    table: tuple,
    view: tuple,
) -> None:
    claims, tables = index.view(-1).fill_(UNCLAIMED), row_tables(table, points.device)
    run_numba(_find_pixels, len(points), pixel, ranges, points, batch, laser, *tables, *as_float32(view))
    run_numba(_claim_pixels, len(points), claims, pixel, ranges.view(torch.int32))
    claims.copy_(claims.int())  # the low half: the point, or −1


def vote(
    pixel: Tensor, ranges: Tensor, range_image: Tensor, labels: Tensor, scales: Tensor, neighbours: int, cutoff: float,
    wraps: bool,
) -> Tensor:  # fmt: skip
    out = pixel.new_full(pixel.shape, -1)
    gaps, voters = ranges.new_empty(len(pixel), neighbours), pixel.new_empty(len(pixel), neighbours)
    run_numba(_vote, len(pixel), out, pixel, ranges, range_image, labels, scales, cutoff, wraps, gaps, voters)
    return out


def mean_shift(centers: Tensor, groups: Tensor, grid: tuple, iterations: int) -> Tensor:
    def shifted(bins: Tensor, keys: Tensor, grid: tuple) -> Tensor:
        moved = bins.clone(memory_format=torch.contiguous_format)
        run_numba(_shift, len(bins), moved, bins, keys, grid[0], grid[2])
        return moved

    return clustering.mean_shift(centers, groups, grid, iterations, shifted)


def suppress(
    boxes: Tensor, weights: Tensor, sigmas: Tensor, limits: Tensor, groups: Tensor, rule: int, min_score: float
) -> Tensor:
    """Scores only fall, so a box that no better waiting box could harm is final. Each round keeps all such at once."""
    ordered, members = groups.sort(stable=True)
    rivals = members, torch.searchsorted(ordered, groups), torch.searchsorted(ordered, groups, right=True)
    states = torch.where(weights / (2 * sigmas) < min_score, DROPPED, WAITING)
    while (states == WAITING).any():
        chosen, scores = states.clone(), weights / (2 * sigmas)
        run_numba(_choose, len(boxes), chosen, states, boxes, scores, sigmas, limits, *rivals, rule)
        run_numba(_give_way, len(boxes), sigmas, chosen, boxes, scores, limits, *rivals, rule)
        states = chosen.masked_fill(chosen == CHOSEN, KEPT)
        states.masked_fill_(sigmas.isinf() | (weights / (2 * sigmas) < min_score), DROPPED)
    keep = (states == KEPT).nonzero()[:, 0]
    return keep[(weights / (2 * sigmas))[keep].argsort(descending=True, stable=True)]


def _overlaps(out: Any, a: Any, b: Any, kind: int, paired: bool) -> None:
    for pair in range(cuda.grid(1), out.size, cuda.gridsize(1)):
        row, column = pair // out.shape[1], pair % out.shape[1]
        out[row, column] = pair_overlap(read_box(a, row), read_box(b, row if paired else column), kind)


def _find_boxes(first: Any, counts: Any, points: Any, batch: Any, frames: Any, box_batch: Any) -> None:
    for row in range(cuda.grid(1), len(points), cuda.gridsize(1)):
        for box in range(len(frames) - 1, -1, -1):
            if batch[row] == box_batch[box] and contains(frames[box], points[row, 0], points[row, 1], points[row, 2]):
                cuda.atomic.add(counts, box, 1)
                first[row] = box


def _find_pixels(
    pixel: Any, ranges: Any, points: Any, batch: Any, laser: Any, edges: Any, first_rows: Any, left: Any, span: Any,
    width: Any, max_range: Any,
) -> None:  # fmt: skip
    for i in range(cuda.grid(1), len(points), cuda.gridsize(1)):
        ranges[i], sine, column = locate(points[i, 0], points[i, 1], points[i, 2], left, span, width, max_range)
        row = laser[i] if len(laser) and laser[i] >= 0 else row_of(sine, edges, first_rows)
        cloud = batch[i] if len(batch) else 0
        pixel[i] = (cloud * len(edges) + row) * np.int64(width) + column if column >= 0 else -1


def _claim_pixels(claims: Any, pixel: Any, range_bits: Any) -> None:
    for point in range(cuda.grid(1), len(pixel), cuda.gridsize(1)):
        if pixel[point] >= 0:
            cuda.atomic.min(claims, pixel[point], np.int64(claim(range_bits[point], point)))


def _vote(
    out: Any, pixel: Any, ranges: Any, range_image: Any, labels: Any, scales: Any, cutoff: float, wraps: bool,
    gaps: Any, voters: Any,
) -> None:  # fmt: skip
    for i in range(cuda.grid(1), len(pixel), cuda.gridsize(1)):
        if pixel[i] >= 0:
            out[i] = vote_for(pixel[i], ranges[i], range_image, labels, scales, cutoff, wraps, gaps[i], voters[i])


def _shift(moved: Any, bins: Any, keys: Any, bin_size: float, side: int) -> None:
    for row in range(cuda.grid(1), len(bins), cuda.gridsize(1)):
        sum_x = sum_y = total = 0.0
        for x in range(-1, 2):
            first, other, end = keys[row] + x * side - 1, 0, len(keys)
            while other < end:  # one search finds three neighbours, for their keys are consecutive
                middle = (other + end) // 2
                other, end = (middle + 1, end) if keys[middle] < first else (other, middle)
            while other < len(keys) and keys[other] <= first + 2:
                dx, dy, kernel = pull(bins[row], bins[other], bin_size)
                weight = kernel * bins[other, 2]
                sum_x, sum_y, total = sum_x + weight * dx, sum_y + weight * dy, total + weight
                other += 1
        moved[row, 0] += sum_x / total
        moved[row, 1] += sum_y / total


def _choose(
    chosen: Any, states: Any, boxes: Any, scores: Any, sigmas: Any, limits: Any, members: Any, starts: Any, ends: Any,
    rule: int,
) -> None:  # fmt: skip
    """A box also waits for the better ones that it could harm, or its effect on them would come out of turn."""
    for row in range(cuda.grid(1), len(boxes), cuda.gridsize(1)):
        if states[row] == WAITING:
            chosen[row], box = CHOSEN, read_box(boxes, row)
            for place in range(starts[row], ends[row]):
                rival = members[place]
                if states[rival] == WAITING and outranks(scores[rival], rival, scores[row], row):
                    iou, limit = pair_overlap(read_box(boxes, rival), box, BEV), max(limits[row], limits[rival])
                    if sigma_beside(iou, sigmas[row], sigmas[rival], limit, rule) > sigmas[row]:
                        chosen[row] = WAITING
                        break


def _give_way(
    sigmas: Any, states: Any, boxes: Any, scores: Any, limits: Any, members: Any, starts: Any, ends: Any, rule: int
) -> None:
    for row in range(cuda.grid(1), len(boxes), cuda.gridsize(1)):
        if states[row] == WAITING:
            box = read_box(boxes, row)
            for place in range(starts[row], ends[row]):
                rival = members[place]
                if states[rival] == CHOSEN and outranks(scores[rival], rival, scores[row], row):
                    iou = pair_overlap(read_box(boxes, rival), box, BEV)
                    sigmas[row] = sigma_beside(iou, sigmas[row], sigmas[rival], limits[row], rule)
