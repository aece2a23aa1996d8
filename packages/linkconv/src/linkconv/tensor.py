"""The sparse voxel tensor."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from linkconv._devices import check_same_device
from linkconv._grid import Grid
from linkconv._window import Triple, Window, triple

Ancestry = tuple[tuple[Grid, Window], ...]  # the finer grids that strided convolutions left behind, oldest first


def as_indices(values: Tensor, name: str, *, copy: bool = False) -> Tensor:
    if values.is_floating_point():
        raise TypeError(f"{name} must hold integers, but its type is {values.dtype}")
    return values.to(torch.int64, memory_format=torch.contiguous_format, copy=copy).contiguous()


class SparseTensor:
    """A sparse voxel tensor: features on the occupied cells of a batch of 3D grids.

    Neighbour maps are cached with the coordinates, and shared by every tensor on them. `x + y` adds the features of two
    tensors on the same voxels.

    Args:
        features: (N, C).
        coords: (N, 4) unique integer rows, in any order: batch, x, y, z. They are copied.
        shape: the grid's cells along x, y and z. Without it the grid is unbounded, and cells may be negative.
        batch_size: the number of clouds. By default, the highest batch index + 1.

    Example:
        >>> SparseTensor(torch.ones(2, 8), torch.tensor([[0, 1, 2, 3], [0, 1, 2, 4]]), shape=(4, 4, 6))
        SparseTensor(2 voxels, 8 channels, shape=(4, 4, 6), torch.float32 on cpu)
    """

    _features: Tensor
    _grid: Grid
    _ancestry: Ancestry

    def __init__(
        self, features: Tensor, coords: Tensor, shape: Sequence[int] | None = None, batch_size: int | None = None
    ) -> None:
        if coords.ndim != 2 or coords.shape[1] != 4:
            raise ValueError(f"coords must be (N, 4) rows of batch, x, y, z, but its shape is {tuple(coords.shape)}")
        coords = as_indices(coords, "coords", copy=True)  # kernels trust them, so the caller must not reach them
        size = None if shape is None else triple(shape, "shape")
        self._place(features, Grid(coords, size, coords[:, 0] if batch_size is None else batch_size), ())

    def _place(self, features: Tensor, grid: Grid, ancestry: Ancestry) -> None:
        if features.ndim != 2 or features.shape[0] != grid.coords.shape[0]:
            raise ValueError(f"features must be ({len(grid.coords)}, C), but its shape is {tuple(features.shape)}")
        check_same_device(features=features, coords=grid.coords)
        grid.check_unedited()
        self._features, self._grid, self._ancestry = features, grid, ancestry

    @staticmethod
    def _on_grid(features: Tensor, grid: Grid, ancestry: Ancestry = ()) -> "SparseTensor":
        tensor = object.__new__(SparseTensor)
        tensor._place(features, grid, ancestry)
        return tensor

    @property
    def features(self) -> Tensor:
        """(N, C): a row for each voxel."""
        if self._features.shape[0] != self._grid.coords.shape[0]:
            raise ValueError(f"features were resized in place, and no longer have {len(self._grid.coords)} rows")
        return self._features

    @property
    def coords(self) -> Tensor:
        """(N, 4) int64: batch, x, y, z, in cells of this tensor's own level. An op after an edit in place raises."""
        return self._grid.public_coords()

    @property
    def shape(self) -> Triple | None:
        """The size of the grid along x, y and z, in cells, or None if it is unbounded."""
        return self._grid.shape

    @property
    def batch_size(self) -> int:
        """The number of clouds."""
        return self._grid.batch_size

    def with_features(self, features: Tensor) -> "SparseTensor":
        """Replace the features, and keep the voxels and their cached maps.

        Args:
            features: (N, C'), in the rows' order.

        Returns:
            A new sparse tensor. This one is unchanged.

        Example:
            >>> x = SparseTensor(torch.ones(1, 2), torch.tensor([[0, 1, 0, 0]]))
            >>> x.with_features(x.features * 3).features.tolist()
            [[3.0, 3.0]]
        """
        return SparseTensor._on_grid(features, self._grid, self._ancestry)

    def to(self, *args: Any, **kwargs: Any) -> "SparseTensor":
        """Cast the features or move the tensor to a device, as `torch.Tensor.to` does.

        Args:
            *args: a dtype, a device or both.
            **kwargs: the other options of `torch.Tensor.to`.

        Returns:
            A new sparse tensor. On another device, its maps are built again.

        Example:
            >>> x = SparseTensor(torch.ones(1, 2), torch.tensor([[0, 1, 0, 0]]))
            >>> x.to(torch.float16).features.dtype
            torch.float16
        """
        features = self.features.to(*args, **kwargs)
        if features.device == self._grid.coords.device:
            return self.with_features(features)

        def moved(grid: Grid) -> Grid:
            grid.check_unedited()
            return Grid(grid.coords.to(features.device), grid.shape, grid.batch)

        ancestry = tuple((moved(grid), window) for grid, window in self._ancestry)
        return SparseTensor._on_grid(features, moved(self._grid), ancestry)

    def to_dense(self) -> Tensor:
        """Convert to a dense tensor, with zeros in the empty cells.

        Returns:
            (B, C, X, Y, Z). Without a `shape`, the grid runs from cell 0 to the highest occupied one.

        Example:
            >>> x = SparseTensor(torch.ones(1, 2), torch.tensor([[0, 1, 0, 0]]))
            >>> x.to_dense().shape
            torch.Size([1, 2, 2, 1, 1])
        """
        dense = self.features.new_zeros(self.batch_size, self.features.shape[1], *self._dense_shape())
        # The index refuses duplicate and out-of-range cells. Autograd can save a copy, even of an inference tensor.
        order = self._grid.index().order.clone()
        dense.movedim(1, 4)[self._grid.coords[order].unbind(1)] = self.features[order]
        return dense

    def _dense_shape(self) -> Sequence[int]:
        if self.shape is not None:
            return self.shape
        coords = self._grid.coords
        if (coords < 0).any():
            raise ValueError("a dense or spconv grid has no negative cells: shift coords, or give voxelize its bounds")
        return [int(last) + 1 for last in coords[:, 1:].amax(0)] if len(coords) else (1, 1, 1)

    def __add__(self, other: "SparseTensor") -> "SparseTensor":
        check_same_cells(self, other)
        return self.with_features(self.features + other.features)

    def __repr__(self) -> str:
        voxels, channels = self._features.shape
        kind = f"{self._features.dtype} on {self._features.device}"
        return f"SparseTensor({voxels} voxels, {channels} channels, shape={self.shape}, {kind})"


