"""LinK on the CPU, in the terms of `_phases`. A thread owns whole blocks, so nothing races.

Kernels see `sums` as rows `planes * block + plane`, and `turns` as the rows of `Phases.cos` and `sin` interleaved.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from linkconv._cpu.memory import empty
from linkconv._cpu.simd import clear, flush, narrow, widen
from linkconv._grid import Blocks
from linkconv._launch import helper, share, thread_count, threaded
from linkconv._phases import Phases
from linkconv._vectors import add_to, lanes, load, prefetch, splat, store

FLUSH_BLOCKS = 128
WINDOW_ROWS = 16  # six are used; the rest keep two threads' scratch apart
AHEAD = 24  # how many voxels early a row is fetched; in block order, the hardware cannot guess it


def link(features: Tensor, coords: Tensor, blocks: Blocks, phases: Phases) -> tuple[Tensor, Tensor, Tensor]:
    f, parts, geometry = widen(features), thread_count(), _geometry(coords, blocks, phases)
    sums = empty(len(blocks.cells), 2 + phases.linear, f.shape[1], dtype=f.dtype)
    _pool(parts, sums.flatten(0, 1), f, f.new_empty(0), phases.linear, *geometry)
    out, shares = empty(*f.shape, dtype=f.dtype), f.new_empty(len(blocks.cells))
    scratch = f.new_empty(parts, WINDOW_ROWS, f.shape[1]), _tap_lists(parts, blocks)
    _expand(parts, out, shares, sums.flatten(0, 1), f, blocks.map.table, *scratch, phases.linear, *geometry)
    return narrow(out, features.shape[1], features.dtype), narrow(sums, features.shape[1], f.dtype), shares


def link_backward(
    grad: Tensor, sums: Tensor, shares: Tensor, features: Tensor, coords: Tensor, blocks: Blocks, phases: Phases
) -> tuple[Tensor, Tensor]:
    f, g, sums = widen(features), widen(grad), widen(sums).flatten(0, 1)
    parts, geometry, (table, reverse) = thread_count(), _geometry(coords, blocks, phases), blocks.map
    grad_sums = empty(*sums.shape, dtype=f.dtype)
    _pool(parts, grad_sums, g, shares, phases.linear, *geometry)

    grad_features = empty(*f.shape, dtype=f.dtype)
    # One row for each of `phases.offsets`, then three for the linear term; first as totals, then as running sums.
    grad_angles = f.new_zeros(parts, 2, len(phases.offsets) + 3, f.shape[1])
    tables = table, table if reverse is None else reverse, reverse is None
    scratch = f.new_empty(parts, WINDOW_ROWS, f.shape[1]), _tap_lists(parts, blocks)
    results = grad_features, grad_angles
    _expand_backward(parts, *results, grad_sums, sums, shares, f, g, *tables, *scratch, phases.linear, *geometry)
    grad_angles = grad_angles.sum((0, 1))[:, : features.shape[1]]
    grad_frequencies = (grad_angles[:-3, :, None] * phases.offsets[:, None]).sum(0) + grad_angles[-3:].T
    return narrow(grad_features, features.shape[1], features.dtype), grad_frequencies


def _geometry(coords: Tensor, blocks: Blocks, phases: Phases) -> tuple:
    turns = widen(torch.stack([phases.cos, phases.sin], dim=1).flatten(0, 1))
    return coords, blocks.order, blocks.starts, blocks.cells, turns, widen(phases.frequencies), phases.size


def _tap_lists(parts: int, blocks: Blocks) -> np.ndarray:
    return np.empty((parts, len(blocks.map.table) + 32), np.int32)  # 32: two cache lines apart


@helper
def _steps(coords: Any, row: int, cells: Any, block: int, size: int) -> tuple[int, int, int]:
    """A voxel's three rows of `Phases`."""
    x = coords[row, 1] - cells[block, 1] * size
    y = coords[row, 2] - cells[block, 2] * size
    z = coords[row, 3] - cells[block, 3] * size
    return x, size + y, 2 * size + z


