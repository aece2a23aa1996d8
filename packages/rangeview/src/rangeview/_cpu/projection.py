import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rangeview._checks import check_projection_indices
from rangeview._cpu.parts import parts_for
from rangeview._launch import serial, share, threaded
from rangeview._pixels import as_float32, claim, locate, row_of, row_tables, vote_for
from rangeview._reference import projection as reference

CHUNK = 512  # points whose scratch stays in the first-level cache
PADDING = 32  # keeps one thread's scratch off the next one's cache lines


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
    parts = parts_for(len(points), 8000)
    scratch, columns = np.empty((parts, 4, CHUNK), np.float32), np.empty((parts, CHUNK), np.int32)
    tables = row_tables(table, points.device)
    _find_pixels(parts, pixel, ranges, points, batch, laser, *tables, as_float32(view), scratch, columns)
    places = index.numpy().ravel()
    _keep_nearest(places, places.view(np.uint64), pixel, ranges.numpy().view(np.int32))


def laser_ids(points: Tensor, batch: Tensor, clouds: int, sines: Tensor, tolerance: float) -> Tensor:
    ids = batch.new_empty(len(points))
    _count_rings(ids, points, batch, sines, tolerance, np.zeros((clouds, 4)))
    return ids


def take_rows(rows: Tensor, index: Tensor, fill: float) -> Tensor:
    if rows.dtype not in (torch.float32, torch.float64, torch.int64):
        return reference.take_rows(rows, index, fill)
    out, channels = rows.new_empty(index.shape[0], rows.shape[1]), rows.shape[1]
    unrolled = (0,) * channels if 0 < channels <= 5 else np.empty(channels)  # a tuple's length is compiled in
    is_stray = np.zeros(1, np.bool_)
    _copy_rows(parts_for(out.numel(), 20_000), out, rows, index, rows.new_full((channels,), fill), unrolled, is_stray)
    if is_stray[0]:
        check_projection_indices(index, len(rows))
    return out


def vote(
    pixel: Tensor, ranges: Tensor, range_image: Tensor, labels: Tensor, scales: Tensor, neighbours: int, cutoff: float,
    wraps: bool,
) -> Tensor:  # fmt: skip
    out, parts = pixel.new_empty(len(pixel)), parts_for(len(pixel), 1000)
    gaps, voters = ranges.new_empty(parts, PADDING, neighbours), pixel.new_empty(parts, PADDING, neighbours)
    _vote(parts, out, pixel, ranges, range_image, labels, scales, cutoff, wraps, gaps, voters)
    return out


@threaded
def _find_pixels(
    part: int, parts: int, pixel: Any, ranges: Any, points: Any, batch: Any, laser: Any, edges: Any, first_rows: Any,
    view: tuple, scratch: Any, all_columns: Any,
) -> None:  # fmt: skip
    xs, ys, zs, sines = scratch[part, 0], scratch[part, 1], scratch[part, 2], scratch[part, 3]
    columns = all_columns[part]
    part_start, part_end = share(len(points), part, parts)
    left, span, width, max_range = view
    for start in range(part_start, part_end, CHUNK):
        end = min(start + CHUNK, part_end)
        chunk, distances, pixels = points[start:end], ranges[start:end], pixel[start:end]
        for i in range(len(chunk)):
            xs[i], ys[i], zs[i] = chunk[i, 0], chunk[i, 1], chunk[i, 2]
        for i in range(len(chunk)):  # the loop that vectorises
            distances[i], sines[i], columns[i] = locate(xs[i], ys[i], zs[i], left, span, width, max_range)
        for i in range(len(chunk)):
            if columns[i] < 0:
                pixels[i] = -1
                continue
            row = laser[start + i] if len(laser) else -1
            if row < 0:
                row = row_of(sines[i], edges, first_rows)
            if len(batch):
                row += batch[start + i] * len(edges)
            pixels[i] = row * np.int64(width) + columns[i]


@serial
def _keep_nearest(index: Any, claims: Any, pixel: Any, range_bits: Any) -> None:
    """`claims` is `index`, seen as unsigned: so −1 is the greatest claim."""
    for place in range(len(index)):
        index[place] = -1
    for point in range(len(pixel)):
        if pixel[point] >= 0:
            claims[pixel[point]] = min(claims[pixel[point]], claim(range_bits[point], point))
    for place in range(len(index)):
        index[place] = np.int32(index[place])


@threaded
def _copy_rows(part: int, parts: int, out: Any, rows: Any, index: Any, fill: Any, channels: Any, is_stray: Any) -> None:
    start, end = share(len(index), part, parts)
    needed = np.uint64(0)
    for row in range(np.uint64(start), np.uint64(end)):
        place = np.uint64(index[row])  # so that a negative index is past the end too
        source = rows[place] if place < np.uint64(len(rows)) else fill
        needed = max(needed, place + np.uint64(1))  # −1 wraps to 0
        for channel in range(len(channels)):
            out[row, channel] = source[channel]
    if needed > np.uint64(len(rows)):
        is_stray[0] = True


@serial
def _count_rings(ids: Any, points: Any, batch: Any, sines: Any, tolerance: float, states: Any) -> None:
    """A cloud's state is its last x and y, its ring, and by how much its elevations exceed the tolerance in sum."""
    start, lost = 0, False
    while start < len(points):
        cloud = batch[start] if len(batch) else 0
        state = states[cloud]
        last_x, last_y, ring, excess = state[0], state[1], int(state[2]), state[3]
        while start < len(points) and (len(batch) == 0 or batch[start] == cloud):
            x, y, z = points[start, 0], points[start, 1], points[start, 2]
            squared, ids[start] = x * x + y * y + z * z, -1
            if squared > 0:
                if last_y < 0 <= y and last_x * y > last_y * x:
                    ring += 1
                excess += abs(z / math.sqrt(squared) - sines[ring]) - tolerance if ring < len(sines) else np.inf
                last_x, last_y, ids[start] = x, y, ring
            start += 1
        state[0], state[1], state[2], state[3] = last_x, last_y, ring, excess
        lost |= excess > 0
    for point in range(len(points) if lost else 0):
        if states[batch[point] if len(batch) else 0, 3] > 0:
            ids[point] = -1


@threaded
def _vote(
    part: int, parts: int, out: Any, pixel: Any, ranges: Any, range_image: Any, labels: Any, scales: Any, cutoff: float,
    wraps: bool, gaps: Any, voters: Any,
) -> None:  # fmt: skip
    start, end = share(len(pixel), part, parts)
    for i in range(start, end):
        out[i] = -1
        if pixel[i] >= 0:
            out[i] = vote_for(
                pixel[i], ranges[i], range_image, labels, scales, cutoff, wraps, gaps[part, 0], voters[part, 0]
            )
