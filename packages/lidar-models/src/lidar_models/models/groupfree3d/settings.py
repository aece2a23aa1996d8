"""GroupFree3D's settings."""

from typing import Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from lidar_models.models.indoor import IndoorDetector
from lidar_models.support.settings import Settings


class LossWeights(Settings):
    sampling: NonNegativeFloat = 8
    objectness: NonNegativeFloat = 1
    regression: NonNegativeFloat = 10  # the centre, and the residuals of size and heading
    choices: NonNegativeFloat = 1  # the class, any size template, and the heading's bin


class GroupFree3DSettings(IndoorDetector):
    """The settings of `GroupFree3D`, besides `IndoorDetector`'s. The defaults are the stock sizes, plus PiMAE's layers.

    Args:
        centres: for each level of PointNet++, those that farthest point sampling picks. The second's are the seeds.
        radii: for each level, that of the ball query in metres.
        neighbours: for each level, the points taken from a ball.
        group_channels: for each level, the widths of its MLP.
        width: of the seeds' features and of the queries.
        encoder_depth: PiMAE's layers. 0 is the stock network.
        encoder_width: their width.
        heads: of the encoder.
        encoder_hidden: the width of its feed-forward layers.
        queries: how many of the best seeds become queries.
        decoder_depth: the decoder's layers.
        decoder_heads: of the decoder.
        decoder_hidden: the width of its feed-forward layers.
        dropout: its rate.
        size_templates: whether a size is a residual on a class's mean size, or three lengths in metres. Stored
            folders that do not name this setting have templates.
        positives: the seeds of an object, nearest its centre, that should become queries.
        deltas: of the smooth L1 losses of centre, size and heading.
        weights: of the losses.

    Example:
        >>> GroupFree3DSettings(encoder_depth=0).centres
        (2048, 1024, 512, 256)
    """

    summary = ("centres", "width", "encoder_depth", "decoder_depth", "queries")
    name: str = "groupfree3d"
    centres: tuple[int, ...] = Field(default=(2048, 1024, 512, 256), min_length=3)
    radii: tuple[PositiveFloat, ...] = (0.2, 0.4, 0.8, 1.2)
    neighbours: tuple[PositiveInt, ...] = (64, 32, 16, 16)
    group_channels: tuple[tuple[PositiveInt, ...], ...] = ((64, 64, 128), *[(128, 128, 256)] * 3)
    width: PositiveInt = 288
    encoder_depth: NonNegativeInt = 6
    encoder_width: PositiveInt = 256
    heads: PositiveInt = 4
    encoder_hidden: PositiveInt = 128
    queries: int = Field(default=256, ge=2)
    decoder_depth: PositiveInt = 6
    decoder_heads: PositiveInt = 8
    decoder_hidden: PositiveInt = 2048
    dropout: float = Field(default=0.1, ge=0, lt=1)
    size_templates: bool = True
    positives: PositiveInt = 4
    deltas: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (1 / 9, 1 / 16, 0.04)
    weights: LossWeights = LossWeights()

    @model_validator(mode="after")
    def _check_levels(self) -> Self:
        if len({len(self.centres), len(self.radii), len(self.neighbours), len(self.group_channels)}) > 1:
            raise ValueError("centres, radii, neighbours and group_channels need a value for each level")
        counts = [self.points, *self.centres, 3]
        if counts != sorted(counts, reverse=True) or self.centres[1] < max(self.queries, self.positives):
            raise ValueError("points and centres must fall to 3 at the least, and the second level hold the queries")
        return self
