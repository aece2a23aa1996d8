"""Rows of which several may lie in one cell, as spconv allows and Mix3D needs. `SparseTensor` refuses them."""

from typing import NamedTuple

from torch import Tensor

from linkconv._grid import Grid, Index
from linkconv._maps import group_cells, measure_cells, point_rows
from linkconv._rows import take_rows
from linkconv._window import Triple, Window
from linkconv.conv import convolve_through, linear


class RowCells(NamedTuple):
    """The distinct cells under some rows. Without duplicates they are the rows' own, in order, and need no indices."""

    grid: Grid
    first_rows: Tensor | None = None  # (cells,) the row that stands for each cell
    row_cells: Tensor | None = None  # (rows,) each row's cell

    @staticmethod
    def of(coords: Tensor, shape: Triple, batch_size: int) -> "RowCells":
        """`coords` (N, 4) are int64, and are kept: the caller must let go of them."""
        cells, keys, box, order, starts = group_cells(coords, measure_cells(coords, shape, batch_size), 1)
        if len(cells) == len(coords):
            return RowCells(Grid(coords, shape, batch_size, Index(keys, order, box)))
        grid = Grid.of_sorted(cells, keys, box, shape, batch_size)
        return RowCells(grid, order[starts[:-1]], point_rows(order, starts, len(coords)))

    def to_cells(self, rows: Tensor) -> Tensor:
        """The features of each cell's first row."""
        return rows if self.first_rows is None else take_rows(rows, self.first_rows)

    def to_rows(self, cells: Tensor) -> Tensor:
        """The features of each row's cell."""
        return cells if self.row_cells is None else take_rows(cells, self.row_cells)

    def submanifold_conv(self, rows: Tensor, weight: Tensor, bias: Tensor | None, window: Window) -> Tensor:
        """Each row reads itself through the centre tap, and a cell's first row through the others."""
        cells = self.to_cells(rows)
        out = self.to_rows(convolve_through(cells, weight, bias, self.grid.submanifold_map(window)))
        if self.first_rows is None:
            return out
        centre = weight.flatten(0, 2)[window.taps // 2]
        return out + linear((rows - self.to_rows(cells)).to(out.dtype), centre.T.to(out.dtype))
