"""What the CPU and CUDA kernels do for each point of a range image. It is all float32, so that it vectorises well."""

import functools
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rangeview._launch import helper

ZERO, QUARTER, HALF, ONE = map(np.float32, (0, 0.25, 0.5, 1))
CELLS = np.float32(8192)  # of `row_tables`, for each unit of sine
# atan(t) / t in powers of t², highest first (Abramowitz and Stegun 4.4.49), in turns. libm's does not vectorise.
_SERIES = (0.0028662257, -0.0161657367, 0.0429096138, -0.07528964, 0.1065626393, -0.1420889944, 0.1999355085)
_A8, _A7, _A6, _A5, _A4, _A3, _A2, _A1, _A0 = (np.float32(term / math.tau) for term in (*_SERIES, -0.3333314528, 1))


@functools.lru_cache(32)
def row_tables(table: tuple[float, ...], device: torch.device) -> tuple[Tensor, Tensor]:
    """The sine of each row's lower edge, and for each cell of sines the highest row that it reaches."""
    edges = np.append(np.sin(np.radians(np.add(table[:-1], table[1:]) / 2)), -np.inf).astype(np.float32)
    tops = np.arange(2, 2 * CELLS + 4) / CELLS - 1  # a cell too high, against rounding
    first_rows = np.searchsorted(-edges, -tops).astype(np.int32)
    return torch.from_numpy(edges).to(device), torch.from_numpy(first_rows).to(device)


def as_float32(view: tuple) -> tuple:
    return tuple(np.float32(min(value, 1e38)) for value in view)


@helper
def locate(x: Any, y: Any, z: Any, left: Any, span: Any, width: Any, max_range: Any) -> tuple:
    """A point's range, the sine of its elevation, and its column or −1."""
    distance = np.float32(math.sqrt(x * x + y * y + z * z))
    turned = left - _azimuth(x, y)
    turned = turned + ONE if turned < ZERO else turned - ONE if turned >= ONE else turned
    seen = (turned <= span) & (distance > ZERO) & (distance <= max_range)
    column = min(turned * (width / span), width - ONE)
    return distance, z / distance if seen else ZERO, np.int32(column if seen else -ONE)


@helper
def _azimuth(x: Any, y: Any) -> Any:
    small, large = min(abs(x), abs(y)), max(abs(x), abs(y))
    t = small / large if large > ZERO else ZERO
    s = t * t
    angle = t * ((((((((_A8 * s + _A7) * s + _A6) * s + _A5) * s + _A4) * s + _A3) * s + _A2) * s + _A1) * s + _A0)
    angle = QUARTER - angle if abs(y) > abs(x) else angle
    angle = HALF - angle if x < ZERO else angle
    return -angle if y < ZERO else angle


@helper
def row_of(sine: Any, edges: Any, first_rows: Any) -> Any:
    sine = max(min(sine, ONE), -ONE)
    row = np.uint64(first_rows[np.uint32((sine + ONE) * CELLS)])  # unsigned indices need no test for wrapping
    while sine < edges[row]:
        row += np.uint64(1)
    return np.int64(row)


@helper
def claim(range_bits: Any, point: int) -> Any:
    """The least claim on a pixel is its nearest point's, for positive floats sort as their bits do."""
    return np.uint64(np.int64(range_bits) << 32 | point)


@helper
def vote_for(
    pixel: int, distance: Any, range_image: Any, labels: Any, scales: Any, cutoff: float, wraps: bool, gaps: Any,
    voters: Any,
) -> int:  # fmt: skip
    """One point's label. `gaps` and `voters` are scratch, a slot for each neighbour."""
    _, height, width = labels.shape
    cloud, row, column = pixel // (height * width), pixel // width % height, pixel % width
    reach, count, own = len(scales) // 2, 0, labels[cloud, row, column]
    if reach <= column < width - reach:  # the usual case is a window with one label
        mixed = False
        for y in range(max(row - reach, 0), min(row + reach + 1, height)):
            for x in range(column - reach, column + reach + 1):
                mixed |= (labels[cloud, y, x] != own) & (range_image[cloud, y, x] < np.inf)
        if not mixed:
            return max(own, -1)
    for y in range(max(row - reach, 0), min(row + reach + 1, height)):
        for step in range(-reach, reach + 1):
            x = column + step
            if not 0 <= x < width:
                if not wraps:
                    continue
                x %= width
            gap = ZERO
            if y != row or step != 0:
                gap = abs(range_image[cloud, y, x] - distance) * scales[y - row + reach, step + reach]
            if gap > cutoff or gap == np.inf or (count == len(gaps) and gap >= gaps[count - 1]):
                continue
            count = min(count + 1, len(gaps))
            slot = count - 1
            while slot > 0 and gap < gaps[slot - 1]:
                gaps[slot], voters[slot] = gaps[slot - 1], voters[slot - 1]
                slot -= 1
            gaps[slot], voters[slot] = gap, labels[cloud, y, x]
    winner, most = -1, 0
    for slot in range(count):
        votes = 0
        for other in range(slot, count):
            votes += voters[other] == voters[slot]
        if voters[slot] >= 0 and (votes > most or (votes == most and voters[slot] < winner)):
            winner, most = voters[slot], votes
        if 2 * most > count:
            break
    return winner
