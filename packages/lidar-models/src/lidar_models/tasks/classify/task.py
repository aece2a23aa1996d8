"""The predictor, training, scoring and result files of few-shot classification."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lidar_models.core.batches import Batch
from lidar_models.core.images import (
    Draw,
    ImageBatches,
    ImageLearner,
    ImageModel,
    ImageRecipe,
    ImageTask,
    as_image,
    write_json,
)
from lidar_models.core.model import Model
from lidar_models.core.task import Options
from lidar_models.datasets.few_shot.dataset import by_class
from lidar_models.files.images import read_image
from lidar_models.metrics.episodes import episode_scores, similarities
from lidar_models.models.modes import evaluating
from lidar_models.structures.images import Classification, Image, LabelledImage
from lidar_models.transforms.images import framed

SHARPNESS = 10  # from cosines to logits


class ClassificationRecipe(ImageRecipe):
    task = "classify"


class Classifier(ImageModel):
    """`predict` gives a `Classification`: among the classes that it was trained on, or those of a `support`."""

    def result_for_image(self, photo: Image, support: Mapping[str, np.ndarray] | None = None) -> Classification:
        """`support` holds each class's `features` of a few images."""
        if support is None:
            return Classification(self.classes, self(self._input([photo]))[0].float().softmax(0).cpu().numpy())
        cosines = similarities(self.features([photo]), list(support.values()))[0]
        return Classification(tuple(support), torch.from_numpy(SHARPNESS * cosines).softmax(0).numpy())

    @torch.no_grad()
    def features(self, images: Sequence[Image | Any]) -> np.ndarray:
        """(N, width)."""
        with evaluating(self):
            return self.network.features(self._input(list(map(as_image, images)))).float().cpu().numpy()

    def _input(self, photos: Sequence[Image]) -> Tensor:
        return torch.stack([framed(photo.pixels, (self.settings.image_size,) * 2).image for photo in photos]).to(
            self.device
        )


class ClassBatches(ImageBatches):
    def collate(self, draws: list[Draw]) -> tuple[Tensor, Tensor]:
        images = [
            self.augment(item.image.pixels, (self.settings.image_size,) * 2, random).image for item, random in draws
        ]
        return torch.stack(images), torch.tensor([item.labels for item, _ in draws])


class ClassificationLearner(ImageLearner):
    batch_class = ClassBatches

    def loss(self, batch: Batch) -> Tensor:
        images, labels = batch.labels
        if labels.max() >= len(self.model.classes):
            raise ValueError(
                f"the split {self.recipe.train_split!r} has more classes than the model's {len(self.model.classes)}"
            )
        return F.cross_entropy(self.model(images).float(), labels)


class Classify(ImageTask):
    model, recipe, learner = Classifier, ClassificationRecipe, ClassificationLearner
    default_recipe = "few-shot-folders-small"
    model_noun, data_noun = "an image classifier", "images in classes"

    def accepts_classes(self, classes: tuple[str, ...], data_classes: tuple[str, ...]) -> bool:
        return True  # episodes are of other classes anyway

    def outcome(self, model: Any, example: LabelledImage, tta: bool) -> tuple[np.ndarray, int]:
        if tta:
            raise ValueError("models of images have no test-time augmentation")
        return model.features([example.image])[0], example.labels

    def scores(
        self, outcomes: list[Any], model: Model, dataset: Any, split: str, ious: Sequence[float]
    ) -> dict[str, Any]:
        episodes = model.config.model.model_dump(include={"ways", "shots", "queries", "episodes"})
        features, labels = map(np.array, zip(*outcomes, strict=True))
        return episode_scores(features, labels, **episodes)

    def write(self, model: Model, source: Path, targets: list[Path], options: Options) -> None:
        result = _classified(model, source, options)
        scores = dict(zip(result.classes, result.scores.astype(float).round(6).tolist(), strict=True))
        write_json(targets[0], {"class": result.name, "scores": scores})

    def draw(self, model: Model, source: Path, out: Path, options: Options) -> None:
        from lidar_models.pictures.images import draw_classification

        examples = {} if options.support is None else by_class(options.support)
        draw_classification(read_image(source), _classified(model, source, options), examples, out, title=source.name)


def _classified(model: Any, source: Path, options: Options) -> Classification:
    support = None if options.support is None else _support(model, options)
    return model.predict(read_image(source), tta=options.tta, support=support)


@functools.lru_cache(maxsize=1)
def _support(model: Classifier, options: Options) -> dict[str, np.ndarray]:
    """Worked out once for all the files of one call, which share their `options`."""
    assert options.support is not None
    examples = by_class(options.support).items()
    return {name: np.concatenate([model.features([read_image(path)]) for path in paths]) for name, paths in examples}
