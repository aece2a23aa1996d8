"""The interface that the engine uses for every task, and how a cloud's file reaches a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from lidar_models.core.config import ModelConfig
from lidar_models.core.learner import Learner
from lidar_models.core.model import Model
from lidar_models.core.recipe import Recipe
from lidar_models.datasets.clips import Clip, file_clip, labelled_clips
from lidar_models.datasets.own.folder import OwnFolder
from lidar_models.files.clouds.packed import fits_columns
from lidar_models.files.results import find_data
from lidar_models.metrics.profile import Profile
from lidar_models.structures.cloud import Cloud


@dataclass(frozen=True, eq=False, kw_only=True)
class Options:
    """How to run a model on files."""

    tta: bool = False
    intensity_scale: float | None = None
    columns: str | None = None  # of headerless files; by default as in the model's training data
    unit: str | None = None  # of their coordinates; likewise
    alone: bool = False  # a model with past frames gets none
    field: str | None = None  # for the labels; by default a new one
    label_files: bool = False  # write `.label` files, even for formats that can hold labels
    support: Path | None = None  # a classifier's support set: a folder of images for each class
    labels: Path | None = None  # to draw
    min_score: float = 0.3  # of the boxes that are drawn


class Task:
    """How all models of one kind are trained, scored, written and drawn. The defaults suit models of clouds."""

    model: ClassVar[type[Model]]
    recipe: ClassVar[type[Recipe]]
    learner: ClassVar[type[Learner]]
    default_recipe: ClassVar[str]  # for a module that is trained without one
    model_noun: ClassVar[str]  # for messages: "this is a segmenter, but the data has 3D boxes"
    data_noun: ClassVar[str]
    unit: ClassVar[str] = "clouds"
    network_methods: ClassVar[tuple[str, ...] | None] = None  # that a user's network needs; None if it takes none

    def learner_for(self, recipe: Any) -> type[Learner]:
        return self.learner

    def fitted_settings(self, recipe: Any, data: OwnFolder, profile: Profile) -> dict[str, Any]:
        """The task's own settings that a user's folder calls for."""
        return {}

    def describe_fit(self, recipe: Any, data: OwnFolder) -> list[str]:
        """Lines about those settings, for the user to check."""
        return []

    def accepts_classes(self, classes: tuple[str, ...], data_classes: tuple[str, ...]) -> bool:
        return set(classes) <= set(data_classes)  # a detector may learn only some

    def examples(self, dataset: Any, split: str, config: ModelConfig) -> Sequence[Any]:
        """A split's labelled items, read on demand."""
        return labelled_clips(dataset, split, config.past_frames)

    def outcome(self, model: Any, example: Any, tta: bool) -> Any:
        """Run the model on an example, and keep as much as `scores` needs. Ranks send these to each other."""
        raise NotImplementedError

    def scores(
        self, outcomes: list[Any], model: Model, dataset: Any, split: str, ious: Sequence[float]
    ) -> dict[str, Any]:
        raise NotImplementedError

    def headline(self, scores: dict[str, Any], dataset: Any) -> dict[str, float]:
        """The scores that training logs. The first one picks the best model."""
        return scores

    def find(self, path: Path) -> list[Path]:
        """The inputs in and below a folder, or the file itself."""
        return find_data(path)

    def suffixes(self, model: Model, source: Path, options: Options) -> list[str]:
        """The suffixes of an input's result files."""
        return [".json"]

    def write(self, model: Model, source: Path, targets: list[Path], options: Options) -> dict[str, Any] | None:
        """Write a file for each of the `suffixes`. It may return details for their `Entry` in the list of results."""
        raise NotImplementedError

    def draw(self, model: Model, source: Path, out: Path, options: Options) -> None:
        raise NotImplementedError


def reading_options(config: ModelConfig, path: Path, options: Options) -> dict[str, Any]:
    """The arguments of `read_cloud`: the call's own, or else those that the model's training data was read with."""
    data = config.data
    columns = options.columns or (data.columns if data.columns and fits_columns(path, data.columns) else None)
    return {"columns": columns, "label_field": data.label_field, "unit": options.unit or data.unit}


def read_clip(config: ModelConfig, path: Path, options: Options) -> Clip:
    """Past frames come from the data set around the file."""
    past_frames = 0 if options.alone else config.past_frames
    return file_clip(path, config.dataset, past_frames, **reading_options(config, path, options))


def run_on_clip(model: Model, path: Path, clip: Clip, options: Options) -> Any:
    try:
        return model.predict(clip.cloud, tta=options.tta, intensity_scale=options.intensity_scale, past=clip.past)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def run_on_file(model: Model, path: Path, options: Options) -> tuple[Cloud, Any]:
    """The cloud and the model's result."""
    clip = read_clip(model.config, path, options)
    return clip.cloud, run_on_clip(model, path, clip, options)
