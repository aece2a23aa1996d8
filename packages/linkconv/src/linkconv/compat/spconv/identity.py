"""spconv's identity layer."""

from typing import Any

from torch import nn


class Identity(nn.Identity):
    """A layer that returns its input, sparse or dense.

    Example:
        >>> Identity()(torch.ones(1))
        tensor([1.])
    """

    def input_spatial_size(self, out_size: Any) -> Any:
        """The input's size for an output's: the same."""
        return out_size
