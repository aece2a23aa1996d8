"""The settings of a 3D detector's training."""

from typing import Self

from pydantic import Field, model_validator

from lidar_models.core.recipe import Recipe
from lidar_models.transforms.augmentation import Augmentation
from lidar_models.transforms.gt_sampling import GTSampling


class DetectionRecipe(Recipe):
    task = "detect"

    augmentation: Augmentation = Augmentation()
    pasting: GTSampling = GTSampling()  # ground-truth sampling
    cuboid_crop: float | None = Field(default=None, gt=0, le=1)  # the least share of points that a crop keeps
    balance_classes: bool = False  # class-balanced sampling of frames (CBGS)

    @model_validator(mode="after")
    def _check_augmentation(self) -> Self:
        if self.augmentation.tilt or self.augmentation.elastic:
            raise ValueError("augmentation.tilt and augmentation.elastic are for segmenters: boxes cannot follow them")
        return self
