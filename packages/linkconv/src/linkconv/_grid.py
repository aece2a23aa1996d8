"""A set of occupied cells, and the maps that are built on it once and then kept."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from linkconv._devices import constant
from linkconv._dispatch import is_transformed
from linkconv._maps import (
    group_cells,
    measure_cells,
    neighbour_table,
    point_rows,
    reach_cells,
    reverse_table,
    sort_cells,
)
from linkconv._window import Triple, Window


class Index(NamedTuple):
    """A grid's cells in searchable form; `_maps` explains the fields."""

    keys: Tensor
    order: Tensor
    box: Tensor


class Map(NamedTuple):
    """A neighbour table (the kernel map) and its reverse. None stands for the table with its taps in reverse order."""

    table: Tensor
    reverse: Tensor | None


class Blocks(NamedTuple):
    """LinK's blocks: block b, at `cells[b]`, holds the rows `order[starts[b]:starts[b + 1]]`."""

    order: Tensor
    starts: Tensor
    cells: Tensor
    map: Map


class Grid:
    """The geometry that sparse tensors on the same cells share. It points only to grids derived from it.

    Kernels trust `coords` and the maps, so no caller ever holds those tensors: `public_coords` is a copy.
    """

    def __init__(self, coords: Tensor, shape: Triple | None, batch: int | Tensor, index: Index | None = None) -> None:
        self.coords = coords
        self.shape = shape
        self.batch = batch  # the batch size, or indices to read it from if it is ever needed
        self.cache: dict[Any, Any] = {} if index is None else {"index": index}
        self._public: tuple[Tensor, int] | None = None  # the copy of `coords`, and its version when it was made

    def __getstate__(self) -> dict[str, Any]:
        self.check_unedited()
        return vars(self) | {"_public": None}  # a tensor's version does not survive pickling

    @staticmethod
    def of_sorted(coords: Tensor, keys: Tensor, box: Tensor, shape: Triple | None, batch: int | Tensor) -> "Grid":
        return Grid(coords, shape, batch, Index(keys, torch.arange(coords.shape[0], device=coords.device), box))

    @property
    def batch_size(self) -> int:
        if isinstance(self.batch, Tensor):
            return int(self.batch.max()) + 1 if len(self.batch) else 0
        return self.batch

    def public_coords(self) -> Tensor:
        if torch.compiler.is_compiling() or is_transformed():  # a tensor made there must not be kept
            return self.coords.clone()
        if self._public is None:
            with torch.inference_mode(False):  # inference tensors have no version
                copy = self.coords.clone()
            self._public = copy, copy._version
        return self._public[0]

    def check_unedited(self) -> None:
        if not torch.compiler.is_compiling() and self._public and self._public[0]._version != self._public[1]:
            raise ValueError(
                "the coords of a SparseTensor were edited in place, so its neighbour maps no longer fit them; "
                "build a new one with SparseTensor(x.features, x.coords)"
            )

    def index(self) -> Index:
        """Also checks that the cells are unique and in bounds."""
        self.check_unedited()
        if "index" not in self.cache:
            box = measure_cells(self.coords, self.shape, None if isinstance(self.batch, Tensor) else self.batch)
            keys, order = sort_cells(self.coords, box)
            self.cache["index"] = Index(keys, order, box)
        return self.cache["index"]

    def submanifold_map(self, window: Window) -> Map:
        key = ("submanifold", window.flat)
        if key not in self.cache:
            symmetric = all(span % 2 == 1 for span in window.span)
            table = self._table(self, window, symmetric)
            self.cache[key] = Map(table, None if symmetric else reverse_table(table, self.coords.shape[0]))
        return self.cache[key]

    def derive(self, window: Window, transposed: bool, output_padding: Triple = (0, 0, 0)) -> tuple["Grid", Map]:
        """The output grid of a strided or transposed convolution, and the map from this grid to it."""
        self.check_unedited()
        key = ("derived", window.flat, transposed, output_padding)
        if key not in self.cache:
            shape = None if self.shape is None else window.output_shape(self.shape, transposed, output_padding)
            coords, keys, box = reach_cells(self.coords, self.index().box, window.flat, transposed, shape)
            grid = Grid.of_sorted(coords, keys, box, shape, self.batch)
            self.cache[key] = grid, grid.map_from_coarse(self, window) if transposed else self._map_to(grid, window)
        return self.cache[key]

    def map_from_coarse(self, coarse: "Grid", window: Window) -> Map:
        """The map of a transposed convolution onto this grid. It is free if `coarse` came from here."""
        coarse.check_unedited()
        derived = self.cache.get(("derived", window.flat, False, (0, 0, 0)))
        table, reverse = derived[1] if derived is not None and derived[0] is coarse else self._map_to(coarse, window)
        assert reverse is not None
        return Map(reverse, table)

    def parent_rows(self, coarse: "Grid", window: Window) -> Tensor:
        """For each cell, the row of `coarse` that holds `floor(cell / stride)`, or -1. The kernel is the stride."""
        if window.taps <= 8:
            return self.map_from_coarse(coarse, window).table.amax(0)
        self.index()
        cells = self.coords // constant([1, *window.stride], self.coords)  # a map would take a table row for each tap
        cells, keys, box, order, starts = group_cells(cells, measure_cells(cells, None, None), 1)
        rows = coarse._table(Grid.of_sorted(cells, keys, box, None, self.batch), Window((1, 1, 1)))[0]
        return rows[point_rows(order, starts, order.shape[0])]

    def blocks(self, size: int, window: Window) -> Blocks:
        key = ("blocks", size, window.flat)
        if key not in self.cache:
            cells, keys, box, order, starts = group_cells(self.coords, self.index().box, size)
            blocks = Grid.of_sorted(cells, keys, box, None, self.batch)
            self.cache[key] = Blocks(order, starts, cells, blocks.submanifold_map(window))
        return self.cache[key]

    def _map_to(self, coarse: "Grid", window: Window) -> Map:
        table = self._table(coarse, window)
        return Map(table, reverse_table(table, self.coords.shape[0]))

    def _table(self, output: "Grid", window: Window, symmetric: bool = False) -> Tensor:
        keys, order, box = self.index()
        return neighbour_table(keys, order, box, output.coords, output.index().order, window.flat, symmetric)
