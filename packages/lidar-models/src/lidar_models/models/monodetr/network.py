"""Queries attend to the depth tokens, to each other and to the image, and each layer refines their boxes."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lidar_models.models.detr import Attention, DecoderLayer
from lidar_models.models.monodetr.deformable import DeformableAttention, DeformableEncoderLayer
from lidar_models.models.monodetr.depth import DepthBranch, normed_convolution
from lidar_models.models.monodetr.predictions import Mono3DTargets, Predictions, detections, set_losses
from lidar_models.models.monodetr.settings import MonoDETRSettings
from lidar_models.models.resnet import ResNetStages

LEVELS = 4


class Heads(nn.Module):
    """A decoder layer's heads. They start at a low score, a box a tenth of the image wide, a car's size and 20 m."""

    def __init__(self, width: int, classes: int, bins: int) -> None:
        super().__init__()
        self.classes = nn.Linear(width, classes)
        nn.init.constant_(self.classes.bias, -math.log(99))
        self.box, self.size = _perceptron(width, 3, [0.0] * 6), _perceptron(width, 2, [1.5, 1.6, 3.9])
        self.heading, self.depth = _perceptron(width, 2, [0.0] * 2 * bins), _perceptron(width, 2, [math.log(20), 0.0])


class MonoDETRNetwork(nn.Module):
    def __init__(self, settings: MonoDETRSettings, classes: int) -> None:
        super().__init__()
        self.settings, width, heads, dropout = settings, settings.width, settings.decoder_heads, settings.dropout
        widths, layers = settings.backbone.widths, range(settings.decoder_depth)

        def deformable() -> DeformableAttention:
            return DeformableAttention(width, heads, LEVELS, settings.sample_points)

        self.backbone = ResNetStages(settings.backbone)
        self.levels = nn.ModuleList(normed_convolution(channels, width) for channels in widths[-3:])
        self.levels.append(normed_convolution(widths[-1], width, 3, 2))
        self.level_codes = nn.Parameter(torch.randn(LEVELS, width))
        self.depth = DepthBranch(settings)
        self.encoder = nn.ModuleList(
            DeformableEncoderLayer(width, settings.hidden, dropout, deformable()) for _ in range(settings.encoder_depth)
        )
        self.queries, self.start = nn.Parameter(torch.randn(2, settings.queries, width)), nn.Linear(width, 2)
        self.to_depth = nn.ModuleList(Attention(width, heads, dropout) for _ in layers)
        self.depth_norms, self.dropout = nn.ModuleList(nn.LayerNorm(width) for _ in layers), nn.Dropout(dropout)
        self.decoder = nn.ModuleList(
            DecoderLayer(width, heads, settings.hidden, dropout, deformable(), post_norm=True) for _ in layers
        )
        self.heads = nn.ModuleList(Heads(width, classes, settings.heading_bins) for _ in layers)

    def forward(self, images: Tensor, focals: Tensor) -> Predictions:
        """`images` is (B, 3, H, W) from 0 to 1, and `focals` (B,) their focal lengths as shares of H."""
        stages = self.backbone(images)
        maps = [level(stage) for level, stage in zip(self.levels, [*stages[-3:], stages[-1]], strict=True)]
        shapes = [(level.shape[2], level.shape[3]) for level in maps]
        cells = [_middles(shape, images.device) for shape in shapes]
        codes = [_sine_codes(own, self.settings.width).to(self.start.weight.dtype) for own in cells]
        depth_logits, depth_map, depth_tokens = self.depth(maps[:3], codes[1])
        memory = torch.cat([level.flatten(2).mT for level in maps], dim=1)
        memory_codes = torch.cat([own + level for own, level in zip(codes, self.level_codes, strict=True)])
        for layer in self.encoder:
            memory = layer(memory, memory_codes, torch.cat(cells)[None], shapes)

        x, query_codes = self.queries[:, None].expand(-1, len(images), -1, -1)
        places = self.start(query_codes).float().sigmoid()
        box_logits, outputs = F.pad(places.logit(1e-5), (0, 4), value=-3), []
        parts: Any = zip(self.to_depth, self.depth_norms, self.decoder, self.heads, strict=True)
        for to_depth, norm, layer, heads in parts:
            x = norm(x + self.dropout(to_depth(x, depth_tokens, depth_tokens)))
            x = layer(x, query_codes, memory, memory_codes, places, shapes)
            box_logits = box_logits + heads.box(x).float()
            boxes, sizes = box_logits.sigmoid(), heads.size(x).float()
            regressed, log_scales = heads.depth(x).float().unbind(2)
            by_height = focals[:, None] * sizes[..., 0] / (boxes[..., 3] + boxes[..., 5]).clamp(min=1 / images.shape[2])
            centres = 2 * boxes[:, :, None, :2].detach() - 1
            from_map = F.grid_sample(depth_map[:, None], centres, padding_mode="border", align_corners=False)
            depths = (regressed.clamp(max=7).exp() + by_height + from_map[:, 0, :, 0]) / 3
            logits, heading = heads.classes(x).float(), heads.heading(x).float()
            outputs.append((logits, boxes, sizes, depths, log_scales, *heading.chunk(2, 2)))
            box_logits = box_logits.detach()
            places = torch.cat([boxes[..., :2], boxes[..., 2:4] + boxes[..., 4:]], dim=2).detach()
        return Predictions(depth_logits, *map(torch.stack, zip(*outputs, strict=True)))

    def loss(self, output: Predictions, objects: Mono3DTargets) -> dict[str, Tensor]:
        return set_losses(self.settings, output, objects)

    @torch.no_grad()
    def decode(self, output: Predictions) -> Mono3DTargets:
        return detections(self.settings, output)


def _perceptron(width: int, depth: int, start: list[float]) -> nn.Sequential:
    last = nn.Linear(width, len(start))
    last.weight.data.mul_(0.1)
    last.bias.data.copy_(torch.tensor(start))
    return nn.Sequential(*(part for _ in range(depth - 1) for part in (nn.Linear(width, width), nn.ReLU())), last)


def _middles(shape: tuple[int, int], device: torch.device) -> Tensor:
    """(rows × columns, 2): each cell's x and y as shares of the image."""
    return torch.cartesian_prod(*((torch.arange(size, device=device) + 0.5) / size for size in shape)).flip(1)


def _sine_codes(places: Tensor, width: int) -> Tensor:
    rates = math.tau * 10000 ** -(torch.arange(width // 4, device=places.device) / (width // 4))
    phases = (places[..., None] * rates).flatten(1)
    return torch.cat([phases.sin(), phases.cos()], dim=1)


class MonoDETR(MonoDETRSettings):
    """MonoDETR: settings that build their network.

    Args:
        **settings: those of `MonoDETRSettings`.

    Example:
        >>> MonoDETR(image_size=(128, 416), queries=20).backbone.weights
        'microsoft/resnet-50'
    """

    def build(self, in_channels: int, classes: int) -> nn.Module:
        if len(self.backbone.widths) < 3 or min(self.image_size) < 64:
            raise ValueError("MonoDETR needs a backbone of three stages or more, and sides of 64 pixels or more")
        return MonoDETRNetwork(self, classes)

    def load_published(self, network: Any, classes: Sequence[str]) -> list[str]:
        return network.backbone.load_published()
