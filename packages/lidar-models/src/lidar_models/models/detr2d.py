"""DETR (Carion et al., ECCV 2020). The network is the transformers library's, and the matcher and set loss ours."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from lidar_models.files.errors import import_extra
from lidar_models.models.base import Architecture
from lidar_models.models.detection import BoxBatch
from lidar_models.models.detr import match, rectangle_giou, set_class_loss
from lidar_models.models.pretrained import hub_file, hub_weights, load_named, renamed
from lidar_models.models.resnet import ResNet, ResNetStages

__all__ = ["DETR"]

# From the names in the authors' weights on the hub, whose backbone is timm's, to those of this network.
_RENAMES = {
    r"backbone\.conv_encoder\.model": "backbone.model.resnet",
    r"resnet\.conv1": "resnet.embedder.embedder.convolution",
    r"resnet\.bn1": "resnet.embedder.embedder.normalization",
    r"resnet\.layer(\d)": lambda found: f"resnet.encoder.stages.{int(found[1]) - 1}.layers",
    r"\.conv(\d)": lambda found: f".layer.{int(found[1]) - 1}.convolution",
    r"\.bn(\d)": lambda found: f".layer.{int(found[1]) - 1}.normalization",
    r"downsample\.0": "shortcut.convolution",
    r"downsample\.1": "shortcut.normalization",
    "out_proj": "o_proj",
    r"(\d)\.(fc\d)": r"\1.mlp.\2",
}


class Queries(NamedTuple):
    """DETR's output, as (layers, B, queries, ...). Outside training there is only the last layer."""

    logits: Tensor  # the last class is background
    boxes: Tensor  # the middle's x and y, the width and the height, as shares of the image


class DETR(Architecture):
    """The settings of DETR. The defaults are those of PiMAE's authors, whose encoder has the shape of PiMAE's layers.

    Args:
        backbone: the ResNet.
        weights: of a whole DETR to start from, on Hugging Face's hub or in a folder.
        short_side: of the input, in pixels.
        long_side: of the input, at most.
        width: of the tokens.
        heads: of the encoder.
        encoder_depth: the encoder's layers.
        encoder_hidden: the width of their feed-forward layers.
        decoder_heads: of the decoder.
        decoder_depth: the decoder's layers.
        decoder_hidden: the width of their feed-forward layers.
        queries: the boxes that are predicted.
        dropout: its rate.
        background_weight: of an unmatched query, within the class loss.
        box_weight: of the L1 term, in the loss and in matching, beside 1 for the class.
        giou_weight: of the GIoU term, likewise.

    Example:
        >>> DETR().input_size(480, 640)
        (800, 1067)
    """

    task = "detect-2d"
    summary = ("width", "encoder_depth", "decoder_depth", "queries", "short_side")
    name: str = "detr"
    backbone: ResNet = ResNet()
    weights: str | None = None
    short_side: PositiveInt = 800
    long_side: PositiveInt = 1333
    width: int = Field(default=256, gt=0, multiple_of=4)
    heads: PositiveInt = 4
    encoder_depth: PositiveInt = 6
    encoder_hidden: PositiveInt = 1024
    decoder_heads: PositiveInt = 8
    decoder_depth: PositiveInt = 6
    decoder_hidden: PositiveInt = 2048
    queries: PositiveInt = 100
    dropout: float = Field(default=0.1, ge=0, lt=1)
    background_weight: NonNegativeFloat = 0.1
    box_weight: NonNegativeFloat = 5
    giou_weight: NonNegativeFloat = 2

    def build(self, in_channels: int, classes: int) -> nn.Module:
        if self.width % self.heads or self.width % self.decoder_heads:
            raise ValueError(f"heads and decoder_heads must divide the width of {self.width}")
        return DETRNetwork(self, classes)

    def input_size(self, height: int, width: int, short_side: int | None = None) -> tuple[int, int]:
        """The height and width that an image is resized to."""
        factor = min((short_side or self.short_side) / min(height, width), self.long_side / max(height, width))
        return max(round(factor * height), 1), max(round(factor * width), 1)

    def load_published(self, network: Any, classes: Sequence[str]) -> list[str]:
        """Classes that the stored DETR knows by name keep their rows of its classifier."""
        if self.weights is None:
            return network.detr.model.backbone.model.load_published()
        config = json.loads(Path(hub_file(self.weights, "config.json")).read_bytes())
        heads = config["encoder_attention_heads"], config["decoder_attention_heads"]
        if heads != (self.heads, self.decoder_heads):
            raise ValueError(f"{self.weights} needs model.heads={heads[0]} and model.decoder_heads={heads[1]}")
        stored = {renamed(name, _RENAMES): value for name, value in hub_weights(self.weights).items()}
        rows = {name.lower(): int(row) for row, name in config["id2label"].items()}
        known = {label: rows[name.lower()] for label, name in enumerate(classes) if name.lower() in rows} | {-1: -1}
        for name, fresh in network.detr.class_labels_classifier.state_dict(prefix="class_labels_classifier.").items():
            fresh[list(known)] = stored[name][list(known.values())]
            stored[name] = fresh
        load_named(network.detr, stored, self.weights)
        return [f"Took the network from {self.weights}, which knows {len(known) - 1} of the classes"]


