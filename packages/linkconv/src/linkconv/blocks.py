"""The LinK paper's building blocks."""

from typing import Any

import torch
from torch import nn

from linkconv._norms import RowLayerNorm
from linkconv.layers import BatchNorm, SubmanifoldConv3d
from linkconv.link import Kernel, check_link_options, link_conv
from linkconv.tensor import SparseTensor


class LinKBlock(nn.Module):
    """The LinK block: a large-kernel branch beside a 3×3×3 submanifold convolution.

    It computes `ReLU(LN(link_conv(LN(Linear(x)))) + LN(SubmanifoldConv3d(x)))`, where LN is layer normalisation.

    Args:
        channels: C, of both the input and the output.
        groups: how many channels share each learned frequency.
        block_size: the edge of a block, in cells.
        block_range: the edge of the window, in blocks.
        kernel: "cos", "sin" or "cos_x", as in `link_conv`.
        position_scale: multiplies the cells before they meet the frequencies. The published segmenters pass their
            level's stride.

    Example:
        >>> x = SparseTensor(torch.randn(2, 16), torch.tensor([[0, 0, 0, 0], [0, 9, 0, 0]]))
        >>> LinKBlock(16, groups=2)(x).features.shape
        torch.Size([2, 16])
    """

    def __init__(
        self, channels: int, *, groups: int = 1, block_size: int = 7, block_range: int = 3, kernel: Kernel = "cos",
        position_scale: float = 1,
    ) -> None:  # fmt: skip
        super().__init__()
        check_link_options(block_size, block_range, kernel)
        if groups < 1 or channels % groups:
            raise ValueError(f"groups must divide the {channels} channels, but got {groups}")
        self.groups, self.block_size, self.block_range = groups, block_size, block_range
        self.kernel, self.position_scale = kernel, position_scale
        self.pre_mix = nn.Linear(channels, channels, bias=False)
        self.pre_norm = RowLayerNorm(channels, eps=1e-6)
        self.frequencies = nn.Parameter(torch.empty(channels // groups, 3).uniform_(-(3**-0.5), 3**-0.5))
        self.alpha = nn.Parameter(torch.ones(channels)) if kernel == "cos_x" else None
        self.norm = RowLayerNorm(channels, eps=1e-6)
        self.local = SubmanifoldConv3d(channels, channels)
        self.local_norm = RowLayerNorm(channels, eps=1e-6)

    def aggregate(self, x: SparseTensor) -> SparseTensor:
        """Run the large-kernel branch alone, without its last norm.

        Args:
            x: the input, with features (N, C).

        Returns:
            Features (N, C) on the same voxels.

        Example:
            >>> x = SparseTensor(torch.randn(2, 16), torch.tensor([[0, 0, 0, 0], [0, 9, 0, 0]]))
            >>> LinKBlock(16).aggregate(x).features.shape
            torch.Size([2, 16])
        """
        frequencies = self.frequencies * self.position_scale
        if self.alpha is not None:
            frequencies = frequencies.repeat(self.groups, 1) * self.alpha[:, None]
        mixed = x.with_features(self.pre_norm(self.pre_mix(x.features)))
        return link_conv(
            mixed, frequencies, block_size=self.block_size, block_range=self.block_range, kernel=self.kernel
        )

    def forward(self, x: SparseTensor) -> SparseTensor:
        """Map features (N, C) to features (N, C) on the same voxels."""
        local, distant = self.local(x).features, self.aggregate(x).features
        return x.with_features((self.norm(distant) + self.local_norm(local)).relu_())

    def extra_repr(self) -> str:
        return f"kernel={self.kernel}, window={self.block_range}x{self.block_size}, groups={self.groups}"


class ResidualBlock(nn.Module):
    """A sparse ResNet basic block: two 3×3×3 submanifold convolutions with batch norm, and a skip connection.

    Args:
        in_channels: C_in.
        out_channels: C_out. If it differs, a 1×1×1 convolution projects the skip connection.
        bias: whether the 3×3×3 convolutions learn a bias.
        eps: that of the batch norms.
        momentum: that of the batch norms.

    Example:
        >>> x = SparseTensor(torch.randn(2, 16), torch.tensor([[0, 0, 0, 0], [0, 9, 0, 0]]))
        >>> ResidualBlock(16, 32)(x).features.shape
        torch.Size([2, 32])
    """

    def __init__(
        self, in_channels: int, out_channels: int, *, bias: bool = False, eps: float = 1e-5, momentum: float = 0.1
    ) -> None:
        super().__init__()
        self.conv1 = SubmanifoldConv3d(in_channels, out_channels, bias=bias)
        self.norm1 = BatchNorm(out_channels, eps=eps, momentum=momentum, relu=True)
        self.conv2 = SubmanifoldConv3d(out_channels, out_channels, bias=bias)
        self.norm2 = BatchNorm(out_channels, eps=eps, momentum=momentum, relu=True)
        self.skip = nn.Sequential()
        if in_channels != out_channels:
            self.skip.append(SubmanifoldConv3d(in_channels, out_channels, 1))
            self.skip.append(BatchNorm(out_channels, eps=eps, momentum=momentum))

    def forward(self, x: SparseTensor) -> SparseTensor:
        """Map features (N, C_in) to features (N, C_out) on the same voxels."""
        return self.norm2(self.conv2(self.norm1(self.conv1(x))), self.skip(x))


class LinKStage(nn.Module):
    """The LinK paper's two-branch stage: two residual blocks beside a `LinKBlock`.

    Each branch ends in a convolution and batch norm. Their sum goes through ReLU.

    Args:
        channels: C, of both the input and the output.
        bias: whether the residual blocks' convolutions learn a bias.
        eps: that of the batch norms.
        momentum: that of the batch norms.
        **link_options: those of `LinKBlock`.

    Example:
        >>> x = SparseTensor(torch.randn(2, 16), torch.tensor([[0, 0, 0, 0], [0, 9, 0, 0]]))
        >>> LinKStage(16, block_size=3)(x).features.shape
        torch.Size([2, 16])
    """

    def __init__(
        self, channels: int, *, bias: bool = False, eps: float = 1e-5, momentum: float = 0.1, **link_options: Any
    ) -> None:
        super().__init__()
        self.residual = nn.Sequential(
            ResidualBlock(channels, channels, bias=bias, eps=eps, momentum=momentum),
            ResidualBlock(channels, channels, bias=bias, eps=eps, momentum=momentum),
        )
        self.residual_tail = SubmanifoldConv3d(channels, channels)
        self.residual_norm = BatchNorm(channels, eps=eps, momentum=momentum)
        self.link = LinKBlock(channels, **link_options)
        self.link_tail = SubmanifoldConv3d(channels, channels)
        self.link_norm = BatchNorm(channels, eps=eps, momentum=momentum, relu=True)

    def forward(self, x: SparseTensor) -> SparseTensor:
        """Map features (N, C) to features (N, C) on the same voxels."""
        near = self.residual_norm(self.residual_tail(self.residual(x)))
        return self.link_norm(self.link_tail(self.link(x)), near)
