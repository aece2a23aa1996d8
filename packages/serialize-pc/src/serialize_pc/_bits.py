"""The curves, for one cell. With no branch on the data, the same lines serve CPU vectors, CUDA threads and tensors.

A `curve` is an index into `ORDERS`: its high bit says Hilbert, and its low bit that x and y change places.
"""

import functools
from typing import Any


@functools.cache
def register_with_numba() -> None:
    """Let kernels call this file's functions. It is put off until then, so that the reference needs no Numba."""
    from numba.extending import register_jitable

    steps = spread, compact, bits_below, reflect, hilbert_level, interleave, deinterleave, undo_level
    for function in (*steps, encode_cell, decode_cell):
        register_jitable(function)


def spread(value: Any) -> Any:
    """Move bit i of 21 to bit 3i."""
    value = (value | value << 32) & 0x001F00000000FFFF
    value = (value | value << 16) & 0x001F0000FF0000FF
    value = (value | value << 8) & 0x100F00F00F00F00F
    value = (value | value << 4) & 0x10C30C30C30C30C3
    return (value | value << 2) & 0x1249249249249249


def compact(value: Any) -> Any:
    """Undo `spread`, ignoring the bits in between."""
    value = value & 0x1249249249249249
    value = (value | value >> 2) & 0x10C30C30C30C30C3
    value = (value | value >> 4) & 0x100F00F00F00F00F
    value = (value | value >> 8) & 0x001F0000FF0000FF
    value = (value | value >> 16) & 0x001F00000000FFFF
    return (value | value >> 32) & 0x1FFFFF


def bits_below(value: Any, level: int, ones: int) -> Any:
    """All the bits below `level` if `value` has that bit, else none. `ones` has the lowest bit of each packed lane."""
    present = value >> level & ones
    return (present << level) - present


def reflect(x: Any, axis: Any, level: int, lower: Any, ones: int) -> tuple[Any, Any]:
    """Skilling's step (2004), its own inverse: if `axis` has bit `level`, invert x's `lower` bits, else swap them."""
    invert = bits_below(axis, level, ones)
    exchange = (x ^ axis) & (lower ^ invert)
    return x ^ invert ^ exchange, axis ^ exchange


def hilbert_level(x: Any, y: Any, z: Any, largest: Any, level: int, ones: int) -> tuple[Any, Any, Any]:
    """`largest` is the curve's highest coordinate; a level above it changes nothing."""
    lower = bits_below(largest, level, ones)
    x = reflect(x, x, level, lower, ones)[0]
    x, y = reflect(x, y, level, lower, ones)
    x, z = reflect(x, z, level, lower, ones)
    return x, y, z


def interleave(x: Any, y: Any, z: Any, hilbert: bool) -> Any:
    """The z-order code; after the Hilbert levels that is a Gray code, whose rank is the index."""
    code = spread(x) << 2 | spread(y) << 1 | spread(z)
    if hilbert:
        for power in range(6):
            code = code ^ code >> (1 << power)
    return code


def encode_cell(x: Any, y: Any, z: Any, own_depth: Any, depth: int, curve: int) -> Any:
    """The index on a curve of `own_depth`, which is at most `depth`."""
    if curve & 1:
        x, y = y, x
    largest = (1 << own_depth) - 1
    for level in range(depth - 1 if curve >= 2 else 0, 0, -1):
        x, y, z = hilbert_level(x, y, z, largest, level, 1)
    return interleave(x, y, z, curve >= 2)


def deinterleave(code: Any, depth: int, hilbert: bool) -> tuple[Any, Any, Any]:
    """Undo `interleave`, and drop the batch index."""
    code = code & (0x7FFFFFFFFFFFFFFF >> (63 - 3 * depth))
    if hilbert:
        code = code ^ code >> 1
    return compact(code >> 2), compact(code >> 1), compact(code)


def undo_level(x: Any, y: Any, z: Any, level: int, ones: int) -> tuple[Any, Any, Any]:
    lower = (ones << level) - ones
    x, z = reflect(x, z, level, lower, ones)
    x, y = reflect(x, y, level, lower, ones)
    return reflect(x, x, level, lower, ones)[0], y, z


def decode_cell(code: Any, depth: int, curve: int) -> tuple[Any, Any, Any]:
    x, y, z = deinterleave(code, depth, curve >= 2)
    for level in range(1, depth if curve >= 2 else 0):
        x, y, z = undo_level(x, y, z, level, 1)
    if curve & 1:
        x, y = y, x
    return x, y, z
