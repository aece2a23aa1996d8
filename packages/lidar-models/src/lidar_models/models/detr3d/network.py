"""3DETR: groups of points become tokens, an encoder mixes them, and queries placed on some of them become boxes."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lidar_models.models.detection import BoxBatch
from lidar_models.models.detr import Attention, DecoderLayer, mlp
from lidar_models.models.detr.layers import pimae_encoder
from lidar_models.models.detr3d.predictions import Predictions, detections, set_losses
from lidar_models.models.detr3d.settings import DETR3DSettings
from lidar_models.models.indoor import ball_groups, sample_points
from mmae3d import farthest_point_sample, gather_points


class LocalAttention(Attention):
    """Ours. Each head favours keys within its own distance, and also reports the mean and spread of where it looked.

    Plain attention takes many epochs to learn both from position embeddings.
    """

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__(width, heads, dropout)
        self.log_radii = nn.Parameter(torch.linspace(math.log(0.3), math.log(1.2), heads))
        self.geometry = nn.Sequential(nn.Linear(9 * heads, width), nn.ReLU(), nn.Linear(width, width))

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor, *places: Tensor) -> Tensor:
        """`places` are the queries' xyz and the keys', about the scene's middle."""
        query, key, value = self.split(queries, keys, values)
        here, there = places
        with torch.autocast(here.device.type, enabled=False):  # half precision is too coarse for positions
            sharpness = (-2 * self.log_radii.float()).exp()[:, None, None]
            nearness = torch.cdist(here, there).square()[:, None] * -sharpness / 2
            weights = (query.float() * query.shape[3] ** -0.5 @ key.float().mT + nearness).softmax(3)
            mean, products = (weights @ torch.cat([there, _products(there)], dim=2)[:, None]).split([3, 6], dim=3)
            shape = torch.cat([mean - here[:, None], 4 * (products - _products(mean))], dim=3)
        mixed = F.dropout(weights, self.dropout, self.training).to(value.dtype) @ value
        return self.joined(mixed) + self.geometry(shape.transpose(1, 2).flatten(2).to(value.dtype))


class DETR3DNetwork(nn.Module):
    frequencies: Tensor

    def __init__(self, settings: DETR3DSettings, in_channels: int, classes: int) -> None:
        super().__init__()
        self.settings, width, heads, dropout = settings, settings.width, settings.heads, settings.dropout
        self.groups = mlp([in_channels, *settings.group_channels, width])
        self.encoder = pimae_encoder(settings.encoder_depth, width, heads, settings.encoder_hidden, dropout)
        self.projection = mlp([width] * 4)
        self.register_buffer("frequencies", torch.randn(3, width // 2))
        self.query_places = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU())
        self.height = nn.Linear(1, width) if settings.local_attention else None
        cross = LocalAttention if settings.local_attention else Attention
        self.decoder = nn.ModuleList(
            DecoderLayer(width, heads, settings.decoder_hidden, dropout, cross(width, heads, dropout))
            for _ in range(settings.decoder_depth)
        )
        self.norm = nn.LayerNorm(width)
        sizes = classes + 1, 3, 3, settings.heading_bins, settings.heading_bins
        self.heads = nn.ModuleList(mlp([width] * 3, out=size, dropout=settings.head_dropout) for size in sizes)

    def forward(self, points: Tensor, batch: Tensor) -> Predictions:
        settings, clouds = self.settings, sample_points(points.float(), batch, self.settings.points, self.training)
        xyz, dtype = clouds[..., :3].contiguous(), self.norm.weight.dtype
        low, high = xyz.aminmax(dim=1, keepdim=True)
        extents = (high - low).clamp(min=0.1)

        centres = gather_points(xyz, farthest_point_sample(xyz, settings.tokens))
        groups = ball_groups(centres, xyz, clouds[..., 3:], settings.radius, settings.neighbours)
        memory = self.projection(self.encoder(self.groups(groups.to(dtype)).max(2).values))

        # Farthest point sampling is greedy, so the first centres are its sample for the queries.
        anchors, embeddings = centres[:, : settings.queries], self._fourier((centres - low) / extents).to(dtype)
        places, further = self.query_places(embeddings[:, : settings.queries]), list[Tensor]()
        x = torch.zeros_like(places)
        if self.height is not None:
            memory = memory + self.height((centres - low)[..., 2:].to(dtype))
            x, further = memory[:, : settings.queries], [anchors - (low + high) / 2, centres - (low + high) / 2]
        layers = []
        for layer in self.decoder:
            x = layer(x, places, memory, embeddings, *further)
            layers.append(x)

        features = self.norm(torch.stack(layers if self.training else layers[-1:]))
        logits, offsets, sizes, bin_logits, residuals = (head(features).float() for head in self.heads)
        scales = extents if settings.size_scale is None else torch.full_like(extents, settings.size_scale)
        centers = anchors + (2 * offsets.sigmoid() - 1) * settings.reach
        sizes = sizes.sigmoid() * scales
        return Predictions(logits, centers, sizes, bin_logits, residuals, xyz, extents[:, 0], scales[:, 0])

    def loss(self, output: Predictions, objects: BoxBatch) -> dict[str, Tensor]:
        return set_losses(self.settings, output, objects)

    @torch.no_grad()
    def decode(self, output: Predictions) -> BoxBatch:
        return detections(self.settings, output)

    def _fourier(self, unit: Tensor) -> Tensor:
        """Fourier position embeddings of points within the unit cube."""
        phases = math.tau * (unit[..., None] * self.frequencies.float()).sum(2)
        return torch.cat([phases.sin(), phases.cos()], dim=2)


def _products(xyz: Tensor) -> Tensor:
    """xx, yy, zz, xz, yx and zy."""
    return torch.cat([xyz * xyz, xyz * xyz.roll(1, -1)], dim=-1)


class DETR3D(DETR3DSettings):
    """3DETR: settings that build their network.

    Args:
        **settings: those of `DETR3DSettings`.

    Example:
        >>> settings = DETR3D(points=64, tokens=16, queries=4, width=16, encoder_depth=1, decoder_depth=1)
        >>> network = settings.build(in_channels=3, classes=10)
        >>> network(torch.rand(100, 3), torch.zeros(100, dtype=torch.int64)).boxes.shape
        torch.Size([1, 1, 4, 7])
    """

    def build(self, in_channels: int, classes: int) -> nn.Module:
        if not self.queries <= self.tokens <= self.points:
            raise ValueError("3DETR needs at least as many points as tokens, and as many tokens as queries")
        return DETR3DNetwork(self, in_channels, classes)
