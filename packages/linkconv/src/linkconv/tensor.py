"""The sparse voxel tensor."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from linkconv._devices import check_same_device
from linkconv._grid import Grid
from linkconv._window import Triple, Window, triple

Ancestry = tuple[tuple[Grid, Window], ...]  # the finer grids that strided convolutions left behind, oldest first


def as_indices(values: Tensor, name: str) -> Tensor:
    if values.is_floating_point():
        raise TypeError(f"{name} must hold integers, but its type is {values.dtype}")
    return values.long().contiguous()


class SparseTensor:
    """Features on the occupied cells of a batch of voxel grids.

    Args:
        features: (N, C).
        coords: (N, 4) unique integer rows, in any order: batch, x, y, z. Neighbour maps are cached with them, so do
            not edit them in place afterwards.
        shape: the grid's cells along x, y and z. Without it the grid is unbounded, and cells may be negative.
        batch_size: the number of clouds. By default, the highest batch index + 1.

    >>> x = SparseTensor(torch.ones(2, 8), torch.tensor([[0, 1, 2, 3], [0, 1, 2, 4]]), shape=(4, 4, 6))
    >>> x.to_dense().shape
    torch.Size([1, 8, 4, 4, 6])
    """

    _features: Tensor
    _grid: Grid
    _ancestry: Ancestry

    def __init__(
        self, features: Tensor, coords: Tensor, shape: Sequence[int] | None = None, batch_size: int | None = None
    ) -> None:
        if coords.ndim != 2 or coords.shape[1] != 4:
            raise ValueError(f"coords must be (N, 4) rows of batch, x, y, z, but its shape is {tuple(coords.shape)}")
        coords = as_indices(coords, "coords")
        size = None if shape is None else triple(shape, "shape")
        self._place(features, Grid(coords, size, coords[:, 0] if batch_size is None else batch_size), ())

    def _place(self, features: Tensor, grid: Grid, ancestry: Ancestry) -> None:
        if features.ndim != 2 or features.shape[0] != grid.coords.shape[0]:
            raise ValueError(f"features must be ({len(grid.coords)}, C), but its shape is {tuple(features.shape)}")
        check_same_device(features=features, coords=grid.coords)
        self._features, self._grid, self._ancestry = features, grid, ancestry

    @staticmethod
    def _on_grid(features: Tensor, grid: Grid, ancestry: Ancestry = ()) -> "SparseTensor":
        tensor = object.__new__(SparseTensor)
        tensor._place(features, grid, ancestry)
        return tensor

    @property
    def features(self) -> Tensor:
        return self._features

    @property
    def coords(self) -> Tensor:
        """(N, 4) int64: batch, x, y, z, in cells of this tensor's own level."""
        return self._grid.coords

    @property
    def shape(self) -> Triple | None:
        return self._grid.shape

    @property
    def batch_size(self) -> int:
        return self._grid.batch_size

    def with_features(self, features: Tensor) -> "SparseTensor":
        """Other features on the same cells, sharing their cached maps."""
        return SparseTensor._on_grid(features, self._grid, self._ancestry)

    def to(self, *args: Any, **kwargs: Any) -> "SparseTensor":
        """As `Tensor.to`. The cells follow the features to another device, where maps are built anew."""
        features = self.features.to(*args, **kwargs)
        if features.device == self.coords.device:
            return self.with_features(features)

        def moved(grid: Grid) -> Grid:
            return Grid(grid.coords.to(features.device), grid.shape, grid.batch)

        ancestry = tuple((moved(grid), window) for grid, window in self._ancestry)
        return SparseTensor._on_grid(features, moved(self._grid), ancestry)

    def to_dense(self) -> Tensor:
        """(B, C, X, Y, Z), with zeros in the empty cells. Without a `shape`, the grid ends at the highest cell."""
        dense = self.features.new_zeros(self.batch_size, self.features.shape[1], *self._dense_shape())
        order = self._grid.index().order  # the index refuses duplicate and out-of-range cells
        batch, x, y, z = self.coords[order].unbind(1)
        dense[batch, :, x, y, z] = self.features[order]
        return dense

    def _dense_shape(self) -> Sequence[int]:
        if self.shape is not None:
            return self.shape
        if (self.coords < 0).any():
            raise ValueError("a dense or spconv grid has no negative cells: shift coords, or give voxelize its bounds")
        return (self.coords[:, 1:].amax(0) + 1).tolist() if len(self.coords) else (1, 1, 1)

    def __add__(self, other: "SparseTensor") -> "SparseTensor":
        check_same_cells(self, other)
        return self.with_features(self.features + other.features)

    def __repr__(self) -> str:
        voxels, channels = self.features.shape
        kind = f"{self.features.dtype} on {self.features.device}"
        return f"SparseTensor({voxels} voxels, {channels} channels, shape={self.shape}, {kind})"


def check_same_cells(first: SparseTensor, second: SparseTensor) -> None:
    if first._grid is not second._grid and not torch.equal(first.coords, second.coords):
        raise ValueError("the sparse tensors must have the same cells in the same order")


def cat(tensors: Sequence[SparseTensor]) -> SparseTensor:
    """Join the channels of tensors on the same cells."""
    for other in tensors[1:]:
        check_same_cells(tensors[0], other)
    return tensors[0].with_features(torch.cat([tensor.features for tensor in tensors], dim=1))


def to_dense(x: SparseTensor) -> Tensor:
    """(B, C, X, Y, Z); the same as `x.to_dense()`."""
    return x.to_dense()
