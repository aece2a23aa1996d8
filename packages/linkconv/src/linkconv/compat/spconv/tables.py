"""spconv's layers that make or take a list of tensors."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from linkconv.compat.spconv.core import SparseConvTensor
from linkconv.compat.spconv.functional import sparse_add
from linkconv.compat.spconv.modules import SparseModule


class _Table(SparseModule):
    def input_spatial_size(self, out_size: Any) -> Any:
        """The input's size for an output's: the same."""
        return out_size

    def _check_aligned(self, tensors: Sequence[SparseConvTensor]) -> None:
        sizes = {(x.batch_size, tuple(x.spatial_shape), len(x.indices)) for x in tensors}
        if len(sizes) != 1:
            raise ValueError(
                f"{type(self).__name__} needs tensors on the same cells, but their batch sizes, shapes and rows are "
                f"{sizes}; sparse_add and AddTableMisaligned take others"
            )


class JoinTable(_Table):
    """Concatenate the channels of tensors that have the same indices.

    Args:
        name: a label, which has no effect.

    Example:
        >>> x = SparseConvTensor(torch.ones(1, 1), torch.tensor([[0, 1]]).int(), [4], 1)
        >>> JoinTable()([x, x]).features
        tensor([[1., 1.]])
    """

    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        """Map features (N, C_i) to features (N, Σ C_i)."""
        self._check_aligned(input)
        return input[0].replace_feature(torch.cat([x.features for x in input], dim=1))


class AddTable(_Table):
    """Add the features of tensors that have the same indices.

    Args:
        name: a label, which has no effect.

    Example:
        >>> x = SparseConvTensor(torch.ones(1, 1), torch.tensor([[0, 1]]).int(), [4], 1)
        >>> AddTable()([x, x]).features
        tensor([[2.]])
    """

    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        """Map several features (N, C) to their sum."""
        self._check_aligned(input)
        return sum(input[1:], input[0])


class AddTableMisaligned(_Table):
    """Add tensors whose indices differ, as `sparse_add` does."""

    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        return sparse_add(*input)


class ConcatTable(SparseModule):
    """Run several modules on one input, and list their results.

    Args:
        name: a label, which has no effect.

    Example:
        >>> ConcatTable().add(nn.ReLU()).add(nn.Identity())(-torch.ones(1))
        [tensor([0.]), tensor([-1.])]
    """

    def add(self, module: nn.Module) -> "ConcatTable":
        """Append a branch, and return this table."""
        self.add_module(str(len(self._modules)), module)
        return self

    def forward(self, input: Any) -> list:
        """Each branch's result."""
        return [branch(input) for branch in self._modules.values() if branch is not None]

    def input_spatial_size(self, out_size: Any) -> Any:
        """The first branch's input size for an output's."""
        first: Any = self._modules["0"]
        return first.input_spatial_size(out_size)
