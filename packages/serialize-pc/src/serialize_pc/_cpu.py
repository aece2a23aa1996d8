"""The curves as Numba kernels, for NumPy arrays and CPU tensors. `_reference` describes the functions."""

import sys
from typing import Any

import numpy as np

from serialize_pc._backends import is_tensor
from serialize_pc._bits import deinterleave, hilbert_level, interleave, register_with_numba, undo_level
from serialize_pc._launch import helper, serial, share, thread_count, threaded
from serialize_pc._team import for_each

CHUNK = 1024  # cells that go through the levels together, in narrow lanes
ROWS_PER_THREAD = 20_000  # fewer do not repay waking one

register_with_numba()


def encode(given: Any, batch: Any, depths: Any, depth: int, curves: list[int]) -> tuple[Any, bool]:
    coords = given.numpy() if is_tensor(given) else given
    codes, parts = np.empty((len(curves), len(coords)), np.int64), _parts(len(coords))
    lanes, seen = _lanes(parts, depth), np.zeros(parts, np.int64)
    _encode(parts, codes, seen, lanes, lanes.view(np.int64), coords.reshape(-1), batch, depths, depth, np.array(curves))
    return _like(given, codes), not (seen >> depth).any()


def decode(codes: Any, depth: int, curve: int) -> Any:
    coords, parts = np.empty((len(codes), 3), np.int64), _parts(len(codes))
    lanes = _lanes(parts, depth)
    _decode(parts, coords.reshape(-1), lanes, lanes.view(np.int64), codes, depth, curve)
    return _like(codes, coords)


def _like(given: Any, result: np.ndarray) -> Any:
    """A result as a tensor, if the input was one."""
    return sys.modules["torch"].from_numpy(result) if is_tensor(given) else result


def _lanes(parts: int, depth: int) -> np.ndarray:
    return np.empty((parts, 4, CHUNK), np.uint16 if depth <= 16 else np.uint32)


def rank(given: Any, bits: int) -> tuple[Any, Any]:
    """NumPy's sort is vectorised and its argsort is slower, so each row's number is packed into its key's low bits."""
    codes = given.numpy() if is_tensor(given) else given
    order, inverse, row_bits = np.empty_like(codes), np.empty_like(codes), codes.shape[1].bit_length()

    def sort(curve: int) -> None:
        keys, tags = codes[curve], order[curve, :0]
        if bits + row_bits > 63:  # make room, by putting the codes' ranks in their place
            tags = keys.argsort()
            keys = np.cumsum(np.diff(keys[tags], prepend=0) != 0)
        _tag(order[curve], keys, tags, row_bits)
        order[curve].sort()
        _untag(order[curve], inverse[curve], row_bits)

    for_each(sort, len(codes), _parts(codes.shape[1]))
    return _like(given, order), _like(given, inverse)


@serial
def _tag(out: Any, keys: Any, tags: Any, row_bits: int) -> None:
    for row in range(len(out)):
        out[row] = keys[row] << row_bits | (tags[row] if len(tags) else row)


@serial
def _untag(order: Any, inverse: Any, row_bits: int) -> None:
    for place in range(len(order)):
        row = order[place] & (1 << row_bits) - 1
        order[place], inverse[np.uint64(row)] = row, place


def _parts(rows: int) -> int:
    return max(1, min(thread_count(), rows // ROWS_PER_THREAD))


@threaded
def _encode(
    part: int, parts: int, codes: Any, seen: Any, lanes: Any, words: Any, coords: Any, batch: Any, depths: Any,
    depth: int, curves: Any,
) -> None:  # fmt: skip
    start, end = share(codes.shape[1], part, parts)
    bits = 0
    for first in range(start, end, CHUNK):
        last = min(first + CHUNK, end)
        for slot in range(len(curves)):
            out = codes[slot, first:last]
            cells, own_depths = coords[3 * first :], depths[first:last]
            bits |= _encode_chunk(out, lanes[part], words[part], cells, own_depths, depth, curves[slot])
            clouds = batch[first:last]
            for row in range(len(clouds)):
                out[row] |= clouds[row] << (3 * depth)
    seen[part] = bits


@helper
def _encode_chunk(out: Any, lanes: Any, words: Any, coords: Any, depths: Any, depth: int, curve: int) -> int:
    """`encode_cell`, with the loop over cells innermost, where it is vectorised. Returns the union of all bits.

    `words` is the memory of `lanes` as int64, so that each step of the Hilbert levels serves two or four cells.
    """
    x, y, z, largest, bits = lanes[curve & 1], lanes[1 - (curve & 1)], lanes[2], lanes[3], 0
    for row in range(len(out)):
        x[row], y[row], z[row] = coords[3 * row], coords[3 * row + 1], coords[3 * row + 2]
        largest[row] = (1 << depth) - 1
        bits |= coords[3 * row] | coords[3 * row + 1] | coords[3 * row + 2]
    for row in range(len(depths)):
        largest[row] = (1 << depths[row]) - 1
    xs, ys, zs, limits, ones = words[0], words[1], words[2], words[3], _lowest_bits(lanes)
    for level in range(depth - 1 if curve >= 2 else 0, 0, -1):
        for word in range(len(xs)):
            xs[word], ys[word], zs[word] = hilbert_level(xs[word], ys[word], zs[word], limits[word], level, ones)
    for row in range(len(out)):
        out[row] = interleave(np.int64(lanes[0, row]), np.int64(lanes[1, row]), np.int64(z[row]), curve >= 2)
    return bits


@helper
def _lowest_bits(lanes: Any) -> int:
    """Of each lane in a word."""
    return 0x0001000100010001 if lanes.itemsize == 2 else 0x0000000100000001


@threaded
def _decode(part: int, parts: int, coords: Any, lanes: Any, words: Any, codes: Any, depth: int, curve: int) -> None:
    """`decode_cell`, laid out as `_encode_chunk` is."""
    start, end = share(len(codes), part, parts)
    x, y, z, ones = lanes[part, 0], lanes[part, 1], lanes[part, 2], _lowest_bits(lanes)
    xs, ys, zs = words[part, 0], words[part, 1], words[part, 2]
    for first in range(start, end, CHUNK):
        own, out = codes[first : min(first + CHUNK, end)], coords[3 * first :]
        for row in range(len(own)):
            x[row], y[row], z[row] = deinterleave(own[row], depth, curve >= 2)
        for level in range(1, depth if curve >= 2 else 0):
            for word in range(len(xs)):
                xs[word], ys[word], zs[word] = undo_level(xs[word], ys[word], zs[word], level, ones)
        across, along = lanes[part, curve & 1], lanes[part, 1 - (curve & 1)]
        for row in range(len(own)):
            out[3 * row], out[3 * row + 1], out[3 * row + 2] = across[row], along[row], z[row]
