"""The sparse half of CenterPoint: from voxels to a bird's-eye view (BEV) map."""

from itertools import count
from typing import Any

from torch import Tensor, nn

from lidar_models.models.centerpoint.settings import CenterPointSettings
from linkconv import BatchNorm, LinKStage, ResidualBlock, SparseConv3d, SparseTensor, SubmanifoldConv3d

NORM: dict[str, Any] = {"eps": 1e-3, "momentum": 0.01}


class Backbone(nn.Module):
    """Each stage after the first halves the grid, and the exit halves its height again. Takes voxels of `shape`."""

    def __init__(self, settings: CenterPointSettings, in_channels: int) -> None:
        super().__init__()
        widths, (x, y, z) = settings.stage_channels, settings.grid_shape
        # The last two layers that halve z do not pad it, so the grid is made high enough for them to reach its top.
        self.layers = next(layers for layers in count(1) if _height_covered(layers, len(widths)) >= z)
        self.shape = x, y, _height_covered(self.layers, len(widths))
        self.out_channels = widths[-1] * self.layers

        entries: list[Any] = [SubmanifoldConv3d(in_channels, widths[0])]
        for stage in range(1, len(widths)):
            padding = 1, 1, int(stage < len(widths) - 1)
            entries.append(SparseConv3d(widths[stage - 1], widths[stage], 3, stride=2, padding=padding))
        self.entries = nn.ModuleList(map(_with_bn_relu, entries))
        self.stages = nn.ModuleList(_stage(settings, stage) for stage in range(len(widths)))
        self.exit = _with_bn_relu(SparseConv3d(widths[-1], widths[-1], (1, 1, 3), stride=(1, 1, 2)))

    def forward(self, x: SparseTensor) -> SparseTensor:
        for entry, stage in zip(self.entries, self.stages, strict=True):
            x = stage(entry(x))
        return self.exit(x)


def from_above(x: SparseTensor) -> Tensor:
    """Turn sparse voxels into a dense bird's-eye view (BEV) map, whose channels hold all the heights.

    Args:
        x: voxels with C channels, on a grid whose `shape` is (X, Y, Z).

    Returns:
        (B, C × Z, Y, X) in channels-last memory, with zeros in the empty cells.

    Example:
        >>> x = SparseTensor(torch.ones(1, 4), torch.tensor([[0, 5, 1, 0]]), shape=(8, 6, 2))
        >>> from_above(x).shape
        torch.Size([1, 8, 6, 8])
    """
    if x.shape is None:
        raise ValueError("a bird's-eye view needs voxels with a shape; give `bounds` to voxelize")
    columns, rows, layers = x.shape
    cloud, column, row, layer = x.coords.unbind(1)
    dense = x.features.new_zeros(x.batch_size, rows, columns, x.features.shape[1], layers)
    dense[cloud, row, column, :, layer] = x.features
    return dense.flatten(3).permute(0, 3, 1, 2)


def _height_covered(layers: int, stages: int) -> int:
    """The height of the grid that ends as this many layers."""
    for halving in range(stages):
        layers = 2 * layers + (1 if halving < 2 else -1)
    return layers


def _with_bn_relu(convolution: SubmanifoldConv3d | SparseConv3d) -> nn.Module:
    return nn.Sequential(convolution, BatchNorm(convolution.out_channels, relu=True, **NORM))


def _stage(settings: CenterPointSettings, index: int) -> nn.Module:
    width, blocks = settings.stage_channels[index], settings.each("stage_blocks")[index]
    residual = nn.Sequential(*(ResidualBlock(width, width, bias=True, **NORM) for _ in range(blocks)))
    if not settings.each("link")[index]:
        return residual
    stage = LinKStage(width, **NORM, **settings.model_dump(include={"block_range", "block_size", "groups"}))
    stage.residual = residual
    return stage
