"""Deep layer aggregation on a range image. Only the width is ever resampled."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn


class ResidualBlock(nn.Module):
    def __init__(self, in_channels: int, channels: int, stride: int = 1) -> None:
        super().__init__()
        self.first = _normed(nn.Conv2d(in_channels, channels, 3, (1, stride), 1, bias=False))
        self.second = _normed(nn.Conv2d(channels, channels, 3, 1, 1, bias=False))
        self.stride = stride
        self.skip: nn.Module = nn.Identity()
        if in_channels != channels or stride > 1:
            self.skip = _normed(nn.Conv2d(in_channels, channels, 1, bias=False))

    def forward(self, x: Tensor) -> Tensor:
        # Sliced, since a 1 × 1 convolution with stride (1, 2) on few channels crashes torch's CPU backward pass.
        skipped = x if self.stride == 1 else x[..., :: self.stride]
        return self.second(self.first(x).relu_()).add_(self.skip(skipped)).relu_()


class Aggregator(nn.Module):
    """Brings coarse features to the width of fine ones, and mixes the two."""

    def __init__(self, fine: int, coarse: int, blocks: int) -> None:
        super().__init__()
        self.widen = _normed(nn.ConvTranspose2d(coarse, coarse, (3, 4), (1, 2), 1, bias=False))
        self.mix = _stage(fine + coarse, coarse, blocks)

    def forward(self, fine: Tensor, coarse: Tensor) -> Tensor:
        return self.mix(torch.cat([fine, self.widen(coarse).relu_()[..., : fine.shape[3]]], dim=1))


class AggregationNetwork(nn.Module):
    """LaserNet's backbone: deep layer aggregation (DLA) on a range image. Each level halves the width.

    Args:
        in_channels: the channels of the input image.
        channels: the channels of each level.
        blocks: the residual blocks of each level: one number, or one for each.
        aggregator_blocks: the residual blocks of each aggregator.

    Example:
        >>> network = AggregationNetwork(5, channels=(4, 8), blocks=1)
        >>> network(torch.zeros(1, 5, 2, 7)).shape
        torch.Size([1, 8, 2, 7])
    """

    def __init__(
        self,
        in_channels: int,
        *,
        channels: Sequence[int] = (64, 64, 128),
        blocks: int | Sequence[int] = 7,
        aggregator_blocks: int = 2,
    ) -> None:
        super().__init__()
        depths = [blocks] * len(channels) if isinstance(blocks, int) else blocks
        if not channels or len(depths) != len(channels) or min(*channels, *depths, aggregator_blocks) < 1:
            raise ValueError(f"each level needs positive channels and blocks, not {channels} and {blocks}")
        self.extractors = nn.ModuleList(
            _stage(before, after, depths[level], stride=2 if level else 1)
            for level, (before, after) in enumerate(pairwise([in_channels, *channels]))
        )
        self.aggregators = nn.ModuleList(
            Aggregator(fine, coarse, aggregator_blocks)
            for start in range(len(channels))
            for fine, coarse in pairwise(channels[start:])
        )
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, image: Tensor) -> Tensor:
        """Compute features at the resolution of the input.

        Args:
            image: (B, in_channels, H, W), for any H and W.

        Returns:
            (B, channels[-1], H, W).

        Example:
            >>> AggregationNetwork(5, channels=(4,), blocks=1)(torch.zeros(1, 5, 2, 7)).shape
            torch.Size([1, 4, 2, 7])
        """
        levels, aggregators = [], iter(self.aggregators)
        for extractor in self.extractors:
            image = extractor(image)
            levels.append(image)
        while len(levels) > 1:
            levels = [next(aggregators)(fine, coarse) for fine, coarse in pairwise(levels)]
        return levels[0]


def _stage(in_channels: int, channels: int, blocks: int, stride: int = 1) -> nn.Sequential:
    rest = (ResidualBlock(channels, channels) for _ in range(blocks - 1))
    return nn.Sequential(ResidualBlock(in_channels, channels, stride), *rest)


def _normed(conv: nn.Conv2d | nn.ConvTranspose2d) -> nn.Sequential:
    return nn.Sequential(conv, nn.BatchNorm2d(conv.out_channels))
