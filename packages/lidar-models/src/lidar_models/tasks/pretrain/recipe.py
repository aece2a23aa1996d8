"""The settings of pre-training."""

from typing import Self

from pydantic import Field, NonNegativeFloat, model_validator

from lidar_models.core.recipe import Recipe
from lidar_models.transforms.augmentation import Augmentation


class PretrainingRecipe(Recipe):
    task = "pretrain"

    augmentation: Augmentation = Augmentation()
    image_crop: float = Field(default=1.0, gt=0, le=1)  # the least share of its sides that a crop keeps
    point_loss_weight: NonNegativeFloat = 1.0  # beside 1 for the image's and the cross-modal loss

    @model_validator(mode="after")
    def _check_augmentation(self) -> Self:
        if names := [name for name in ("jitter", "tilt", "elastic") if getattr(self.augmentation, name)]:
            raise ValueError(f"an image's projection cannot follow augmentation.{names[0]}")
        return self
