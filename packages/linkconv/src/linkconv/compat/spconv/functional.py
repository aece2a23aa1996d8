"""spconv's sum of tensors on different cells."""

import torch

from linkconv.compat.spconv.core import Geometry, SparseConvTensor, cells_of, check_tensor, moved_to
from linkconv.pooling import sum_by_cell


def sparse_add(*tens: SparseConvTensor) -> SparseConvTensor:
    """Add tensors of one shape on the union of their cells, sorted.

    The `indice_dict` is that of the largest tensor if the union has just its cells, and else empty.
    """
    for x in tens:
        check_tensor(x)
    sizes = {(x.batch_size, tuple(x.spatial_shape), x.features.shape[1]) for x in tens}
    if len(sizes) != 1:
        raise ValueError(f"sparse_add needs one batch_size, spatial_shape and number of channels, but got {sizes}")
    largest = max(tens, key=lambda x: len(x.features))
    coords = torch.cat([cells.to_rows(cells.grid.coords) for cells in map(cells_of, tens)])
    shape = cells_of(largest).grid.shape
    total = sum_by_cell(torch.cat([x.features for x in tens]), coords, shape, largest.batch_size)
    out = moved_to(largest, total.features, Geometry.of_grid(total._grid, len(largest.spatial_shape)))
    if len(out.features) != len(largest.features):
        out.indice_dict = {}
    return out


sparse_add_hash_based = sparse_add
