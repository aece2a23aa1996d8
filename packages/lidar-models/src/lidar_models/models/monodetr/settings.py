"""MonoDETR's settings."""

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from lidar_models.models.base import Architecture
from lidar_models.models.resnet import ResNet


class MonoDETRSettings(Architecture):
    """The settings of `MonoDETR`. The defaults are the stock network, with three of PiMAE's layers as depth encoder.

    Args:
        backbone: the ResNet.
        image_size: the input's height and width, in pixels.
        width: of the tokens.
        dropout: its rate.
        depth_bins: of the depth map.
        max_depth: where they end, in metres.
        depth_encoder_depth: the depth encoder's layers.
        heads: of the depth encoder.
        depth_encoder_hidden: the width of its feed-forward layers.
        encoder_depth: the deformable layers of the image encoder.
        decoder_depth: the decoder's layers.
        decoder_heads: of the decoder and of the image encoder.
        hidden: the width of their feed-forward layers.
        sample_points: of deformable attention, for each head and level.
        queries: the boxes that are predicted.
        heading_bins: of the observation angle.
        min_score: of the class, before the depth's confidence lowers it.

    Example:
        >>> MonoDETRSettings(backbone=ResNet(weights=None)).image_size
        (384, 1280)
    """

    task = "detect-mono"
    summary = ("image_size", "width", "depth_encoder_depth", "decoder_depth", "queries")
    name: str = "monodetr"
    backbone: ResNet = ResNet()
    image_size: tuple[PositiveInt, PositiveInt] = (384, 1280)
    width: int = Field(default=256, gt=0, multiple_of=32)
    dropout: float = Field(default=0.1, ge=0, lt=1)
    depth_bins: PositiveInt = 80
    max_depth: PositiveFloat = 60.0
    depth_encoder_depth: NonNegativeInt = 3
    heads: PositiveInt = 4
    depth_encoder_hidden: PositiveInt = 128
    encoder_depth: NonNegativeInt = 3
    decoder_depth: PositiveInt = 3
    decoder_heads: PositiveInt = 8
    hidden: PositiveInt = 256
    sample_points: PositiveInt = 4
    queries: PositiveInt = 50
    heading_bins: int = Field(default=12, ge=2)
    min_score: float = Field(default=0.2, ge=0, lt=1)
