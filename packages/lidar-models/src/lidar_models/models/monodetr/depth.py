"""The depth branch: a foreground depth map, in bins that widen linearly (LID), and depth-aware tokens."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lidar_models.models.detr.layers import pimae_encoder
from lidar_models.models.monodetr.settings import MonoDETRSettings

MIN_DEPTH = 0.001
FOREGROUND_WEIGHT = 13


def bin_depths(settings: MonoDETRSettings, places: Tensor) -> Tensor:
    """Metres at these places, where bin i runs from i to i + 1."""
    bins = settings.depth_bins
    return MIN_DEPTH + (settings.max_depth - MIN_DEPTH) * places * (places + 1) / (bins * (bins + 1))


def normed_convolution(in_channels: int, channels: int, size: int = 1, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(in_channels, channels, size, stride, size // 2), nn.GroupNorm(32, channels))


class DepthBranch(nn.Module):
    def __init__(self, settings: MonoDETRSettings) -> None:
        super().__init__()
        self.settings, width = settings, settings.width
        self.joins = nn.ModuleList(normed_convolution(width, width, *shape) for shape in ((3, 2), (1, 1), (1, 1)))
        self.head = nn.Sequential(*(normed_convolution(width, width, 3).append(nn.ReLU()) for _ in range(2)))
        self.classifier = nn.Conv2d(width, settings.depth_bins + 1, 1)  # the last is the background
        depth, hidden = settings.depth_encoder_depth, settings.depth_encoder_hidden
        self.encoder = pimae_encoder(depth, width, settings.heads, hidden, settings.dropout)
        self.norm = nn.LayerNorm(width)
        self.metres = nn.Embedding(int(settings.max_depth) + 2, width)

    def forward(self, maps: list[Tensor], codes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """From the three finest maps and the middle one's position embeddings: logits, depths (B, H, W) and tokens."""
        maps = [*maps[:2], F.interpolate(maps[2], maps[1].shape[2:], mode="bilinear")]
        x = self.head(torch.stack([join(level) for join, level in zip(self.joins, maps, strict=True)]).mean(0))
        logits, middles = self.classifier(x).float(), torch.arange(self.settings.depth_bins + 1, device=x.device) + 0.5
        values = bin_depths(self.settings, middles).clamp(max=self.settings.max_depth)
        depths = (logits.softmax(1) * values[:, None, None]).sum(1)
        flat = depths.flatten(1).nan_to_num()
        below, above = self.metres(flat.long()), self.metres(flat.long() + 1)
        by_depth = below.lerp(above, flat.frac()[..., None].to(self.metres.weight.dtype))
        return logits, depths, self.norm(self.encoder(x.flatten(2).mT + codes)) + by_depth


def depth_map_loss(
    settings: MonoDETRSettings, logits: Tensor, rectangles: Tensor, depths: Tensor, batch: Tensor
) -> Tensor:
    """A focal loss, where each cell within a 2D box has the nearest such object's depth."""
    (rows, columns), bins = logits.shape[2:], settings.depth_bins
    targets = torch.full_like(logits[:, 0], bins, dtype=torch.int64)
    edges = bin_depths(settings, torch.arange(1, bins + 1, device=logits.device))
    weights = torch.ones_like(logits[:, 0])
    cells = rectangles * rectangles.new_tensor([columns, rows] * 2)
    cells = torch.cat([cells[:, :2].floor(), cells[:, 2:].ceil()], dim=1).long()
    table = torch.column_stack([batch, cells, torch.bucketize(depths.contiguous(), edges, right=True)])
    for image, left, top, right, bottom, index in table[depths.argsort(descending=True)].tolist():
        targets[image, top:bottom, left:right], weights[image, top:bottom, left:right] = index, FOREGROUND_WEIGHT
    losses = F.cross_entropy(logits, targets, reduction="none")
    return (0.25 * (1 - (-losses).exp()) ** 2 * losses * weights).mean()
