"""FIDNet (Zhao et al., IROS 2021), the range-view segmenter of LaserMix's tables."""

import itertools
from collections.abc import Sequence
from typing import Any, Literal

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from lidar_models.metrics.profile import Profile
from lidar_models.models.base import Architecture
from lidar_models.models.range_input import check_range_channels, with_intensity
from rangeview import Projection, project, uniform_beams

__all__ = ["FIDNet"]

INPUT_SCALES = (50.0, 50.0, 3.0, 1.0, 80.0)  # of x, y, z, intensity and range


class BasicBlock(nn.Module):
    """ResNet's basic block, with LeakyReLU."""

    def __init__(self, in_channels: int, channels: int, stride: int, projected: bool) -> None:
        super().__init__()
        self.first, self.second = _conv_bn(in_channels, channels, 3, stride), _conv_bn(channels, channels, 3)
        self.skip, self.stride = _conv_bn(in_channels, channels, 1) if projected else nn.Identity(), stride

    def forward(self, x: Tensor) -> Tensor:
        # Sliced here, since torch's strided 1 × 1 convolution corrupts memory on narrow channels-last maps.
        skip = self.skip(x[:, :, :: self.stride, :: self.stride])
        return F.leaky_relu_(self.second(F.leaky_relu_(self.first(x))).add_(skip))


class FIDNetwork(nn.Module):
    """From range images (B, 6, H, W) to logits (B, classes, H, W). Its decoder only upsamples and concatenates."""

    def __init__(self, settings: "FIDNet", classes: int) -> None:
        super().__init__()
        width, stem = settings.channels, settings.stem_channels[-1]
        self.stem = _pointwise([len(INPUT_SCALES) + 1, *settings.stem_channels])
        self.stages = nn.ModuleList(
            nn.Sequential(
                BasicBlock(width if level else stem, width, 2 if level else 1, True),
                *(BasicBlock(width, width, 1, False) for _ in range(depth - 1)),
            )
            for level, depth in enumerate(settings.blocks)
        )
        self.head = _pointwise([stem + width * len(settings.blocks), *settings.head_channels])
        self.classifier = nn.Conv2d(settings.head_channels[-1], classes, 1)

    def forward(self, image: Tensor) -> Tensor:
        levels = [self.stem(image)]
        for stage in self.stages:
            levels.append(stage(levels[-1]))
        levels[2:] = (F.interpolate(x, image.shape[2:], mode="bilinear", align_corners=True) for x in levels[2:])
        return self.classifier(self.head(torch.cat(levels, dim=1)))


class RangeSegmenter(nn.Module):
    """Projects each cloud, runs `network` on the images, and gives each point its pixel's logits."""

    def __init__(self, network: nn.Module, settings: "FIDNet", channels: Sequence[str]) -> None:
        super().__init__()
        self.network, self.settings = network, settings
        self.has_intensity, self.has_rings = "intensity" in channels, "ring" in channels

    def forward(self, points: Tensor, batch: Tensor | None = None) -> Tensor:
        settings, points = self.settings, with_intensity(points, self.has_intensity)
        # Only the clouds that have points get an image, as an empty one would count in the batch norms.
        batch = None if batch is None or not len(batch) else batch.unique(return_inverse=True)[1]
        view = settings.view(points, self.has_rings, batch)
        features = torch.cat([points[:, :4].float(), view.ranges[:, None]], dim=1)
        features = F.pad(features / features.new_tensor(INPUT_SCALES), (0, 1), value=1)
        largest = torch.finfo(torch.float16).max ** 0.5  # a 16-bit intensity must not overflow in the first layer
        logits = self.network(view.to_image(features.clamp(-largest, largest)).to(next(self.parameters()).dtype))
        own = view.to_points(logits)
        if self.training or settings.back_to_points == "pixel":
            return own
        winners = view.vote(logits.argmax(1), neighbours=7, window=7, sigma=1, cutoff=2).clamp(min=0)[:, None]
        return own.scatter(1, winners, own.amax(1, keepdim=True) + 1)  # the class voted for goes to the top


class FIDNet(Architecture):
    """The settings of FIDNet, a segmenter on the range image.

    Args:
        height: the range image's rows.
        width: its columns.
        pitch_degrees: its lowest and highest elevation.
        stem_channels: the widths of the 1 × 1 convolutions at the input.
        channels: the width of every stage.
        blocks: the residual blocks of each stage.
        head_channels: the widths of the 1 × 1 convolutions before the classifier.
        back_to_points: a point takes its pixel's class, or a kNN vote of the 7 nearest in range within 7 × 7 pixels.

    Example:
        >>> settings = FIDNet(height=8, width=32, stem_channels=(16,), channels=16, blocks=(1,), head_channels=(16,))
        >>> settings.network(["x", "y", "z"], ["road", "car"])(torch.randn(100, 3)).shape
        torch.Size([100, 2])
    """

    summary = ("height", "width", "channels", "blocks")
    needs_sensor = True
    channels_taken = "x", "y", "z", "intensity"
    name: str = "fidnet"
    height: PositiveInt = 64
    width: PositiveInt = 2048
    pitch_degrees: tuple[float, float] = (-25, 3)
    stem_channels: tuple[PositiveInt, ...] = Field(default=(64, 128, 256, 512), min_length=1)
    channels: PositiveInt = 128
    blocks: tuple[PositiveInt, ...] = Field(default=(3, 4, 6, 3), min_length=1)
    head_channels: tuple[PositiveInt, ...] = Field(default=(512, 128), min_length=1)
    back_to_points: Literal["pixel", "vote"] = "pixel"

    def network(self, channels: Sequence[str], classes: Sequence[str]) -> nn.Module:
        check_range_channels(channels, "FIDNet")
        network = FIDNetwork(self, len(classes)).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        return RangeSegmenter(network, self, channels)

    def view(self, points: Tensor, has_rings: bool, batch: Tensor | None = None) -> Projection:
        """Project the points to range images, with rows by laser if the last column is the ring."""
        lasers, rows, (down, up) = None, self.height, self.pitch_degrees
        if has_rings:
            rings = points[:, -1].long()
            if (rings >= rows).any():
                raise ValueError(f"the model's image has {rows} rows, but the cloud has ring {int(rings.max())}")
            lasers = torch.where(rings >= 0, rows - 1 - rings, -1)
        return project(points, sensor=uniform_beams(rows, up, down), width=self.width, laser=lasers, batch=batch)

    def scored_cells(self, points: Tensor, channels: Sequence[str], labels: Tensor) -> tuple[Tensor, Tensor]:
        """A pixel has the label of its nearest point."""
        view = self.view(points, "ring" in channels)
        rows = view.index[view.occupied].long()
        return rows, labels[rows]

    def fitted(self, data: Profile, channels: Sequence[str], tile_size: float | None) -> dict[str, Any]:
        return {"pitch_degrees": data.pitch_degrees, "height": min(self.height, len(data.beams))}


def _conv_bn(in_channels: int, channels: int, size: int, stride: int = 1, bias: bool = False) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(in_channels, channels, size, stride, size // 2, bias=bias), nn.BatchNorm2d(channels))


def _pointwise(widths: Sequence[int]) -> nn.Sequential:
    pairs = itertools.pairwise(widths)
    return nn.Sequential(*(_conv_bn(*pair, 1, bias=True).append(nn.LeakyReLU(inplace=True)) for pair in pairs))
