"""A recipe: a network, a data set and how to train one on the other. Each task adds its settings in a subclass."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, PrivateAttr, model_validator

from lidar_models.core.config import ModelConfig, ModelSettings
from lidar_models.core.optimizer import Optimizer
from lidar_models.datasets import DATASETS, OWN_LAYOUTS
from lidar_models.datasets.base import Benchmark
from lidar_models.support.settings import Settings, look_up
from lidar_models.support.typed_names import TypedNames


class LabelledShare(Settings):
    """Which training examples keep their labels, for experiments with few."""

    label_share: float = Field(default=1.0, gt=0, le=1)
    split: Literal["uniform", "sequential"] = "uniform"
    split_seed: NonNegativeInt = 0
    labelled: str | None = None  # a text file that lists the scans that keep their labels, in place of a share


class Recipe(ModelSettings):
    """The training settings that every task has. The defaults are those of LinK's authors on SemanticKITTI."""

    task: ClassVar[str]  # its key in `tasks.TASKS`

    classes: tuple[str, ...] | None = None  # a detector may learn only some of the data set's
    init: str | None = None  # a run to take weights from
    train_split: str = "train"
    val_split: str = "val"
    semi: LabelledShare = LabelledShare()
    optimizer: Optimizer = Optimizer()
    epochs: PositiveInt = 25
    steps: PositiveInt | None = None  # if given, it takes the place of `epochs`
    min_steps: NonNegativeInt = 0  # that `epochs` come to, so that a small set is not left half learned
    batch_size: PositiveInt = 8  # examples in one optimiser step, over all devices
    scans_per_pass: PositiveInt = 2  # the most that a device takes at once; gradient accumulation does the rest
    precision: Literal["32-true", "bf16-mixed", "16-mixed"] = "32-true"
    freeze_norms_from: float = Field(default=1.0, gt=0, le=1)  # the share of the run after which batch norms are fixed
    sync_batch_norm: bool = False  # between GPUs
    validations: NonNegativeInt = 25  # evenly spaced, the last at the end
    keep: Literal["best", "last"] = "best"  # which weights the run folder holds
    save_every: PositiveInt = 500  # steps
    log_every: PositiveInt = 50
    seed: NonNegativeInt = 0
    _typed: TypedNames = PrivateAttr(TypedNames())

    @model_validator(mode="after")
    def _check_model_settings(self) -> Self:
        """A model's config has these for every task."""
        of_one_task = {
            "segment": {"recentre": self.recentre != "no"},
            "detect": {f"data.{name}": getattr(self.data, name) for name in ("box_columns", "box_angles", "box_unit")},
        }
        if self.task not in of_one_task and (self.past_frames or self.tile_size):
            raise ValueError("past_frames and tile_size are settings of segmenters and 3D detectors of clouds")
        for task, settings in of_one_task.items():
            if task != self.task and (names := [name for name, used in settings.items() if used]):
                raise ValueError(f"{names[0]} is a setting of models that {task}, and this one does not")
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
