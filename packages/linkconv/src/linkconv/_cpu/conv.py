"""Sparse convolution on the CPU. A thread owns a tile of output rows and goes through its pairs tap by tap."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from linkconv._cpu.matmul import PANEL_VECTORS, multiply_rows
from linkconv._cpu.memory import empty
from linkconv._cpu.simd import clear, narrow, whole_vectors, widen
from linkconv._devices import accumulator_dtype
from linkconv._launch import helper, take_next, thread_count, threaded
from linkconv._vectors import VECTOR_BYTES, lanes, load, store

TILE_ROWS = 512
BATCH_PAIRS = 128  # the pairs that `correlate` copies side by side for one product


def convolve(features: Tensor, weight: Tensor, table: Tensor, mirrored: bool) -> Tensor:
    dtype, rows, parts = accumulator_dtype(features.dtype), table.shape[1], thread_count()
    out = empty(rows, whole_vectors(weight.shape[2], dtype), dtype=dtype)
    packed = _packed(weight, *_panel_shape(out), dtype)
    tile = min(TILE_ROWS, max(64, -(-rows // parts)))
    pairs, next_tile = np.empty((parts, 2, tile), np.int32), np.zeros(1, np.int64)
    _convolve(parts, out, features.to(dtype), packed, table, mirrored, pairs, next_tile)
    return narrow(out, weight.shape[2], features.dtype)


def correlate(features: Tensor, grad: Tensor, table: Tensor) -> Tensor:
    left, right = widen(features), widen(grad)
    parts = min(thread_count(), -(-len(grad) // TILE_ROWS))
    totals = empty(parts, len(table), features.shape[1], right.shape[1], dtype=left.dtype)
    panels, width = _panel_shape(right)
    # The spare vector keeps rows of 2ⁿ channels from falling into the same few cache sets.
    lefts = empty(parts, BATCH_PAIRS, left.shape[1] + whole_vectors(1, left.dtype), dtype=left.dtype)
    rights = empty(parts, panels, BATCH_PAIRS, width, dtype=left.dtype)
    pairs, channels = np.empty((parts, 2, TILE_ROWS), np.int32), np.arange(features.shape[1], dtype=np.int32)
    _correlate(parts, totals, left, right, table, pairs, lefts, rights, channels)
    return narrow(totals.sum(0), grad.shape[1], features.dtype)


def _packed(weight: Tensor, panels: int, width: int, dtype: torch.dtype) -> Tensor:
    """(taps, panels, C_in, width), filled up with zeros."""
    if width == weight.shape[2] and weight.data_ptr() % 64 == 0:
        return weight.to(dtype)[:, None]
    packed = empty(len(weight), panels, weight.shape[1], width, dtype=dtype)
    for panel, columns in enumerate(weight.split(width, dim=2)):
        packed[:, panel, :, : columns.shape[2]] = columns
    packed[:, -1, :, columns.shape[2] :] = 0
    return packed


def _panel_shape(rows: Tensor) -> tuple[int, int]:
    """Into how many strips, and how wide, to cut the columns so that the last is not left narrow."""
    panels = -(-rows.shape[1] * rows.itemsize // (PANEL_VECTORS * VECTOR_BYTES))
    return panels, whole_vectors(-(-rows.shape[1] // panels), rows.dtype)


@helper
def _list_pairs(table: Any, tap: int, start: int, end: int, inputs: Any, outputs: Any) -> int:
    """List the rows from `start` to `end` that have a neighbour, without a branch to mispredict."""
    count = np.uint64(0)  # unsigned indices skip Numba's handling of negative ones
    for row in range(np.uint64(start), np.uint64(end)):
        neighbour = table[tap, row]
        inputs[count], outputs[count] = neighbour, row
        count += np.uint64(neighbour >= 0)
    return np.int64(count)  # type: ignore[return-value]


@threaded
def _convolve(
    part: int, parts: int, out: Any, features: Any, weight: Any, table: Any, mirrored: bool, pairs: Any, next_tile: Any
) -> None:
    inputs, outputs = pairs[part, 0], pairs[part, 1]
    while True:
        start = take_next(next_tile) * len(inputs)
        if start >= len(out):
            return
        end = min(start + len(inputs), len(out))
        clear(out, start, end)
        for tap in range(len(table)):
            count = _list_pairs(table, tap, start, end, inputs, outputs)
            panels = weight[len(table) - 1 - tap if mirrored else tap]
            multiply_rows(out, outputs, features, inputs, count, panels, features.shape[1])


@threaded
def _correlate(
    part: int, parts: int, totals: Any, features: Any, grad: Any, table: Any, pairs: Any, lefts: Any, rights: Any,
    channels: Any,
) -> None:  # fmt: skip
    inputs, outputs, left, right = pairs[part, 0], pairs[part, 1], lefts[part], rights[part]
    step, width = lanes(grad), right.shape[2]
    for tap in range(len(table)):
        clear(totals[part, tap], 0, len(channels))
    # Tiles are dealt out in turn, not on demand, so that the sums are repeatable.
    for start in range(part * TILE_ROWS, len(grad), parts * TILE_ROWS):
        for tap in range(len(table)):
            count = _list_pairs(table, tap, start, min(start + TILE_ROWS, len(grad)), inputs, outputs)
            for first in range(0, count, BATCH_PAIRS):
                depth = min(BATCH_PAIRS, count - first)
                for pair in range(depth):
                    source, target = inputs[first + pair], outputs[first + pair]
                    for column in range(0, features.shape[1], step):
                        store(left, pair, column, load(features, source, column))
                    for panel in range(len(right)):
                        for column in range(0, min(width, grad.shape[1] - panel * width), step):
                            store(right[panel], pair, column, load(grad, target, panel * width + column))
                multiply_rows(totals[part, tap], channels, left.T, channels, len(channels), right, depth)
