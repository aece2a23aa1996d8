"""Cylinder3D (Zhu et al., CVPR 2021), the voxel segmenter of LaserMix's tables. Axes are radius, azimuth and z."""

import itertools
import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn

import linkconv
from lidar_models.metrics.profile import Profile
from lidar_models.models.base import Architecture
from lidar_models.models.voxels import as_input
from lidar_models.transforms.sampling import first_rows
from linkconv import BatchNorm, RowLinear, SparseTensor, SubmanifoldConv3d

__all__ = ["Cylinder3D"]

Kernel = tuple[int, int, int]
Cells = Annotated[int, Field(ge=2)]
ACROSS, ALONG, CUBE = (1, 3, 3), (3, 1, 3), (3, 3, 3)


def conv_layers(in_channels: int, channels: int, *kernels: Kernel) -> nn.Sequential:
    """For each kernel a convolution, LeakyReLU and then batch norm."""
    layers: list[nn.Module] = []
    for index, kernel in enumerate(kernels):
        convolution = SubmanifoldConv3d(channels if index else in_channels, channels, kernel)
        layers += convolution, linkconv.LeakyReLU(), BatchNorm(channels)
    return nn.Sequential(*layers)


class AsymmetricBlock(nn.Module):
    """The asymmetric residual block: two flat kernels in both orders, added."""

    def __init__(self, in_channels: int, channels: int) -> None:
        super().__init__()
        self.first = conv_layers(in_channels, channels, ACROSS, ALONG)
        self.second = conv_layers(in_channels, channels, ALONG, ACROSS)

    def forward(self, x: SparseTensor) -> SparseTensor:
        return self.first(x) + self.second(x)


class UpStage(nn.Module):
    def __init__(self, in_channels: int, channels: int) -> None:
        super().__init__()
        self.before, self.after = (
            conv_layers(in_channels, channels, CUBE),
            conv_layers(channels, channels, ACROSS, ALONG, CUBE),
        )
        self.up = linkconv.SparseInverseConv3d(channels, channels, 3)

    def forward(self, x: SparseTensor, skip: SparseTensor) -> SparseTensor:
        return self.after(self.up(self.before(x)) + skip)


class ContextGate(nn.Module):
    """Dimension-decomposition context modelling: the input, gated along each axis, beside the input itself."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        kernels = (3, 1, 1), (1, 3, 1), (1, 1, 3)
        self.gates = nn.ModuleList(
            nn.Sequential(SubmanifoldConv3d(channels, channels, k), BatchNorm(channels)) for k in kernels
        )

    def forward(self, x: SparseTensor) -> SparseTensor:
        gated = sum(gate(x).features.sigmoid() for gate in self.gates) * x.features
        return x.with_features(torch.cat([gated, x.features], dim=1))


class AsymmetricUNet(nn.Module):
    def __init__(self, in_channels: int, widths: Sequence[int], classes: int) -> None:
        super().__init__()
        self.stem = AsymmetricBlock(in_channels, widths[0])
        self.blocks = nn.ModuleList(itertools.starmap(AsymmetricBlock, itertools.pairwise(widths)))
        self.downs = nn.ModuleList(
            linkconv.SparseConv3d(width, width, 3, stride=(2, 2, 2 if level < 2 else 1), padding=1)
            for level, width in enumerate(widths[1:])
        )
        self.ups = nn.ModuleList(itertools.starmap(UpStage, itertools.pairwise([widths[-1], *widths[:0:-1]])))
        self.gate, self.classifier = ContextGate(widths[1]), SubmanifoldConv3d(2 * widths[1], classes, bias=True)

    def forward(self, x: SparseTensor) -> SparseTensor:
        x, skips = self.stem(x), []
        for block, down in zip(self.blocks, self.downs, strict=True):
            skips.append(block(x))
            x = down(skips[-1])
        for up in self.ups:
            x = up(x, skips.pop())
        return self.classifier(self.gate(x))


class CylinderSegmenter(nn.Module):
    """A cell's features are the maximum of an MLP over its points, and its points take its logits."""

    def __init__(self, settings: "Cylinder3D", in_channels: int, classes: int) -> None:
        super().__init__()
        self.settings, widths = settings, [in_channels + 5, *settings.point_channels]
        self.norms = nn.ModuleList(BatchNorm(width, relu=layer > 0) for layer, width in enumerate(widths[:-1]))
        self.linears = nn.ModuleList(itertools.starmap(RowLinear, itertools.pairwise(widths)))
        self.compress = RowLinear(widths[-1], settings.cell_channels)
        self.backbone = AsymmetricUNet(settings.cell_channels, settings.channels, classes)

    def forward(self, points: Tensor, batch: Tensor | None = None) -> Tensor:
        polar, cells, middles = self.settings.polar_cells(points)
        features = torch.cat([polar - middles, polar, points[:, :2], points[:, 3:]], dim=1)
        features = as_input(features, self.compress.weight.dtype)
        # The norms take sparse tensors, but never look at their cells.
        rows = SparseTensor(features, cells.new_zeros(1, 4, dtype=torch.int64).expand(len(cells), 4), batch_size=1)
        for norm, linear in zip(self.norms, self.linears, strict=True):
            rows = rows.with_features(linear(norm(rows).features))
        grid = self.settings.grid
        voxels, inverse = linkconv.voxelize_cells(cells.long(), rows.features, batch=batch, shape=grid, reduce="max")
        return F.embedding(inverse, self.backbone(voxels.with_features(self.compress(voxels.features).relu())).features)