@helper
def _complex(rows: Any, row: int, column: int) -> tuple[Any, Any]:
    return load(rows, row, column), load(rows, row + 1, column)


@helper
def _times(a: tuple[Any, Any], b: tuple[Any, Any]) -> tuple[Any, Any]:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


@helper
def _times_conjugate(a: tuple[Any, Any], b: tuple[Any, Any]) -> tuple[Any, Any]:
    return a[0] * b[0] + a[1] * b[1], a[1] * b[0] - a[0] * b[1]


@helper
def _turn(turns: Any, steps: tuple[int, int, int], column: int) -> tuple[Any, Any]:
    xy = _times(_complex(turns, 2 * steps[0], column), _complex(turns, 2 * steps[1], column))
    return _times(xy, _complex(turns, 2 * steps[2], column))


@helper
def _theta(frequencies: Any, coords: Any, row: int, column: int) -> Any:
    theta = load(frequencies, 0, column) * splat(frequencies, coords[row, 1])
    theta = theta + load(frequencies, 1, column) * splat(frequencies, coords[row, 2])
    return theta + load(frequencies, 2, column) * splat(frequencies, coords[row, 3])


@helper
def _list_taps(taps: Any, table: Any, block: int) -> int:
    count = 0
    for tap in range(len(table)):
        taps[count] = tap
        count += table[tap, block] >= 0
    return count


@helper
def _prefetch_later_block(sums: Any, first: int, planes: int, column: int) -> None:
    """The next blocks' neighbours mostly follow this one's."""
    later = min(first + 8 * planes, len(sums) - planes)
    prefetch(sums, later, column)
    prefetch(sums, later + 1, column)


@helper
def _gather(window: Any, sums: Any, table: Any, block: int, taps: Any, count: int, scale: Any, turns: Any, size: int,
            linear: bool) -> None:  # fmt: skip
    """Fill the first three rows of `window` with the scaled sum of a block's neighbours."""
    clear(window, 0, 3)
    for item in range(count):
        first, hop = (2 + linear) * table[taps[item], block], 2 * (3 * size + taps[item])
        for column in range(0, sums.shape[1], lanes(sums)):
            _prefetch_later_block(sums, first, 2 + linear, column)
            term = _times(_complex(sums, first, column), _complex(turns, hop, column))
            add_to(window, 0, column, term[0] * scale)
            add_to(window, 1, column, term[1] * scale)
            if linear:
                add_to(window, 2, column, load(sums, first + 2, column) * scale)


@threaded
def _pool(
    part: int, parts: int, sums: Any, values: Any, shares: Any, linear: bool,
    coords: Any, order: Any, starts: Any, cells: Any, turns: Any, frequencies: Any, size: int,
) -> None:  # fmt: skip
    """Sum features by block. Given `shares`, sum gradients: scaled by those, and with no θ in the third plane."""
    backward, planes = len(shares) > 0, 2 + linear
    start, end = share(len(cells), part, parts)
    for block in range(start, end):
        scale = splat(sums, shares[block]) if backward else splat(sums, 1)
        clear(sums, planes * block, planes * (block + 1))
        for place in range(starts[block], starts[block + 1]):
            row, coming = order[place], order[min(place + AHEAD, len(order) - 1)]
            steps = _steps(coords, row, cells, block, size)
            prefetch(coords, coming, 0)
            for column in range(0, sums.shape[1], lanes(sums)):
                prefetch(values, coming, column)
                value, turn = load(values, row, column) * scale, _turn(turns, steps, column)
                add_to(sums, planes * block, column, value * turn[0])
                add_to(sums, planes * block + 1, column, value * turn[1])
                if linear:
                    moment = value if backward else value * _theta(frequencies, coords, row, column)
                    add_to(sums, planes * block + 2, column, moment)


