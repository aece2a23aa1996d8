"""Keys and neighbour tables on the CPU. Along sorted keys, finding a tap's neighbours is a merge, with no hashing."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from linkconv._cells import (
    NO_CELL,
    Numbers,
    block_key,
    column_offset,
    corner_key,
    lower_bound,
    unpack,
    write_reached_keys,
)
from linkconv._cpu.memory import empty
from linkconv._keys import KeyLayout
from linkconv._launch import helper, serial, share, thread_count, threaded
from linkconv._window import Window

CHUNK = 1024  # rows whose keys stay in the nearest cache while every tap is looked up
SKIP = 4  # how many keys a cursor passes without a branch


def block_keys(coords: Tensor, size: int, layout: KeyLayout) -> Tensor:
    keys = empty(len(coords), dtype=torch.int64)
    _block_keys(thread_count(), keys, coords, size, layout.flat)
    return keys


def reached_keys(coords: Tensor, window: Window, transposed: bool, layout: KeyLayout) -> Tensor:
    fan_out = window.fan_out(transposed)
    keys = empty(len(coords) * math.prod(fan_out), dtype=torch.int64)
    _reached_keys(thread_count(), keys, coords, window.flat, fan_out, window.periods, transposed, layout.flat)
    return keys


def sort_keys(keys: Tensor, layout: KeyLayout) -> tuple[Tensor, Tensor]:
    values, rows, row_bits = keys.numpy(), np.arange(len(keys)), len(keys).bit_length()
    if (values[1:] >= values[:-1]).all():
        return keys, torch.from_numpy(rows)
    if layout.bits + row_bits > 63:
        ordered = keys.sort(stable=True)
        return ordered.values, ordered.indices
    tagged = values << row_bits  # NumPy's plain sort is vectorised, and four times as fast as any argsort
    tagged |= rows
    tagged.sort()
    return torch.from_numpy(tagged >> row_bits), torch.from_numpy(tagged & (2**row_bits - 1))


def sort_real_keys(keys: Tensor) -> Tensor:
    real = np.compress(keys.numpy() >= 0, keys.numpy())
    real.sort()
    return torch.from_numpy(real)


def distinct_cells(keys: Tensor, layout: KeyLayout) -> tuple[Tensor, Tensor, Tensor]:
    starts = np.empty(len(keys) + 1, np.int64)
    count = _run_starts(starts, keys)
    cells, distinct = empty(count, 4, dtype=torch.int64), empty(count, dtype=torch.int64)
    _unpack_runs(cells, distinct, keys, starts, layout.flat)
    return cells, distinct, torch.from_numpy(starts[: count + 1])


def neighbour_table(
    keys: Tensor,
    order: Tensor,
    layout: KeyLayout,
    out_coords: Tensor,
    out_order: Tensor,
    window: Window,
    symmetric: bool,
) -> Tensor:
    table, parts = empty(window.taps, len(out_coords), dtype=torch.int32), thread_count()
    # Cursors may read a little past the end.
    keys, order = torch.cat([keys, keys.new_full((SKIP,), 2**63 - 1)]), torch.cat([order, order[:1]])
    corners = np.empty((parts, CHUNK), np.int64)
    implied = window.kernel[0] * window.kernel[1] // 2 * window.kernel[2] if symmetric else 0
    searched = table[: window.taps - implied]
    _neighbour_table(parts, searched, keys, order, out_coords, out_order, window.flat, layout.flat, corners)
    _reverse_table(parts, table, table[:implied], True)
    return table


def reverse_table(table: Tensor, inputs: int) -> Tensor:
    reverse = empty(len(table), inputs, dtype=torch.int32)
    _reverse_table(thread_count(), reverse, table, False)
    return reverse


@threaded
def _block_keys(part: int, parts: int, keys: Any, coords: Any, size: int, layout: Numbers) -> None:
    start, end = share(len(coords), part, parts)
    for row in range(np.uint64(start), np.uint64(end)):
        keys[row] = block_key(coords, row, size, layout)


@threaded
def _reached_keys(
    part: int, parts: int, keys: Any, coords: Any, window: Numbers, fan_out: Numbers, periods: Numbers,
    transposed: bool, layout: Numbers,
) -> None:  # fmt: skip
    start, end = share(len(coords), part, parts)
    for row in range(start, end):
        write_reached_keys(keys, coords, row, window, fan_out, periods, transposed, layout)


@serial
def _run_starts(starts: Any, keys: Any) -> int:
    count, previous = 0, -1
    for place in range(len(keys)):
        starts[count] = place
        count += keys[place] != previous
        previous = keys[place]
    starts[count] = len(keys)
    return count


@serial
def _unpack_runs(cells: Any, distinct: Any, keys: Any, starts: Any, layout: Numbers) -> None:
    for row in range(len(cells)):
        distinct[row] = keys[starts[row]]
        unpack(cells, row, distinct[row], layout)


@threaded
def _neighbour_table(
    part: int, parts: int, table: Any, keys: Any, order: Any, out_coords: Any, out_order: Any, window: Numbers,
    layout: Numbers, all_corners: Any,
) -> None:  # fmt: skip
    corners, height, dilation = all_corners[part], window[2], window[11]
    start, end = share(len(out_order), part, parts)
    for first in range(start, end, CHUNK):
        rows = out_order[first : min(first + CHUNK, end)]
        lowest = -NO_CELL
        for item in range(len(rows)):
            corners[item] = corner_key(out_coords, rows[item], window, layout)
            lowest = lowest if corners[item] == NO_CELL else min(lowest, corners[item])
        for column in range(len(table) // height):
            taps, offset = table[column * height :], column_offset(column, window, layout)
            cursor = np.uint64(lower_bound(keys, lowest + offset))
            if height == 3 and dilation == 1:  # the usual window gets an unrolled copy
                _merge(taps, rows, corners, offset, keys, order, cursor, 3, 1)
            else:
                _merge(taps, rows, corners, offset, keys, order, cursor, height, dilation)


@helper
def _merge(
    taps: Any, rows: Any, corners: Any, offset: int, keys: Any, order: Any, cursor: Any, height: int, dilation: int
) -> None:
    """Fill one column of taps along z. The cursor only moves forwards; being unsigned, it spares Numba a test."""
    for item in range(len(rows)):
        wanted, passed = corners[item] + offset, 0
        for ahead in range(SKIP):
            passed += keys[cursor + np.uint64(ahead)] < wanted
        cursor += np.uint64(passed)
        if passed == SKIP:
            cursor = _advance(keys, cursor, wanted)
        place, row = cursor, np.uint64(rows[item])
        for level in range(height):
            if dilation > 1:
                place = _advance(keys, place, wanted)
            found = keys[place] == wanted
            taps[level, row] = order[place] | (np.int64(found) - 1)  # -1 unless found
            place += np.uint64(found)
            wanted += dilation


@threaded
def _reverse_table(part: int, parts: int, reverse: Any, table: Any, mirrored: bool) -> None:
    for tap in range(part, len(table), parts):
        readers, last_reader = reverse[len(reverse) - 1 - tap if mirrored else tap], -1
        for row in range(len(readers)):
            readers[row] = -1
        for row in range(table.shape[1]):  # with no branch, every -1 lands on the last row, which is mended after
            neighbour = table[tap, row]
            readers[neighbour] = row
            if neighbour == len(readers) - 1:
                last_reader = row
        readers[-1] = last_reader


@helper
def _advance(keys: Any, cursor: Any, wanted: int) -> Any:
    while keys[cursor] < wanted:
        cursor += np.uint64(1)
    return cursor
