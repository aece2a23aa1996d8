"""Encoding cells along space-filling curves. Arrays or tensors go in, and the same kind comes out."""

import functools
import numbers
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from serialize_pc import _reference
from serialize_pc._backends import is_tensor, run, untraced

ORDERS = ("z", "z-trans", "hilbert", "hilbert-trans")  # "trans" exchanges x and y first
MAX_DEPTH = 21
MAX_CLOUDS = 2**24


class Serialization(NamedTuple):
    """A point cloud serialized along space-filling curves. Each array has a row for each curve.

    Args:
        codes: (curves, N) int64, each point's code.
        order: (curves, N), the indices that sort the codes. Ties go to the lower index.
        inverse: (curves, N), each point's position along the curve.
        depth: bits for each axis, the greatest of the clouds'. A code's batch index starts at bit `3 * depth`.

    Example:
        >>> codes, order, inverse, depth = serialize([[1, 0, 0], [0, 1, 0]], orders=["z"])
        >>> codes.tolist(), order.tolist(), depth
        ([[4, 2]], [[1, 0]], 1)
    """

    codes: Any
    order: Any
    inverse: Any
    depth: int


@untraced
def encode(coords: Any, *, order: str = "hilbert", depth: int, batch: Any = None) -> Any:
    """Encode grid cells as Z-order (Morton) or Hilbert codes.

    Args:
        coords: (N, 3) integer cells from 0 to `2**depth - 1`, as an array or a tensor.
        order: "z", "z-trans", "hilbert" or "hilbert-trans". "trans" exchanges x and y first.
        depth: bits for each axis, at most 21.
        batch: (N,) the cloud of each point. It is stored from bit `3 * depth` up.

    Returns:
        The int64 codes (N,), as a tensor if `coords` is one and otherwise as an array.

    Example:
        >>> encode([[1, 2, 3]], order="hilbert", depth=5).tolist()
        [22]
    """
    coords, batch, clouds = _checked_cells(coords, batch)
    return _encode(coords, batch, clouds, _no_rows(coords), depth, [order])[0]


@untraced
def decode(codes: Any, *, order: str = "hilbert", depth: int) -> Any:
    """Decode Z-order (Morton) or Hilbert codes into grid cells.

    Args:
        codes: (N,) from `encode`. Their batch index is `codes >> 3 * depth`.
        order: the curve that they were encoded with.
        depth: the bits for each axis that they were encoded with.

    Returns:
        The int64 cells (N, 3), as a tensor if `codes` is one and otherwise as an array.

    Example:
        >>> decode([22], order="hilbert", depth=5).tolist()
        [[1, 2, 3]]
    """
    codes = _integers(codes, "codes")
    if codes.ndim != 1 or (len(codes) and codes.min() < 0):
        raise ValueError(f"codes must be (N,) and not negative; their shape is {tuple(codes.shape)}")
    return _run(_decode_step, codes, _checked_depth(depth, 1), _curve(order))


@untraced
def serialize(
    coords: Any, *, batch: Any = None, depth: int | None = None, orders: Sequence[str] = ORDERS, headroom: int = 0
) -> Serialization:
    """Point cloud serialization, as in Point Transformer V3: encode cells along several curves, and sort by each.

    Args:
        coords: (N, 3) integer cells of 0 or more, as an array or a tensor.
        batch: (N,) the cloud of each point. Clouds sort one after another.
        depth: bits for each axis. By default each cloud takes the fewest that hold it. The Hilbert curve turns with
            the depth, so only then is a cloud's order independent of the rest of its batch.
        orders: the curves, from `ORDERS`.
        headroom: cells added to a cloud's largest coordinate before its bits are counted. Pointcept 1.6 adds 1.

    Returns:
        The codes, order and inverse order, each (curves, N), and the depth.

    Example:
        >>> serialize([[1, 0, 0], [0, 1, 0]]).order.tolist()
        [[1, 0], [0, 1], [1, 0], [0, 1]]
    """
    coords, batch, clouds = _checked_cells(coords, batch)
    if headroom < 0:
        raise ValueError(f"headroom must be 0 or more, but got {headroom}")
    depths = _no_rows(coords)
    if depth is None:
        depth = max(int(coords.max()) + headroom, 0).bit_length() if len(coords) else 0
        depths = _cloud_depths(coords, batch, clouds, depth, headroom) if clouds > 1 else depths
    codes = _encode(coords, batch, clouds, depths, depth, orders)
    order, inverse = _run(_rank_step, codes, 3 * depth + (clouds - 1).bit_length())
    return Serialization(codes, order, inverse, int(depth))


