"""Keys and neighbour tables as Numba CUDA kernels, around the per-cell functions that the CPU uses too."""

import math
from typing import Any

import torch
from numba import cuda
from torch import Tensor

from linkconv._cells import Numbers, block_key, column_offset, corner_key, lower_bound, unpack, write_reached_keys
from linkconv._keys import KeyLayout
from linkconv._launch import run_numba
from linkconv._window import Window


def block_keys(coords: Tensor, size: int, layout: KeyLayout) -> Tensor:
    keys = coords.new_empty(len(coords))
    run_numba(_block_keys, len(coords), keys, coords, size, layout.flat)
    return keys


def reached_keys(coords: Tensor, window: Window, transposed: bool, layout: KeyLayout) -> Tensor:
    fan_out = window.fan_out(transposed)
    keys = coords.new_empty(len(coords) * math.prod(fan_out))
    run_numba(
        _reached_keys, len(coords), keys, coords, window.flat, fan_out, window.periods, int(transposed), layout.flat
    )
    return keys


def distinct_cells(keys: Tensor, layout: KeyLayout) -> tuple[Tensor, Tensor, Tensor]:
    edges = keys.new_ones(len(keys) + 1, dtype=torch.bool)
    torch.ne(keys[1:], keys[:-1], out=edges[1:-1])
    starts = edges.nonzero().flatten()  # the one wait: for the number of cells
    cells, distinct = keys.new_empty(len(starts) - 1, 4), keys.new_empty(len(starts) - 1)
    run_numba(_unpack_runs, len(cells), cells, distinct, keys, starts, layout.flat)
    return cells, distinct, starts


def neighbour_table(
    keys: Tensor,
    order: Tensor,
    layout: KeyLayout,
    out_coords: Tensor,
    out_order: Tensor,
    window: Window,
    symmetric: bool,
) -> Tensor:
    table = keys.new_empty(window.taps, len(out_coords), dtype=torch.int32)
    searches = window.kernel[0] * window.kernel[1] * len(out_coords)
    run_numba(_neighbour_table, searches, table, keys, order, out_coords, out_order, window.flat, layout.flat)
    return table


def reverse_table(table: Tensor, inputs: int) -> Tensor:
    reverse = table.new_full((len(table), inputs), -1)
    run_numba(_reverse_table, table.shape[1], reverse, table)
    return reverse


def _block_keys(keys: Any, coords: Any, size: int, layout: Numbers) -> None:
    for row in range(cuda.grid(1), len(coords), cuda.gridsize(1)):
        keys[row] = block_key(coords, row, size, layout)


def _reached_keys(
    keys: Any, coords: Any, window: Numbers, fan_out: Numbers, periods: Numbers, transposed: int, layout: Numbers
) -> None:
    for row in range(cuda.grid(1), len(coords), cuda.gridsize(1)):
        write_reached_keys(keys, coords, row, window, fan_out, periods, transposed != 0, layout)


def _unpack_runs(cells: Any, distinct: Any, keys: Any, starts: Any, layout: Numbers) -> None:
    for row in range(cuda.grid(1), len(cells), cuda.gridsize(1)):
        distinct[row] = keys[starts[row]]
        unpack(cells, row, distinct[row], layout)


def _neighbour_table(
    table: Any, keys: Any, order: Any, out_coords: Any, out_order: Any, window: Numbers, layout: Numbers
) -> None:
    """One search for each row and column of taps along z. Threads go in sorted order, so a warp reads the same keys."""
    height, rows = window[2], len(out_order)
    for item in range(cuda.grid(1), window[0] * window[1] * rows, cuda.gridsize(1)):
        column, row = item // rows, out_order[item % rows]
        wanted = corner_key(out_coords, row, window, layout) + column_offset(column, window, layout)
        place = lower_bound(keys, wanted)
        for tap in range(column * height, (column + 1) * height):
            while place < len(keys) and keys[place] < wanted:
                place += 1
            table[tap, row] = order[place] if place < len(keys) and keys[place] == wanted else -1
            wanted += window[11]


def _reverse_table(reverse: Any, table: Any) -> None:
    """Through one tap an input has at most one reader, so no two threads write to one place."""
    for row in range(cuda.grid(1), table.shape[1], cuda.gridsize(1)):
        for tap in range(len(table)):
            if table[tap, row] >= 0:
                reverse[tap, table[tap, row]] = row
