"""Multi-scale deformable attention (Zhu et al., ICLR 2021): each query reads a few places near its own on every map."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lidar_models.models.detr.layers import check_heads, feed_forward

Shapes = Sequence[tuple[int, int]]  # each level's rows and columns


class DeformableAttention(nn.Module):
    def __init__(self, width: int, heads: int, levels: int, points: int) -> None:
        super().__init__()
        check_heads(width, heads)
        self.layout = heads, levels, points
        self.offsets, self.weights = (nn.Linear(width, math.prod(self.layout) * size) for size in (2, 1))
        self.value, self.out = nn.Linear(width, width), nn.Linear(width, width)
        # At first, each head looks along a direction of its own, evenly.
        angles = torch.arange(heads) * math.tau / heads
        directions = F.normalize(torch.stack([angles.cos(), angles.sin()], dim=1), p=math.inf)
        start = directions[:, None, None] * torch.arange(1, points + 1)[:, None]
        for parameter in self.offsets.weight, *self.weights.parameters():
            nn.init.zeros_(parameter)
        self.offsets.bias.data.copy_(start.expand(-1, levels, -1, -1).flatten())

    def forward(self, queries: Tensor, keys: Tensor | None, values: Tensor, places: Tensor, shapes: Shapes) -> Tensor:
        """`values` holds the levels' rows one after another, and no `keys` are needed.

        `places` is each query's x and y as shares of the image, and offsets count in cells; or it adds a width and
        a height, and the last point's offset starts at half of those.
        """
        heads, levels, points = self.layout
        offsets, places = self.offsets(queries).unflatten(2, (*self.layout, 2)).float(), places[:, :, None, None, None]
        has_sizes = places.shape[-1] == 4
        unit = places[..., 2:] / (2 * points) if has_sizes else 1 / offsets.new_tensor(shapes).flip(1)[:, None]
        grids = (2 * (places[..., :2] + offsets * unit) - 1).transpose(1, 2).flatten(0, 1)
        weights = self.weights(queries).unflatten(2, (heads, -1)).softmax(3).transpose(1, 2).flatten(0, 1)
        maps = self.value(values).mT.reshape(len(grids), -1, values.shape[1]).split([h * w for h, w in shapes], dim=2)
        mixed: Any = 0
        for level, level_weights in enumerate(weights.chunk(levels, dim=2)):
            level_map = maps[level].unflatten(2, shapes[level]).float()
            samples = F.grid_sample(level_map, grids[:, :, level], align_corners=False)
            mixed = mixed + (samples * level_weights[:, None]).sum(3)
        return self.out(mixed.reshape(len(queries), -1, queries.shape[1]).mT.to(values.dtype))


class DeformableEncoderLayer(nn.Module):
    def __init__(self, width: int, hidden: int, dropout: float, attention: DeformableAttention) -> None:
        super().__init__()
        self.attention, self.dropout = attention, nn.Dropout(dropout)
        self.feed = feed_forward(width, hidden, dropout)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))

    def forward(self, x: Tensor, codes: Tensor, places: Tensor, shapes: Shapes) -> Tensor:
        x = self.norms[0](x + self.dropout(self.attention(x + codes, None, x, places, shapes)))
        return self.norms[1](x + self.dropout(self.feed(x)))