def _encode(coords: Any, batch: Any, clouds: int, depths: Any, depth: int, orders: Sequence[str]) -> Any:
    if isinstance(orders, str) or not orders:
        raise ValueError(f"orders must be a list of one or more of {ORDERS}, but got {orders!r}")
    curves = [_curve(order) for order in orders]
    codes, fits = _run(_encode_step, coords, batch, depths, _checked_depth(depth, clouds), curves)
    if not fits:
        raise ValueError(
            f"cells run from {int(coords.min())} to {int(coords.max())}, but depth {depth} holds 0 to {2**depth - 1}; "
            "subtract the lowest corner, or raise the depth"
        )
    return codes


def _cloud_depths(coords: Any, batch: Any, clouds: int, depth: int, headroom: int) -> Any:
    """For each point, the depth of its cloud."""
    if is_tensor(coords):
        largest = batch.new_zeros(clouds).scatter_reduce_(0, batch, coords.amax(1).long(), "amax")
    else:
        furthest = functools.reduce(np.maximum, coords.T).astype(np.int64, copy=False)
        np.maximum.at(largest := np.zeros(clouds, np.int64), batch, furthest)
    return sum(((largest + headroom) >> level > 0 for level in range(depth)), largest * 0)[batch]


def _checked_cells(coords: Any, batch: Any) -> tuple[Any, Any, int]:
    """Also gives the number of clouds. An absent batch comes back with no rows."""
    coords = _integers(coords, "coords", keep="int32")
    if coords.ndim != 2 or coords.shape[1] != 3:
        raise ValueError(f"coords must be (N, 3), but its shape is {tuple(coords.shape)}")
    if batch is None:
        return coords, _no_rows(coords), 1
    batch = _integers(batch, "batch")
    places = [str(item.device) if is_tensor(item) else "NumPy" for item in (coords, batch)]
    if places[0] != places[1] or batch.shape != coords.shape[:1]:
        raise ValueError(f"batch must be ({len(coords)},) on {places[0]}, but is {tuple(batch.shape)} on {places[1]}")
    first, last = (int(batch.min()), int(batch.max())) if len(batch) else (0, 0)
    if first < 0 or last >= MAX_CLOUDS:
        raise ValueError(f"batch indices must be from 0 to {MAX_CLOUDS - 1}, but run from {first} to {last}")
    return coords, batch, last + 1


def _no_rows(like: Any) -> Any:
    return like.new_empty(0, dtype=sys.modules["torch"].int64) if is_tensor(like) else np.empty(0, np.int64)


def _checked_depth(depth: int, clouds: int) -> int:
    most = min(MAX_DEPTH, (63 - (clouds - 1).bit_length()) // 3)
    if not isinstance(depth, numbers.Integral) or not 0 <= depth <= most:
        raise ValueError(
            f"a depth of {depth!r} does not fit: 63-bit codes for {clouds} cloud(s) allow 0 to {most}; "
            "subtract each cloud's lowest corner, or use larger cells"
        )
    return int(depth)


def _integers(values: Any, name: str, keep: str = "int64") -> Any:
    """Contiguous, and of type int64 unless it is `keep`."""
    values = values if is_tensor(values) else np.asarray(values)
    kind = str(values.dtype).removeprefix("torch.")
    if "int" not in kind:
        raise TypeError(f"{name} must hold integers, but its type is {kind}")
    if is_tensor(values):
        return (values if kind == keep else values.long()).contiguous()
    return np.ascontiguousarray(values, keep if kind == keep else np.int64)


def _curve(order: str) -> int:
    if order not in ORDERS:
        raise ValueError(f"order must be one of {ORDERS}, but got {order!r}")
    return ORDERS.index(order)


def _run(step: Callable[..., Any], *arguments: Any) -> Any:
    """Call `step(backend, *arguments)`. Kernels cannot read the tensors that `torch.func` wraps."""
    if is_tensor(arguments[0]) and sys.modules["torch"]._C._are_functorch_transforms_active():
        return step(_reference, *arguments)
    return run(step, arguments)


def _encode_step(backend: ModuleType, *arguments: Any) -> Any:
    return backend.encode(*arguments)


def _decode_step(backend: ModuleType, *arguments: Any) -> Any:
    return backend.decode(*arguments)


def _rank_step(backend: ModuleType, *arguments: Any) -> Any:
    return backend.rank(*arguments)
