"""Pooling over windows and over whole clouds, and the sum of tensors on different voxels."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from linkconv import _reference
from linkconv._devices import check_same_device
from linkconv._grid import Grid
from linkconv._maps import group_cells, measure_cells
from linkconv._rows import take_rows
from linkconv._window import Size, Triple, Window
from linkconv.tensor import SparseTensor
from linkconv.voxels import Reduction, merge_groups, voxelize_cells


def sparse_max_pool3d(
    x: SparseTensor, kernel_size: Size, *, stride: Size | None = None, padding: Size = 0, dilation: Size = 1
) -> SparseTensor:
    """Sparse max pooling: the channel-wise maximum of the voxels in each window. Empty cells do not count.

    Args:
        x: the input, with features (N, C).
        kernel_size: in cells; one number, or one each for x, y and z.
        stride: in cells, likewise. By default, the kernel size.
        padding: in cells, likewise.
        dilation: the spacing of the kernel's taps in cells, likewise.

    Returns:
        Features (M, C) on the voxels that `sparse_conv3d` would give. `sparse_inverse_conv3d` leads back from them.

    Example:
        >>> x = SparseTensor(torch.tensor([[-1.0], [-3.0]]), torch.tensor([[0, 0, 0, 0], [0, 0, 0, 1]]))
        >>> sparse_max_pool3d(x, 2).features.tolist()
        [[-1.0]]
    """
    return _pool(x, Window.checked(kernel_size, kernel_size if stride is None else stride, padding, dilation), "max")


def sparse_avg_pool3d(
    x: SparseTensor, kernel_size: Size, *, stride: Size | None = None, padding: Size = 0, dilation: Size = 1
) -> SparseTensor:
    """Sparse average pooling: the mean of the voxels in each window. Empty cells do not count.

    Args:
        x: the input, with features (N, C).
        kernel_size: in cells; one number, or one each for x, y and z.
        stride: in cells, likewise. By default, the kernel size.
        padding: in cells, likewise.
        dilation: the spacing of the kernel's taps in cells, likewise.

    Returns:
        Features (M, C) on the voxels that `sparse_conv3d` would give. `sparse_inverse_conv3d` leads back from them.

    Example:
        >>> x = SparseTensor(torch.tensor([[-1.0], [-3.0]]), torch.tensor([[0, 0, 0, 0], [0, 0, 0, 1]]))
        >>> sparse_avg_pool3d(x, 2).features.tolist()
        [[-2.0]]
    """
    return _pool(x, Window.checked(kernel_size, kernel_size if stride is None else stride, padding, dilation), "mean")


def global_max_pool(x: SparseTensor) -> Tensor:
    """Global max pooling: the channel-wise maximum of each cloud's voxels.

    Args:
        x: the input, with features (N, C).

    Returns:
        (B, C), with zeros for a cloud that has no voxels.

    Example:
        >>> x = SparseTensor(torch.tensor([[-1.0], [-3.0]]), torch.tensor([[0, 0, 0, 0], [0, 0, 0, 1]]))
        >>> global_max_pool(x).tolist()
        [[-1.0]]
    """
    x._grid.check_unedited()
    return pool_clouds(x.features, x._grid.coords[:, 0], x.batch_size, "max")


def global_avg_pool(x: SparseTensor) -> Tensor:
    """Global average pooling: the mean of each cloud's voxels.

    Args:
        x: the input, with features (N, C).

    Returns:
        (B, C), with zeros for a cloud that has no voxels.

    Example:
        >>> x = SparseTensor(torch.tensor([[-1.0], [-3.0]]), torch.tensor([[0, 0, 0, 0], [0, 0, 0, 1]]))
        >>> global_avg_pool(x).tolist()
        [[-2.0]]
    """
    x._grid.check_unedited()
    return pool_clouds(x.features, x._grid.coords[:, 0], x.batch_size, "mean")


def sparse_add(tensors: Sequence[SparseTensor]) -> SparseTensor:
    """Add sparse tensors whose voxels may differ, as their dense forms would add.

    Args:
        tensors: with features (N_i, C), and all of one `shape`.

    Returns:
        Features (M, C) on the union of the voxels, sorted by batch, x, y, z.

    Example:
        >>> x = SparseTensor(torch.ones(2, 1), torch.tensor([[0, 0, 0, 0], [0, 0, 0, 1]]))
        >>> y = SparseTensor(torch.ones(2, 1), torch.tensor([[0, 0, 0, 1], [0, 0, 0, 2]]))
        >>> sparse_add([x, y]).features.tolist()
        [[1.0], [2.0], [1.0]]
    """
    if len({(x.shape, x.features.shape[1]) for x in tensors}) != 1:
        raise ValueError(f"sparse_add needs tensors of one shape and one number of channels, but got {list(tensors)}")
    check_same_device(**{f"tensor {place}": x.features for place, x in enumerate(tensors)})
    for x in tensors:
        x._grid.check_unedited()
    features, coords = torch.cat([x.features for x in tensors]), torch.cat([x._grid.coords for x in tensors])
    shape, batch_size = tensors[0].shape, max(x.batch_size for x in tensors)
    return sum_by_cell(features, coords, shape, batch_size)


def pool_windows(features: Tensor, table: Tensor, reduce: Reduction) -> Tensor:
    """The maximum or mean of the rows that each column of a neighbour table names."""
    present = table.T >= 0
    members = take_rows(features, table.T[present].long())  # windows may overlap, so each gets its own copy of a row
    starts = F.pad(present.sum(1).cumsum(0), (1, 0))
    return merge_groups(members, torch.arange(members.shape[0], device=table.device), starts, reduce)


def pool_clouds(features: Tensor, batch: Tensor, batch_size: int, reduce: Reduction) -> Tensor:
    """The maximum or mean (B, C) of each cloud's rows: a cloud is one voxel."""
    cells = batch.new_zeros(batch.shape[0], 3)
    clouds, _ = voxelize_cells(cells, features, batch=batch, batch_size=batch_size, reduce=reduce)
    return clouds.to_dense().flatten(1)


def _pool(x: SparseTensor, window: Window, reduce: Reduction) -> SparseTensor:
    grid, neighbours = x._grid.derive(window, False)
    features = pool_windows(x.features, neighbours.table, reduce)
    return SparseTensor._on_grid(features, grid, (*x._ancestry, (x._grid, window)))


def sum_by_cell(features: Tensor, coords: Tensor, shape: Triple | None, batch_size: int) -> SparseTensor:
    """The sum of the rows in each distinct cell of `coords` (N, 4)."""
    cells, keys, box, order, starts = group_cells(coords, measure_cells(coords, shape, batch_size), 1)
    grid = Grid.of_sorted(cells, keys, box, shape, batch_size)
    return SparseTensor._on_grid(_reference.sum_groups(features, order, starts), grid)
