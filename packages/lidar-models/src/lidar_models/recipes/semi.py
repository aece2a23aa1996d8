"""The settings of semi-supervised training."""

from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from lidar_models.support.settings import Settings


class SemiSupervision(Settings):
    method: Literal["supervised", "mean-teacher", "lasermix", "cutmix-seg", "cps", "cbst"] = "supervised"
    label_share: float = Field(default=1.0, gt=0, le=1)  # of the training scans; the rest lose their labels
    split: Literal["uniform", "sequential"] = "uniform"
    split_seed: NonNegativeInt = 0
    labelled: str | None = None  # a text file that lists the scans that keep their labels, in place of a share
    unlabelled: str | None = None  # a folder of further clouds
    threshold: float = Field(default=0.9, ge=0, le=1)
    decay: float = Field(default=0.99, ge=0, lt=1)
    mix_weight: NonNegativeFloat = 1.0
    consistency_weight: NonNegativeFloat = 250.0
    cps_weight: NonNegativeFloat = 1.5
    rounds: PositiveInt = 8  # of CBST, the first of which is supervised

    @model_validator(mode="after")
    def _check_list(self) -> Self:
        if self.labelled is not None and self.method == "supervised":
            raise ValueError("supervised training cannot take a list of labelled scans; set semi.label_share")
        return self
