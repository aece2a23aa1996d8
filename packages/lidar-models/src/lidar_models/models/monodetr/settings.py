"""MonoDETR's settings."""

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from lidar_models.models.base import Architecture
from lidar_models.models.resnet import ResNet


class MonoDETRSettings(Architecture):
    """The defaults are the stock network, with three of PiMAE's layers for its depth encoder."""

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
    heads: PositiveInt = 4  # of the depth encoder
    depth_encoder_hidden: PositiveInt = 128
    encoder_depth: NonNegativeInt = 3
    decoder_depth: PositiveInt = 3
    decoder_heads: PositiveInt = 8  # of the image's encoder too
    hidden: PositiveInt = 256
    sample_points: PositiveInt = 4  # for each head and level
    queries: PositiveInt = 50
    heading_bins: int = Field(default=12, ge=2)
    min_score: float = Field(default=0.2, ge=0, lt=1)  # of the class, before the depth's confidence lowers it
