"""LinK's segmenters (Lu et al., CVPR 2023) and their MinkUNet baseline. Every level has the same width."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal

from pydantic import PositiveFloat, PositiveInt
from torch import nn

import linkconv
from lidar_models.metrics.profile import Profile
from lidar_models.models.base import Architecture
from lidar_models.models.voxels import VoxelSegmenter, fitted_voxels
from linkconv import BatchNorm, LinKStage, Pointwise, ResidualBlock, SparseTensor, SubmanifoldConv3d

__all__ = ["Encoder", "LinKEncoderOnly", "LinKUNet", "MinkUNet", "PyramidHead", "UNetHead"]

STRIDES = (2, 4, 8, 16)  # of the four stages, in input cells


class Encoder(nn.Module):
    """A sparse encoder: a stem, and then each stage behind a convolution that halves the grid.

    It maps a `SparseTensor` to a list of them: the stem's output and then each stage's, finest first.

    Args:
        in_channels: of the input's features.
        channels: of every level.
        stages: modules from a `SparseTensor` of `channels` to another on the same cells.

    Example:
        >>> from linkconv import voxelize
        >>> x, _ = voxelize(torch.rand(200, 4), 0.1)
        >>> levels = Encoder(4, 16, [ResidualBlock(16, 16)])(x)
        >>> [level.features.shape[1] for level in levels]
        [16, 16]
    """

    def __init__(self, in_channels: int, channels: int, stages: Sequence[nn.Module]) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            SubmanifoldConv3d(in_channels, channels),
            BatchNorm(channels, relu=True),
            SubmanifoldConv3d(channels, channels),
            BatchNorm(channels, relu=True),
        )
        self.downs = nn.ModuleList(
            nn.Sequential(linkconv.SparseConv3d(channels, channels, 2, stride=2), BatchNorm(channels, relu=True))
            for _ in stages
        )
        self.stages = nn.ModuleList(stages)

    def forward(self, x: SparseTensor) -> list[SparseTensor]:
        levels = [self.stem(x)]
        for down, stage in zip(self.downs, self.stages, strict=True):
            levels.append(stage(down(levels[-1])))
        return levels


class UNetHead(nn.Module):
    """A U-Net decoder and classifier. It maps an `Encoder`'s levels to a `SparseTensor` of logits on the finest.

    Args:
        channels: of every level.
        classes: their number.
        steps: the number of the encoder's stages.

    Example:
        >>> from linkconv import voxelize
        >>> x, _ = voxelize(torch.rand(200, 4), 0.1)
        >>> levels = Encoder(4, 16, [ResidualBlock(16, 16)])(x)
        >>> UNetHead(16, classes=3, steps=1)(levels).features.shape == (len(x.coords), 3)
        True
    """

    def __init__(self, channels: int, classes: int, steps: int = len(STRIDES)) -> None:
        super().__init__()
        self.ups = nn.ModuleList(
            nn.Sequential(linkconv.SparseInverseConv3d(channels, channels, 2), BatchNorm(channels, relu=True))
            for _ in range(steps)
        )
        self.stages = nn.ModuleList(residual_pair(2 * channels, channels) for _ in range(steps))
        self.classifier = Pointwise(nn.Linear(channels, classes))

    def forward(self, levels: list[SparseTensor]) -> SparseTensor:
        y = levels[-1]
        for up, stage, skip in zip(self.ups, self.stages, reversed(levels[:-1]), strict=True):
            y = stage(linkconv.cat([up(y), skip]))
        return self.classifier(y)


class PyramidHead(nn.Module):
    """A classifier with no decoder. It maps an `Encoder`'s levels to a `SparseTensor` of logits on the finest.

    Each voxel is classified from a few channels of its ancestor at every level.

    Args:
        channels: of every level.
        classes: their number.
        levels: the number of the encoder's stages, plus one.
        hidden: the channels taken from each level.

    Example:
        >>> from linkconv import voxelize
        >>> x, _ = voxelize(torch.rand(200, 4), 0.1)
        >>> levels = Encoder(4, 16, [ResidualBlock(16, 16)])(x)
        >>> PyramidHead(16, classes=3, levels=2)(levels).features.shape == (len(x.coords), 3)
        True
    """

    def __init__(self, channels: int, classes: int, levels: int = len(STRIDES) + 1, hidden: int = 24) -> None:
        super().__init__()
        self.reducers = nn.ModuleList(Pointwise(nn.Linear(channels, hidden), nn.ReLU()) for _ in range(levels))
        self.classifier = Pointwise(nn.Linear(levels * hidden, classes))

    def forward(self, levels: list[SparseTensor]) -> SparseTensor:
        # Reducing before copying down gives the published values for a fraction of the work.
        y, *finer = (reduce(level) for reduce, level in zip(self.reducers, reversed(levels), strict=True))
        for level in finer:
            y = linkconv.cat([linkconv.upsample(y, level), level])
        return self.classifier(y)


def residual_pair(in_channels: int, channels: int) -> nn.Module:
    return nn.Sequential(ResidualBlock(in_channels, channels), ResidualBlock(channels, channels))


class MinkUNet(Architecture):
    """The settings of MinkUNet, the sparse U-Net that is LinK's baseline.

    Args:
        channels: of every level.
        voxel_size: in metres.
        input_gains: factors for x, y, z and intensity.

    Example:
        >>> network = MinkUNet(channels=16, voxel_size=0.2).build(in_channels=4, classes=3)
        >>> network(torch.rand(200, 4) * 10).shape
        torch.Size([200, 3])
    """

    summary: ClassVar[tuple[str, ...]] = ("channels", "voxel_size")
    name: str = "minkunet"
    channels: PositiveInt = 64
    voxel_size: PositiveFloat = 0.05
    input_gains: tuple[float, float, float, float] | None = None
    # `VoxelSegmenter`'s rule, spelled out for whoever reads a stored config.
    voxel_rule: Literal["round, first point"] = "round, first point"
    origin: Literal["lowest corner"] = "lowest corner"

    def build(self, in_channels: int, classes: int) -> nn.Module:
        encoder = Encoder(in_channels, self.channels, [self.stage(stride) for stride in STRIDES])
        return VoxelSegmenter(nn.Sequential(encoder, self.head(classes)), self.voxel_size, self.input_gains or ())

    def fitted(self, data: Profile, channels: Sequence[str], tile_size: float | None) -> dict[str, Any]:
        return fitted_voxels(self, data, channels)

    def stage(self, stride: int) -> nn.Module:
        return residual_pair(self.channels, self.channels)

    def head(self, classes: int) -> nn.Module:
        return UNetHead(self.channels, classes)


class LinKUNet(MinkUNet):
    """The settings of LinK's segmenter: `MinkUNet` with a LinK branch in each stage.

    The defaults are those of the best released model.

    Args:
        kernel: the function that makes LinK's weights from offsets.
        block_range: blocks along each axis of the window.
        block_size: cells along each axis of a block.
        groups: channels that share a frequency.

    Example:
        >>> LinKUNet(channels=16, kernel="cos", block_range=3, block_size=7).build(4, 19).voxel_size
        0.05
    """

    summary = (*MinkUNet.summary, "kernel", "block_range", "block_size", "groups")
    name: str = "link"
    kernel: Literal["cos", "sin", "cos_x"] = "cos_x"
    block_range: PositiveInt = 2
    block_size: PositiveInt = 3
    groups: PositiveInt = 1

    def stage(self, stride: int) -> nn.Module:
        options = self.model_dump(include={"kernel", "block_range", "block_size", "groups"})
        return LinKStage(self.channels, position_scale=self.position_scale(stride), **options)

    def position_scale(self, stride: int) -> int:
        return stride


class LinKEncoderOnly(LinKUNet):
    """The settings of LinK's encoder-only segmenter, which has a `PyramidHead` in place of the decoder.

    Args:
        **settings: those of `LinKUNet`.

    Example:
        >>> type(LinKEncoderOnly(channels=16).build(4, 19).backbone[1]).__name__
        'PyramidHead'
    """

    name: str = "link-encoder"

    def head(self, classes: int) -> nn.Module:
        return PyramidHead(self.channels, classes)

    def position_scale(self, stride: int) -> int:
        return 1 if self.kernel == "cos_x" else stride  # as the released weights need
