"""spconv's layer that drops repeated cells."""

from linkconv.compat.spconv.core import SparseConvTensor, cells_of
from linkconv.compat.spconv.modules import SparseModule


class RemoveDuplicate(SparseModule):
    """Keep the first row of each cell."""

    def forward(self, x: SparseConvTensor) -> SparseConvTensor:
        first_rows = cells_of(x).first_rows
        return x if first_rows is None else x.select_by_index(first_rows.sort().values)
