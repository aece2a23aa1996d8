"""3DETR's settings."""

from collections.abc import Sequence
from typing import Any

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from lidar_models.metrics.profile import Profile, rounded
from lidar_models.models.indoor import IndoorDetector
from lidar_models.support.settings import Settings


class Costs(Settings):
    """The weights of the matcher's terms."""

    classes: NonNegativeFloat = 1
    objectness: NonNegativeFloat = 5
    center: NonNegativeFloat = 5
    giou: NonNegativeFloat = 3


class LossWeights(Settings):
    classes: NonNegativeFloat = 1
    background: NonNegativeFloat = 0.1  # of an unmatched query, within the class loss
    center: NonNegativeFloat = 5
    size: NonNegativeFloat = 1
    heading_bin: NonNegativeFloat = 0.1
    heading_rest: NonNegativeFloat = 0.5
    giou: NonNegativeFloat = 0


class DETR3DSettings(IndoorDetector):
    """The settings of `DETR3D`, besides `IndoorDetector`'s. The defaults are those of PiMAE's authors for SUN RGB-D.

    `local_attention`, `reach`, `size_scale` and `matches` can depart from the paper, for short runs.

    Args:
        tokens: the centres that farthest point sampling picks.
        radius: of the ball query around a centre, in metres.
        neighbours: the points taken from each ball.
        group_channels: the hidden widths of the MLP that makes a ball a token.
        width: of the tokens.
        heads: of the attention.
        encoder_depth: the encoder's layers.
        encoder_hidden: the width of their feed-forward layers.
        queries: the boxes that are predicted.
        decoder_depth: the decoder's layers.
        decoder_hidden: the width of their feed-forward layers.
        dropout: its rate in the transformer.
        head_dropout: its rate in the prediction heads.
        local_attention: whether each head of the cross-attention favours keys within its own distance.
        reach: metres from a query to its box's centre, along each axis.
        size_scale: the largest size in metres, in place of the scene's extent.
        matches: queries for each object.
        costs: the weights of the matcher's terms.
        weights: those of the losses.

    Example:
        >>> DETR3DSettings(heading_bins=1, costs=Costs(objectness=0)).queries
        128
    """

    summary = ("tokens", "width", "encoder_depth", "decoder_depth", "queries")
    name: str = "3detr"
    tokens: int = Field(default=2048, ge=2)
    radius: PositiveFloat = 0.2
    neighbours: PositiveInt = 64
    group_channels: tuple[PositiveInt, ...] = (64, 128)
    width: int = Field(default=256, gt=0, multiple_of=2)
    heads: PositiveInt = 4
    encoder_depth: PositiveInt = 6
    encoder_hidden: PositiveInt = 128
    queries: int = Field(default=128, ge=2)
    decoder_depth: PositiveInt = 8
    decoder_hidden: PositiveInt = 256
    dropout: float = Field(default=0.1, ge=0, lt=1)
    head_dropout: float = Field(default=0.3, ge=0, lt=1)
    local_attention: bool = False
    reach: PositiveFloat = 0.5
    size_scale: PositiveFloat | None = None
    matches: PositiveInt = 1
    costs: Costs = Costs()
    weights: LossWeights = LossWeights()

    def fitted(self, data: Profile, channels: Sequence[str], tile_size: float | None) -> dict[str, Any]:
        largest = 0 if data.boxes is None else rounded(1.2 * data.boxes[:, 3:6].max(initial=0))
        wider = {"size_scale": largest} if self.size_scale and self.size_scale < largest else {}
        return super().fitted(data, channels, tile_size) | wider
