"""The curves without kernels: in plain torch for tensors, and in plain NumPy for arrays.

In every back end, a `batch` or `depths` with no rows is an absent one.
"""

import sys
from typing import Any

import numpy as np

from serialize_pc._backends import is_tensor
from serialize_pc._bits import decode_cell, encode_cell


def encode(coords: Any, batch: Any, depths: Any, depth: int, curves: list[int]) -> tuple[Any, bool]:
    """The codes (curves, N), and whether every cell is within `depth` bits."""
    coords = coords.long() if is_tensor(coords) else coords.astype(np.int64)
    x, y, z = coords.T
    own_depths = depths if len(depths) else depth
    codes = _stack([encode_cell(x, y, z, own_depths, depth, curve) for curve in curves], 0)
    return finish_codes(codes, coords, batch, depth)


def finish_codes(codes: Any, coords: Any, batch: Any, depth: int) -> tuple[Any, bool]:
    """Add the batch index to the codes, and check the cells against the depth."""
    return codes | batch << 3 * depth if len(batch) else codes, not (coords >> depth).any()


def decode(codes: Any, depth: int, curve: int) -> Any:
    return _stack(decode_cell(codes, depth, curve), 1)


def rank(codes: Any, bits: int) -> tuple[Any, Any]:
    """For each row of codes, the stable order that sorts it, and the inverse of that."""
    order = codes.argsort(dim=1, stable=True) if is_tensor(codes) else codes.argsort(axis=1, kind="stable")
    return order, invert(order)


def invert(order: Any) -> Any:
    """The inverse of each row's permutation."""
    if is_tensor(order):
        places = sys.modules["torch"].arange(order.shape[1], device=order.device)
        return order.new_empty(order.shape).scatter_(1, order, places.expand_as(order))
    inverse = np.empty_like(order)
    np.put_along_axis(inverse, order, np.arange(order.shape[1]), axis=1)
    return inverse


def _stack(items: Any, axis: int) -> Any:
    return (sys.modules["torch"] if is_tensor(items[0]) else np).stack(items, axis)