@threaded
def _expand(
    part: int, parts: int, out: Any, shares: Any, sums: Any, features: Any, table: Any, windows: Any, tap_lists: Any,
    linear: bool, coords: Any, order: Any, starts: Any, cells: Any, turns: Any, frequencies: Any, size: int,
) -> None:  # fmt: skip
    window, taps = windows[part], tap_lists[part]
    start, end = share(len(cells), part, parts)
    for block in range(start, end):
        count, voxels = _list_taps(taps, table, block), 0
        for item in range(count):
            neighbour = table[taps[item], block]
            voxels += starts[neighbour + 1] - starts[neighbour]
        shares[block] = 1 / voxels
        _gather(window, sums, table, block, taps, count, splat(sums, shares[block]), turns, size, linear)
        for place in range(starts[block], starts[block + 1]):
            row, coming = order[place], order[min(place + AHEAD, len(order) - 1)]
            steps = _steps(coords, row, cells, block, size)
            prefetch(coords, coming, 0)
            for column in range(0, out.shape[1], lanes(out)):
                prefetch(out, coming, column)
                value = _times_conjugate(_complex(window, 0, column), _turn(turns, steps, column))[0]
                if linear:
                    own = load(features, row, column) * _theta(frequencies, coords, row, column)
                    value = value + (load(window, 2, column) - own)
                store(out, row, column, value)


@threaded
def _expand_backward(
    part: int, parts: int, grad_features: Any, all_grad_angles: Any, grad_sums: Any, sums: Any, shares: Any,
    features: Any, grad: Any, table: Any, reverse: Any, mirrored: bool, windows: Any, tap_lists: Any,
    linear: bool, coords: Any, order: Any, starts: Any, cells: Any, turns: Any, frequencies: Any, size: int,
) -> None:  # fmt: skip
    """Rows 0-2 of `window` are the forward pass's; rows 3-5 are what the blocks that read this one send back."""
    window, taps, planes = windows[part], tap_lists[part], 2 + linear
    totals, grad_angles = all_grad_angles[part, 0], all_grad_angles[part, 1]
    start, end = share(len(cells), part, parts)
    for block in range(start, end):
        if block % FLUSH_BLOCKS == 0:
            flush(totals, grad_angles)
        count = _list_taps(taps, table, block)
        _gather(window, sums, table, block, taps, count, splat(sums, shares[block]), turns, size, linear)
        if not mirrored:
            count = _list_taps(taps, reverse, block)
        clear(window, 3, 6)
        for item in range(count):
            first = planes * reverse[taps[item], block]
            hop = 3 * size + (len(table) - 1 - taps[item] if mirrored else taps[item])
            for column in range(0, sums.shape[1], lanes(sums)):
                _prefetch_later_block(grad_sums, first, planes, column)
                term = _times_conjugate(_complex(grad_sums, first, column), _complex(turns, 2 * hop, column))
                add_to(window, 3, column, term[0])
                add_to(window, 4, column, term[1])
                add_to(grad_angles, hop, column, _times_conjugate(term, _complex(sums, planes * block, column))[1])
                if linear:
                    add_to(window, 5, column, load(grad_sums, first + 2, column))

        for place in range(starts[block], starts[block + 1]):
            row, coming = order[place], order[min(place + AHEAD, len(order) - 1)]
            steps = _steps(coords, row, cells, block, size)
            prefetch(coords, coming, 0)
            for column in range(0, sums.shape[1], lanes(sums)):
                prefetch(features, coming, column)
                prefetch(grad, coming, column)
                prefetch(grad_features, coming, column)
                f, g, turn = load(features, row, column), load(grad, row, column), _turn(turns, steps, column)
                grad_f, as_source = _times_conjugate(_complex(window, 3, column), turn)
                grad_angle = f * as_source + g * _times_conjugate(_complex(window, 0, column), turn)[1]
                for axis in range(3):
                    add_to(grad_angles, steps[axis], column, grad_angle)
                if linear:
                    grad_moment = load(window, 5, column) - g
                    grad_f = grad_f + grad_moment * _theta(frequencies, coords, row, column)
                    for axis in range(3):
                        position = splat(sums, coords[row, 1 + axis])
                        add_to(grad_angles, len(grad_angles) - 3 + axis, column, grad_moment * f * position)
                store(grad_features, row, column, grad_f)
