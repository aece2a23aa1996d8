"""The seeds that score best become queries, and each decoder layer improves their boxes."""

import torch
from torch import Tensor, nn

from lidar_models.models.detection import BoxBatch
from lidar_models.models.detr import DecoderLayer, mlp
from lidar_models.models.detr.layers import pimae_encoder
from lidar_models.models.groupfree3d.pointnet import PointNet2
from lidar_models.models.groupfree3d.predictions import Predictions, Stage, TemplateSizes, losses
from lidar_models.models.groupfree3d.settings import GroupFree3DSettings
from lidar_models.models.indoor import sample_points
from mmae3d import gather_points


class GroupFree3DNetwork(nn.Module):
    size_sums: Tensor  # (C, 4) with size templates: the sums of the labelled lengths, widths and heights, and a count

    def __init__(self, settings: GroupFree3DSettings, in_channels: int, classes: int) -> None:
        super().__init__()
        self.settings, width, inner, depth = settings, settings.width, settings.encoder_width, settings.decoder_depth
        self.backbone = PointNet2(settings, in_channels)
        heads, dropout = settings.heads, settings.dropout
        self.encoder = pimae_encoder(settings.encoder_depth, inner, heads, settings.encoder_hidden, dropout)
        if settings.encoder_depth:
            self.into_encoder = nn.Linear(width, inner)
            self.from_encoder = nn.Sequential(nn.LayerNorm(inner), nn.Linear(inner, width))
        self.sampler = mlp([width] * 3, out=1)
        self.decoder_inputs = nn.ModuleList(nn.Linear(width, width) for _ in ("queries", "keys"))
        self.decoder_box_places = nn.ModuleList(mlp([6, width], out=width) for _ in range(depth))
        self.decoder_seed_places = nn.ModuleList(mlp([3, width], out=width) for _ in range(depth))
        layer = width, settings.decoder_heads, settings.decoder_hidden, settings.dropout
        self.decoder = nn.ModuleList(DecoderLayer(*layer, post_norm=True, placed_values=True) for _ in range(depth))
        size_parts = (classes, 3 * classes) if settings.size_templates else (0, 3)
        self.parts = 1, classes, 3, *size_parts, settings.heading_bins, settings.heading_bins  # of a `Stage`
        self.heads = nn.ModuleList(mlp([width] * 3, out=sum(self.parts)) for _ in range(depth + 1))
        if settings.size_templates:
            self.register_buffer("size_sums", torch.ones(classes, 4))

    def forward(self, points: Tensor, batch: Tensor) -> Predictions:
        clouds = sample_points(points.float(), batch, self.settings.points, self.training)
        seeds, features = self.backbone(clouds)
        if self.settings.encoder_depth:
            features = features + self.from_encoder(self.encoder(self.into_encoder(features)))
        scores = self.sampler(features)[..., 0].float()
        chosen = scores.argsort(descending=True, stable=True)[:, : self.settings.queries]
        anchors, x = gather_points(seeds, chosen), gather_points(features, chosen)

        stages = [self._stage(self.heads[0](x), anchors)]
        x, memory, dtype = self.decoder_inputs[0](x), self.decoder_inputs[1](features), next(self.parameters()).dtype
        for index, layer in enumerate(self.decoder):
            places = self.decoder_box_places[index](stages[-1].boxes[..., :6].detach().to(dtype))
            x = layer(x, places, memory, self.decoder_seed_places[index](seeds.to(dtype)))
            stages.append(self._stage(self.heads[index + 1](x), anchors))
        return Predictions(stages, scores, chosen, seeds, clouds[..., :3])

    def _stage(self, output: Tensor, anchors: Tensor) -> Stage:
        objectness, logits, offsets, size_logits, size_codes, *heading = output.float().split(self.parts, dim=2)
        sizes: Tensor | TemplateSizes = size_codes
        if self.settings.size_templates:
            templates = self.size_sums[:, :3].float() / self.size_sums[:, 3:].float()
            sizes = TemplateSizes(size_logits, size_codes.unflatten(2, (-1, 3)), templates)
        return Stage(objectness[..., 0], logits, anchors + offsets, sizes, *heading)

    def loss(self, output: Predictions, objects: BoxBatch) -> dict[str, Tensor]:
        if self.training and self.settings.size_templates:  # so that a class's template is its mean size, on any data
            known = objects.labels >= 0
            sizes = nn.functional.pad(self.settings.targets(objects)[known, 3:6], (0, 1), value=1)
            self.size_sums.index_add_(0, objects.labels[known], sizes.to(self.size_sums.dtype))
        return losses(self.settings, output, objects)

    @torch.no_grad()
    def decode(self, output: Predictions) -> BoxBatch:
        last = output.stages[-1]
        return self.settings.detections(output.xyz, last.boxes, last.logits.softmax(2), last.objectness.sigmoid())


class GroupFree3D(GroupFree3DSettings):
    """GroupFree3D: settings that build their network.

    Args:
        **settings: those of `GroupFree3DSettings`.

    Example:
        >>> network = GroupFree3D(encoder_depth=0, decoder_depth=1).build(in_channels=3, classes=10)
        >>> len(network.heads)  # for the proposals, and for each decoder layer
        2
    """

    def build(self, in_channels: int, classes: int) -> nn.Module:
        return GroupFree3DNetwork(self, in_channels, classes)
