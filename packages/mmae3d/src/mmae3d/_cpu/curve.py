"""Sorts points along a Z-order curve. A key has a point's cell in its high half and its index in the low half."""

from typing import Any

import numpy as np

from mmae3d._launch import helper

CELLS = 1024  # along each axis; also the radix of the sort
UNSORTED = 128  # so few points are quicker to scan than to sort
SAMPLE = 1024  # points that set the extent of a cloud's curve; the others are clamped to it
PROBE = 16  # the step of the search for crowded cells and equal points


@helper
def row_of(key: int) -> int:
    return key & 0xFFFFFFFF


@helper
def curve_key(point: Any, frame: Any) -> int:
    """The key of a point with index 0. `frame` is the curve's corner, and its cells per unit of length."""
    code = 0
    for axis in range(3):
        cell = int(min(max((point[axis] - frame[axis]) * frame[3], 0.0), CELLS - 1.0))
        cell = (cell | cell << 16) & 0x030000FF
        cell = (cell | cell << 8) & 0x0300F00F
        cell = (cell | cell << 4) & 0x030C30C3
        code |= ((cell | cell << 2) & 0x09249249) << axis
    return code << 32


@helper
def is_crowded(keys: Any, start: int) -> bool:
    """Whether over `UNSORTED` sorted keys, from `start` on, share one cell."""
    return 0 <= start < len(keys) - UNSORTED and _same_cell(keys[start], keys[start + UNSORTED])


@helper
def sort_cloud(keys: Any, points: Any, frame: Any, copies: int, scratch: tuple) -> int:
    """Sort a cloud's keys, and return how many are left. Of many equal points, only the first `copies` stay.

    One far point can put all the others in one cell, so each crowded cell is sorted again along a curve of its own.
    """
    spare, counts, cell_frame = scratch
    _sort(keys, points, True, frame, spare, counts)
    done = kept = 0
    for probe in range(0, len(keys) - PROBE, PROBE):
        if probe < done or not _same_cell(keys[probe], keys[probe + PROBE]):
            continue
        if is_crowded(keys, probe) or _same_point(keys[probe], keys[probe + PROBE], points):
            start = probe
            while start > done and _same_cell(keys[start - 1], keys[probe]):
                start -= 1
            kept = _move(keys, done, start, kept)
            done = _cell_end(keys, probe)
            cell = keys[probe] - row_of(keys[probe])
            _sort_crowd(keys[start:done], points, cell_frame, spare, counts)
            previous, repeats = keys[start], 0
            for key in keys[start:done]:  # the sorts are stable, so the lowest indices of equal points come first
                repeats = repeats + 1 if _same_point(key, previous, points) else 1
                previous = key
                if repeats <= copies:
                    keys[kept] = cell | row_of(key)
                    kept += 1
    return _move(keys, done, len(keys), kept)


@helper
def _move(keys: Any, start: int, end: int, target: int) -> int:
    """Move `keys[start:end]` down to `target`, and return their new end."""
    for offset in range(end - start if target < start else 0):
        keys[target + offset] = keys[start + offset]
    return target + end - start


@helper
def _sort_crowd(keys: Any, points: Any, frame: Any, spare: Any, counts: Any) -> None:
    """Split crowded cells, depth first, until each holds few points or only equal ones."""
    start = 0
    while start < len(keys):
        cell = keys[start : _cell_end(keys, start)]
        if len(cell) > UNSORTED:
            _sort(cell, points, False, frame, spare, counts)
            if not _same_cell(cell[0], cell[-1]):
                continue
        start += len(cell)


@helper
def _same_point(key: int, other: int, points: Any) -> bool:
    a, b = points[row_of(key)], points[row_of(other)]
    return a[0] == b[0] and a[1] == b[1] and a[2] == b[2]


@helper
def _same_cell(key: int, other: int) -> bool:
    return key >> 32 == other >> 32


@helper
def _cell_end(keys: Any, start: int) -> int:
    end = start + 1
    while end < len(keys) and _same_cell(keys[start], keys[end]):
        end += 1
    return end


@helper
def _sort(keys: Any, points: Any, is_whole: bool, frame: Any, spare: Any, counts: Any) -> None:
    """Radix sort along a curve that spans the keys' points. The keys of a whole cloud must be in index order."""
    step = 1 + len(keys) // SAMPLE if is_whole else 1
    extent = 1e-300
    for axis in range(3):
        low = high = points[row_of(keys[0]), axis]
        for place in range(0, len(keys), step):
            value = points[row_of(keys[place]), axis]
            low, high = min(low, value), max(high, value)
        frame[axis] = low
        extent = max(extent, np.float64(high) - low)
    frame[3] = CELLS / extent
    source, target = spare[: len(keys)], keys
    for place in range(len(keys)):
        row = place if is_whole else row_of(keys[place])
        source[place] = curve_key(points[row], frame) | row
    for shift in range(32, 62, 10):
        for digit in range(CELLS):
            counts[digit] = 0
        for key in source:
            counts[key >> shift & CELLS - 1] += 1
        total = 0
        for digit in range(CELLS):
            counts[digit], total = total, total + counts[digit]
        for key in source:
            digit = key >> shift & CELLS - 1
            target[counts[digit]] = key
            counts[digit] += 1
        source, target = target, source