class Cylinder3D(Architecture):
    """The settings of Cylinder3D, a segmenter on cylindrical voxels. Points outside the grid join its outermost cells.

    Args:
        grid: the cells along radius, azimuth and z.
        radius: of the grid, in metres.
        heights: its lowest and highest z, in metres.
        point_channels: the widths of the MLP on the points.
        cell_channels: the width that a cell's pooled features are compressed to.
        channels: the widths of the U-Net's levels, finest first.

    Example:
        >>> Cylinder3D(grid=(51, 4, 7)).polar_cells(torch.tensor([[10.5, 0, 0.5]]))[1]
        tensor([[10.,  1.,  4.]])
    """

    summary = ("grid", "channels")
    name: str = "cylinder3d"
    grid: tuple[Cells, Cells, Cells] = (240, 180, 20)
    radius: PositiveFloat = 50.0
    heights: tuple[float, float] = (-4, 2)
    point_channels: tuple[PositiveInt, ...] = Field(default=(64, 128, 256, 256), min_length=1)
    cell_channels: PositiveInt = 16
    channels: tuple[PositiveInt, ...] = Field(default=(32, 64, 128, 256, 512), min_length=2)
    voxel_rule: Literal["cylinder, clamped"] = "cylinder, clamped"  # for whoever reads a stored config

    def build(self, in_channels: int, classes: int) -> nn.Module:
        if self.heights[0] == self.heights[1]:
            raise ValueError("heights must be the lowest z and the highest, which differ")
        return CylinderSegmenter(self, in_channels, classes)

    def polar_cells(self, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each point's radius, azimuth and z; its cell; and that cell's middle."""
        x, y, z = points[:, :3].float().T
        polar = torch.stack([torch.hypot(x, y), torch.atan2(y, x), z], dim=1)
        if not polar.sum().isfinite():
            raise ValueError("some points have NaN or infinite coordinates; drop those rows, or use predict")
        low, high = polar.new_tensor([[0, -math.pi, min(self.heights)], [self.radius, math.pi, max(self.heights)]])
        size = (high - low) / (polar.new_tensor(self.grid) - 1)
        cells = ((polar.detach().clamp(low, high) - low) / size).floor()
        return polar, cells, low + (cells + 0.5) * size

    def scored_cells(self, points: Tensor, channels: Sequence[str], labels: Tensor) -> tuple[Tensor, Tensor]:
        """A voxel has the label of most of its points, which may be that of being ignored."""
        rows, inverse = first_rows(self.polar_cells(points)[1].long())
        kinds = int(F.pad(labels, (0, 1)).max()) + 2  # the last is for -1
        votes = torch.bincount(inverse * kinds + labels % kinds, minlength=len(rows) * kinds)
        return rows, (votes.view(-1, kinds).argmax(1) + 1) % kinds - 1

    def fitted(self, data: Profile, channels: Sequence[str], tile_size: float | None) -> dict[str, Any]:
        x, y, z = data.xyz.T
        radius = data.span((x**2 + y**2) ** 0.5, 0.98)[1] if tile_size is None else 0.75 * tile_size
        return {"radius": radius, "heights": data.span(z)}
