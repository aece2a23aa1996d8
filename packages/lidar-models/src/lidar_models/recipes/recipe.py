"""A recipe: a network, a data set and how to train one on the other."""

from collections.abc import Sequence
from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from lidar_models.datasets import DATASETS
from lidar_models.model_config import ModelConfig, ModelSettings
from lidar_models.recipes.optimizer import Optimizer
from lidar_models.settings import look_up
from lidar_models.transforms import Augmentation, VoxelSampling


class Recipe(ModelSettings):
    """The defaults are those that LinK's authors used on SemanticKITTI with four GPUs."""

    train_split: str = "train"
    val_split: str = "val"
    augmentation: Augmentation = Augmentation()
    sampling: VoxelSampling = VoxelSampling()
    mix3d: float = Field(default=0.0, ge=0, le=1)  # the probability that a pass's scans are merged in pairs
    lovasz_weight: NonNegativeFloat = 1.0  # beside 1 for the cross-entropy
    optimizer: Optimizer = Optimizer()
    epochs: PositiveInt = 25
    steps: PositiveInt | None = None  # if given, it takes the place of `epochs`
    batch_size: PositiveInt = 8  # scans in one optimiser step, over all devices
    scans_per_pass: PositiveInt = 2  # the most that a device takes at once; gradients add up over passes
    precision: Literal["32-true", "bf16-mixed", "16-mixed"] = "32-true"
    validations: NonNegativeInt = 25  # evenly spaced, the last at the end
    keep: Literal["best", "last"] = "best"  # which weights the run folder holds
    save_every: PositiveInt = 500  # steps
    log_every: PositiveInt = 50
    seed: NonNegativeInt = 0

    def config(self, classes: Sequence[str] | None = None) -> ModelConfig:
        """For the data set's classes, or for others, which result files then number from 1."""
        layout = look_up(DATASETS, self.dataset, "data set")
        official = classes is None or tuple(classes) == layout.classes
        names = layout.classes if classes is None else classes
        ids = layout.label_ids if official else range(1, len(names) + 1)
        shared = {name: getattr(self, name) for name in ModelSettings.model_fields}
        return ModelConfig.parse({**shared, "classes": names, "label_ids": ids}, "the model's settings")
