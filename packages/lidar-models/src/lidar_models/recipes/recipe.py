"""A recipe: a network, a data set and how to train one on the other."""

from collections.abc import Sequence
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, PrivateAttr, model_validator

from lidar_models.datasets import DATASETS, OWN_LAYOUTS, Benchmark, task_of
from lidar_models.predictors.config import ModelConfig, ModelSettings
from lidar_models.recipes.optimizer import Optimizer
from lidar_models.recipes.semi import SemiSupervision
from lidar_models.support.settings import look_up
from lidar_models.support.typed_names import TypedNames
from lidar_models.transforms import Augmentation, VoxelSampling
from lidar_models.transforms.images import ImageAugmentation
from lidar_models.transforms.mixing import Mixing
from lidar_models.transforms.pasting import Pasting


class Recipe(ModelSettings):
    """The defaults are those that LinK's authors used on SemanticKITTI with four GPUs."""

    classes: tuple[str, ...] | None = None  # a detector may learn only some of the data set's
    init: str | None = None  # a run to take weights from
    train_split: str = "train"
    val_split: str = "val"
    augmentation: Augmentation = Augmentation()
    image_augmentation: ImageAugmentation = ImageAugmentation()  # for models of pictures
    sampling: VoxelSampling = VoxelSampling()
    mix3d: float = Field(default=0.0, ge=0, le=1)  # the probability that a pass's scans are merged in pairs
    mixing: Mixing = Mixing()
    mix_probability: float = Field(default=0.0, ge=0, le=1)  # that a scan is mixed with another, as an augmentation
    semi: SemiSupervision = SemiSupervision()
    pasting: Pasting = Pasting()
    cuboid_crop: float | None = Field(default=None, gt=0, le=1)  # the least share of points that a crop keeps
    balance_classes: bool = False  # whether a detector's frames are drawn equally for each class
    image_crop: float = Field(default=1.0, gt=0, le=1)  # the least share of its sides that pre-training sees
    point_loss_weight: NonNegativeFloat = 1.0  # in pre-training, beside 1 for the image's and the cross-modal loss
    lovasz_weight: NonNegativeFloat = 1.0  # beside 1 for the cross-entropy
    optimizer: Optimizer = Optimizer()
    epochs: PositiveInt = 25
    steps: PositiveInt | None = None  # if given, it takes the place of `epochs`
    min_steps: NonNegativeInt = 0  # that `epochs` come to, so that a small set is not left half learned
    batch_size: PositiveInt = 8  # scans in one optimiser step, over all devices
    scans_per_pass: PositiveInt = 2  # the most that a device takes at once; gradients add up over passes
    precision: Literal["32-true", "bf16-mixed", "16-mixed"] = "32-true"
    freeze_norms_from: float = Field(default=1.0, gt=0, le=1)  # the share of the run after which batch norms are fixed
    sync_batch_norm: bool = False  # between GPUs
    validations: NonNegativeInt = 25  # evenly spaced, the last at the end
    keep: Literal["best", "last"] = "best"  # which weights the run folder holds
    save_every: PositiveInt = 500  # steps
    log_every: PositiveInt = 50
    seed: NonNegativeInt = 0
    _typed: TypedNames = PrivateAttr(TypedNames())

    @property
    def task(self) -> str:
        return task_of(look_up(DATASETS, self.dataset, "data set"))

    @model_validator(mode="after")
    def _check_task(self) -> Self:
        if self.model.task not in (None, self.task):
            raise ValueError(
                f"the model {self.model.name} is to {self.model.task}, but {self.dataset} is to {self.task}"
            )
        changes, semi = self.augmentation, self.semi
        used_by: dict[str, dict[str, object]] = {
            "segment": {"mix3d": self.mix3d, "mix_probability": self.mix_probability, "recentre": self.recentre != "no"}
            | {"semi.method": semi.method != "supervised", "augmentation.tilt": changes.tilt}
            | {"augmentation.elastic": changes.elastic},
            "detect": {
                "balance_classes": self.balance_classes,
                "pasting": self.pasting.up_to,
                "cuboid_crop": self.cuboid_crop,
                **{f"data.{name}": getattr(self.data, name) for name in ("box_columns", "box_angles", "box_unit")},
            },
            "pretrain": {"image_crop": self.image_crop < 1},
        }
        for task, settings in used_by.items():
            if task != self.task and (names := [name for name, used in settings.items() if used]):
                raise ValueError(f"{names[0]} is a setting of models that {task}, and this one is to {self.task}")
        if self.task == "pretrain" and (changes.jitter or self.past_frames):
            raise ValueError("an image's projection cannot follow augmentation.jitter or past_frames")
        if self.task not in ("segment", "detect") and (self.past_frames or self.tile_size):
            raise ValueError(f"past_frames and tile_size are for models of clouds, and this one is to {self.task}")
        if semi.unlabelled is not None and semi.method == "supervised":
            raise ValueError("supervised training has no use for unlabelled scans; set semi.method, say to lasermix")
        return self

    def with_typed(self, names: TypedNames) -> Self:
        """A copy that refuses those of `names` which turn out to match no class or parameter."""
        recipe = self.model_copy(update={"optimizer": self.optimizer.model_copy()})
        recipe._typed = recipe.optimizer._typed = names
        return recipe

    def config(self, classes: Sequence[str] | None = None, ids: Sequence[int] | None = None) -> ModelConfig:
        """For the data set's classes, or for others, which result files number by `ids` or from 1."""
        layout: Any = look_up(DATASETS, self.dataset, "data set")
        official = tuple(self.data.classes) if self.dataset in OWN_LAYOUTS.values() else layout.classes
        names = tuple(self.classes or official if classes is None else classes)
        self._typed.check_classes(names)
        if ids is None:
            ids = layout.label_ids if names == official and issubclass(layout, Benchmark) else range(1, len(names) + 1)
        shared = {name: getattr(self, name) for name in ModelSettings.model_fields}
        return ModelConfig.parse(
            {**shared, "task": self.task, "classes": names, "label_ids": ids}, "the model's settings"
        )
