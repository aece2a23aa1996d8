"""The ops that sort cells and build neighbour tables.

A set of cells travels as its sorted `keys`, the `order` of its rows along them, and the `box` (2, 4) of lowest and
highest coordinates that fixes the keys' layout. The box stays on the CPU, so reading it never waits for a GPU.
A table (taps, outputs) holds the input row that each output row reads through each tap, or -1.
"""

from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from linkconv._dispatch import dynamic_size, op
from linkconv._keys import NOT_FINITE, KeyLayout
from linkconv._window import Window

MAX_ROWS = 2**31 - 1  # tables are int32


def _layout(box: Tensor) -> KeyLayout:
    return KeyLayout.covering(*box.tolist())


def _box(layout: KeyLayout) -> Tensor:
    return torch.tensor([layout.low, layout.high], device="cpu")


def _fake_box(coords: Tensor, *_: object) -> Tensor:
    return coords.new_empty(2, 4, device="cpu")


def _fake_cells(coords: Tensor, *_: object) -> tuple[Tensor, Tensor, Tensor]:
    count = dynamic_size()
    return coords.new_empty(count, 4), coords.new_empty(count), _fake_box(coords)


def _fake_groups(coords: Tensor, *_: object) -> tuple[Tensor, ...]:
    cells, keys, box = _fake_cells(coords)
    return cells, keys, box, coords.new_empty(coords.shape[0]), coords.new_empty(keys.shape[0] + 1)


@op("(Tensor coords, SymInt[]? shape, SymInt? batch_size) -> Tensor", _fake_box, integers=True)
def measure_cells(backend: ModuleType, coords: Tensor, shape: list[int] | None, batch_size: int | None) -> Tensor:
    """The box around `coords`, which must lie within `shape` and `batch_size`."""
    if len(coords) > MAX_ROWS:
        raise ValueError(f"got {len(coords)} rows; the limit is {MAX_ROWS}")
    if len(coords) == 0:
        return torch.zeros(2, 4, dtype=torch.int64, device="cpu")
    low, high = backend.cell_range(coords)
    if NOT_FINITE in high:
        count = int((coords == NOT_FINITE).any(1).sum())
        raise ValueError(f"{count} points have NaN or infinite coordinates; keep points[points.isfinite().all(1)]")
    if low[0] < 0 or (batch_size is not None and high[0] >= batch_size):
        raise ValueError(
            f"batch indices run from {low[0]} to {high[0]}; they must be at least 0 and below batch_size "
            f"({batch_size}). The columns of coords are batch, x, y, z"
        )
    if shape is not None and (
        min(low[1:]) < 0 or any(last >= size for last, size in zip(high[1:], shape, strict=True))
    ):
        raise ValueError(f"cells run from {tuple(low[1:])} to {tuple(high[1:])}, outside the shape {tuple(shape)}")
    return _box(KeyLayout.covering(low, high))


@op(
    "(Tensor coords, Tensor box) -> (Tensor, Tensor)",
    lambda coords, box: (coords.new_empty(coords.shape[0]), coords.new_empty(coords.shape[0])),
    integers=True,
)
def sort_cells(backend: ModuleType, coords: Tensor, box: Tensor) -> tuple[Tensor, Tensor]:
    """The keys and order of cells that must be unique."""
    layout = _layout(box)
    keys, order = backend.sort_keys(backend.block_keys(coords, 1, layout), layout)
    repeated = keys[1:] == keys[:-1]
    if repeated.any():  # on a GPU, this waits to learn the number of distinct cells
        cell = tuple(coords[order[1:][repeated][0]].tolist())
        raise ValueError(f"coords has duplicate rows, such as {cell}; merge them with voxelize or voxelize_cells")
    return keys, order


@op("(Tensor coords, Tensor box, SymInt size) -> (Tensor, Tensor, Tensor, Tensor, Tensor)", _fake_groups, integers=True)
def group_cells(backend: ModuleType, coords: Tensor, box: Tensor, size: int) -> tuple[Tensor, ...]:
    """Group rows by `floor(cell / size)`: the groups' sorted cells, keys and box, then `order` and `starts`.

    Group g holds the rows `order[starts[g]:starts[g + 1]]`, in rising order.
    """
    layout = _layout(box).through(Window((size, size, size), (size, size, size)), False)
    keys, order = backend.sort_keys(backend.block_keys(coords, size, layout), layout)
    cells, keys, starts = backend.distinct_cells(keys, layout)
    return cells, keys, _box(layout), order, starts


@op(
    "(Tensor order, Tensor starts, SymInt points) -> Tensor",
    lambda order, starts, points: order.new_empty(points),
    integers=True,
)
def point_rows(backend: ModuleType, order: Tensor, starts: Tensor, points: int) -> Tensor:
    """The group of each point, or -1."""
    return backend.point_rows(order, starts, points)


@op(
    "(Tensor coords, Tensor box, SymInt[] window, bool transposed, SymInt[]? shape) -> (Tensor, Tensor, Tensor)",
    _fake_cells,
    integers=True,
)
def reach_cells(
    backend: ModuleType, coords: Tensor, box: Tensor, numbers: list[int], transposed: bool, shape: list[int] | None
) -> tuple[Tensor, Tensor, Tensor]:
    """The sorted cells, keys and box of a strided or transposed convolution's output."""
    window = Window.from_flat(numbers)
    layout = _layout(box).through(window, transposed, shape)
    keys = backend.sort_real_keys(backend.reached_keys(coords, window, transposed, layout))
    cells, keys, _ = backend.distinct_cells(keys, layout)
    return cells, keys, _box(layout)


def _fake_table(keys: Tensor, order: Tensor, box: Tensor, out_coords: Tensor, *rest: Any) -> Tensor:
    return keys.new_empty(Window.from_flat(rest[1]).taps, out_coords.shape[0], dtype=torch.int32)


@op(
    "(Tensor keys, Tensor order, Tensor box, Tensor out_coords, Tensor out_order, SymInt[] window, bool symmetric)"
    " -> Tensor",
    _fake_table,
    integers=True,
)
def neighbour_table(
    backend: ModuleType, keys: Tensor, order: Tensor, box: Tensor, out_coords: Tensor, out_order: Tensor,
    numbers: list[int], symmetric: bool,
) -> Tensor:  # fmt: skip
    """The table of the rows that the windows of `out_coords` find among the cells given by `keys`.

    `symmetric` promises a centred window from a set of cells to itself, where half the taps imply the others.
    """
    window = Window.from_flat(numbers)
    if len(keys) == 0 or len(out_coords) == 0:
        return keys.new_full((window.taps, len(out_coords)), -1, dtype=torch.int32)
    return backend.neighbour_table(keys, order, _layout(box), out_coords, out_order, window, symmetric)


@op(
    "(Tensor table, SymInt inputs) -> Tensor",
    lambda table, inputs: table.new_empty(table.shape[0], inputs),
    integers=True,
)
def reverse_table(backend: ModuleType, table: Tensor, inputs: int) -> Tensor:
    """The table (taps, inputs) of the output row that reads each input row."""
    if inputs == 0 or table.numel() == 0:
        return table.new_full((len(table), inputs), -1)
    return backend.reverse_table(table, inputs)
