"""PiMAE (Chen et al., CVPR 2023), which mmae3d holds."""

from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveInt
from torch import nn

import mmae3d
from lidar_models.models.base import Architecture

__all__ = ["PiMAE"]


class PiMAE(Architecture):
    """The settings of PiMAE, a masked autoencoder of RGB-D frames. Those not listed are options of `mmae3d.PiMAE`.

    Args:
        points: how many of a cloud's points it is given.

    Example:
        >>> PiMAE(masking="uniform").mask_ratio
        0.6
    """

    task = "pretrain"
    summary = ("width", "specific_depth", "shared_depth", "masking", "cross_target")
    name: str = "pimae"
    points: PositiveInt = 20_000
    modalities: Literal["both", "points", "images"] = "both"
    masking: Literal["complement", "uniform", "random"] = "complement"
    mask_ratio: float = Field(default=0.6, gt=0, lt=1)
    block_masking: bool = False
    cross_target: Literal["features", "pixels", "none"] = "features"
    normalize_patches: bool = False
    width: PositiveInt = 256
    heads: PositiveInt = 4
    hidden: PositiveInt = 128
    dropout: float = Field(default=0.1, ge=0, lt=1)
    specific_depth: NonNegativeInt = 3
    shared_depth: NonNegativeInt = 3
    decoder_width: PositiveInt = 192
    decoder_heads: PositiveInt = 3
    shared_decoder_depth: NonNegativeInt = 1
    specific_decoder_depth: NonNegativeInt = 2
    drop_path: float = Field(default=0.1, ge=0, lt=1)
    image_size: tuple[PositiveInt, PositiveInt] = (256, 352)
    patch_size: PositiveInt = 16
    samples: PositiveInt = 2048
    groups: PositiveInt = 128
    group_size: PositiveInt = 32

    def build(self, in_channels: int, classes: int) -> nn.Module:
        return mmae3d.PiMAE(**self.model_dump(exclude={"name", "points"}))