def check_same_cells(first: SparseTensor, second: SparseTensor) -> None:
    second._grid.check_unedited()
    if first._grid is not second._grid and not torch.equal(first._grid.coords, second._grid.coords):
        raise ValueError("the sparse tensors must have the same cells in the same order")


def cat(tensors: Sequence[SparseTensor]) -> SparseTensor:
    """Concatenate the channels of sparse tensors.

    Args:
        tensors: with features (N, C_i), all on the same voxels in the same order.

    Returns:
        Features (N, Σ C_i) on those voxels.

    Example:
        >>> x = SparseTensor(torch.ones(1, 2), torch.tensor([[0, 1, 0, 0]]))
        >>> cat([x, x]).features.shape
        torch.Size([1, 4])
    """
    if not tensors:
        raise ValueError("cat needs at least one sparse tensor")
    for other in tensors[1:]:
        check_same_cells(tensors[0], other)
    return tensors[0].with_features(torch.cat([tensor.features for tensor in tensors], dim=1))


def to_dense(x: SparseTensor) -> Tensor:
    """Convert a sparse tensor to a dense one, as `x.to_dense()` does.

    Args:
        x: with features (N, C), and no negative cells.

    Returns:
        (B, C, X, Y, Z), with zeros in the empty cells.

    Example:
        >>> x = SparseTensor(torch.ones(1, 2), torch.tensor([[0, 1, 0, 0]]))
        >>> to_dense(x)[0, 0].flatten().tolist()
        [0.0, 1.0]
    """
    return x.to_dense()