class DETRNetwork(nn.Module):
    def __init__(self, settings: DETR, classes: int) -> None:
        super().__init__()
        library, self.settings = import_extra("transformers", "images"), settings
        config = library.DetrConfig(
            backbone_config=settings.backbone.library_config(), num_labels=classes, num_queries=settings.queries,
            d_model=settings.width, dropout=settings.dropout, attention_dropout=settings.dropout,
            activation_dropout=settings.dropout, encoder_layers=settings.encoder_depth,
            encoder_attention_heads=settings.heads, encoder_ffn_dim=settings.encoder_hidden,
            decoder_layers=settings.decoder_depth, decoder_attention_heads=settings.decoder_heads,
            decoder_ffn_dim=settings.decoder_hidden,
        )  # fmt: skip
        self.detr = library.DetrForObjectDetection(config)
        self.detr.model.backbone.model = ResNetStages(settings.backbone)  # the library's own never trains
        nn.init.normal_(self.detr.model.query_position_embeddings.weight)  # as the authors do; the library's are tiny

    def forward(self, images: Tensor, shown: Tensor | None = None) -> Queries:
        """`images` is (B, 3, H, W) from 0 to 1, and `shown` (B, H, W) is False where they are padded."""
        output = self.detr.model(images, shown, output_hidden_states=self.training)
        earlier = map(self.detr.model.decoder.layernorm, output.decoder_hidden_states[1:-1] if self.training else ())
        features = torch.stack([*earlier, output.last_hidden_state])
        logits = self.detr.class_labels_classifier(features).float()
        return Queries(logits, self.detr.bbox_predictor(features).float().sigmoid())

    def loss(self, output: Queries, objects: BoxBatch) -> dict[str, Tensor]:
        """The objects' boxes are left, top, right and bottom, as shares of their images."""
        settings, class_scores, corners = self.settings, output.logits.detach().softmax(3), _corners(output.boxes)
        low, high = objects.boxes.chunk(2, 1)
        truth = torch.cat([(low + high) / 2, high - low], dim=1)

        def cost(image: int, rows: Tensor) -> Tensor:
            distances = (output.boxes[:, image, :, None] - truth[rows]).abs().sum(3)
            giou = rectangle_giou(corners[:, image, :, None], objects.boxes[rows])
            class_term = class_scores[:, image][..., objects.labels[rows]]
            return settings.box_weight * distances - settings.giou_weight * giou - class_term

        matches, count = match(cost, objects.batch), max(len(truth), 1)
        at, target = matches[:3], matches.target
        return {
            "classes": set_class_loss(output.logits, matches, objects.labels, settings.background_weight),
            "boxes": settings.box_weight * (output.boxes[at] - truth[target]).abs().sum() / count,
            "giou": settings.giou_weight * (1 - rectangle_giou(corners[at], objects.boxes[target])).sum() / count,
        }

    @torch.no_grad()
    def decode(self, output: Queries) -> BoxBatch:
        """Every query, with its best class."""
        scores, labels = (x.flatten() for x in output.logits[-1].softmax(2)[..., :-1].max(2))
        order, boxes = scores.argsort(descending=True, stable=True), _corners(output.boxes[-1]).flatten(0, 1)
        return BoxBatch(boxes[order].clamp(0, 1), labels[order], order // self.settings.queries, scores[order])


def _corners(boxes: Tensor) -> Tensor:
    middles, sizes = boxes.chunk(2, -1)
    return torch.cat([middles - sizes / 2, middles + sizes / 2], dim=-1)
