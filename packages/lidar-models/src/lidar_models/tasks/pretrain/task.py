"""Reconstructing the hidden parts of RGB-D frames."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lidar_models.core.config import ModelConfig
from lidar_models.core.model import Model
from lidar_models.core.task import Options, Task
from lidar_models.datasets import RGBDFrames
from lidar_models.metrics.reconstruction import Errors, frame_errors, reconstruction_scores
from lidar_models.structures.images import RGBD
from lidar_models.tasks.pretrain.learner import PretrainingLearner
from lidar_models.tasks.pretrain.predictor import NO_PREDICTIONS, Autoencoder
from lidar_models.tasks.pretrain.recipe import PretrainingRecipe

MASKS = 4  # for each frame that is scored; they depend on nothing but the frame


class Pretrain(Task):
    model, recipe, learner = Autoencoder, PretrainingRecipe, PretrainingLearner
    default_recipe = "pimae-rgbd-small"
    model_noun, data_noun = "a masked autoencoder", "RGB-D frames"

    def examples(self, dataset: Any, split: str, config: ModelConfig) -> Sequence[RGBD]:
        return dataset.pairs(split)

    def outcome(self, model: Any, example: RGBD, tta: bool) -> list[Errors]:
        return [frame_errors(model.reconstruct(example, seed=seed)) for seed in range(MASKS)]

    def scores(
        self, outcomes: list[Any], model: Model, dataset: Any, split: str, ious: Sequence[float]
    ) -> dict[str, Any]:
        return reconstruction_scores([errors for frame in outcomes for errors in frame])

    def find(self, path: Path) -> list[Path]:
        raise ValueError(NO_PREDICTIONS)

    def draw(self, model: Any, source: Path, out: Path, options: Options) -> None:
        from lidar_models.pictures.reconstruction import draw_reconstruction

        frame = RGBDFrames.read(source)
        draw_reconstruction(model.network, model.inputs(frame), model.reconstruct(frame), out, title=source.name)
