"""The settings of a segmenter's training."""

from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from lidar_models.core.recipe import LabelledShare, Recipe
from lidar_models.transforms.augmentation import Augmentation
from lidar_models.transforms.mixing import Mixing
from lidar_models.transforms.sampling import VoxelSampling


class SemiSupervision(LabelledShare):
    method: Literal["supervised", "mean-teacher", "lasermix", "cutmix-seg", "cps", "cbst"] = "supervised"
    unlabelled: str | None = None  # a folder of further clouds
    threshold: float = Field(default=0.9, ge=0, le=1)  # the confidence that a pseudo-label needs
    decay: float = Field(default=0.99, ge=0, lt=1)  # of the teacher's EMA
    mix_weight: NonNegativeFloat = 1.0
    consistency_weight: NonNegativeFloat = 250.0
    cps_weight: NonNegativeFloat = 1.5
    rounds: PositiveInt = 8  # of CBST, the first of which is supervised

    @model_validator(mode="after")
    def _check_method(self) -> Self:
        if self.method == "supervised" and self.unlabelled is not None:
            raise ValueError("supervised training has no use for unlabelled scans; set semi.method, say to lasermix")
        return self


class SegmentationRecipe(Recipe):
    task = "segment"

    augmentation: Augmentation = Augmentation()
    sampling: VoxelSampling = VoxelSampling()
    mix3d: float = Field(default=0.0, ge=0, le=1)  # the probability that a pass's scans are merged in pairs
    mixing: Mixing = Mixing()
    mix_probability: float = Field(default=0.0, ge=0, le=1)  # that a scan is mixed with another, as an augmentation
    semi: SemiSupervision = SemiSupervision()
    lovasz_weight: NonNegativeFloat = 1.0  # beside 1 for the cross-entropy
