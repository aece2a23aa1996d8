"""What the three tasks on images share: their recipe, predictor, batches and inputs."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from lidar_models.core.batches import Batch, Batches
from lidar_models.core.config import ModelConfig
from lidar_models.core.learner import Learner
from lidar_models.core.model import Model
from lidar_models.core.recipe import Recipe
from lidar_models.core.task import Task
from lidar_models.files.images import find_images
from lidar_models.models.modes import evaluating
from lidar_models.structures.images import Image, LabelledImage
from lidar_models.transforms.images import ImageAugmentation

Draw = tuple[LabelledImage, np.random.Generator]


class ImageRecipe(Recipe):
    image_augmentation: ImageAugmentation = ImageAugmentation()


class ImageModel(Model):
    @property
    def settings(self) -> Any:
        return self.config.model

    def forward(self, *inputs: Any) -> Any:
        return self.network(*inputs)

    @torch.no_grad()
    def predict(self, image: Image | Any, *, tta: bool = False, **options: Any) -> Any:  # type: ignore[override]
        """For a `Image`, or an array (H, W, 3) of uint8. It runs in evaluation mode, and leaves the mode as it was."""
        if tta:
            raise ValueError("models of images have no test-time augmentation")
        with evaluating(self):
            return self.result_for_image(as_image(image), **options)

    def result_for_image(self, photo: Image) -> Any:
        raise NotImplementedError


def as_image(given: Image | Any) -> Image:
    image, camera = given if isinstance(given, Image) else (np.asarray(given), None)
    if image.ndim != 3 or image.shape[2] != 3 or image.dtype != np.uint8 or not image.size:
        raise ValueError(f"expected an image (H, W, 3) of uint8, but got {image.dtype} of shape {image.shape}")
    return Image(image, camera)


class ImageBatches(Batches):
    """A batch's `labels` are the network's arguments, and then its targets."""

    def __init__(self, *arguments: Any, classes: Sequence[str]) -> None:
        super().__init__(*arguments)
        self.settings: Any = self.config.model
        self.data_classes, self.augment = classes, self.recipe.image_augmentation

    def samples(self, draws: Sequence[int]) -> tuple[list[Tensor], tuple[Any, ...]]:
        """A device with no share of the step takes any image, which then has no weight."""
        return [], self.collate([self.draw(draw) for draw in draws or [0]])

    def collate(self, draws: list[Draw]) -> tuple[Any, ...]:
        raise NotImplementedError


class ImageLearner(Learner):
    """By default for a network with its own `loss`."""

    batch_class: ClassVar[type[ImageBatches]]

    def batches(self, rank: int, devices: int) -> Batches:
        arguments = self.examples, self.recipe, self.model.config, rank, devices
        return self.batch_class(*arguments, classes=self.dataset.classes)

    def loss(self, batch: Batch) -> Tensor:
        *inputs, targets = batch.labels
        return torch.stack(list(self.model.network.loss(self.model(*inputs), targets).values())).sum()


class ImageTask(Task):
    unit = "images"

    def examples(self, dataset: Any, split: str, config: ModelConfig) -> Sequence[LabelledImage]:
        return dataset.images(split)

    def find(self, path: Path) -> list[Path]:
        return find_images(path)


def write_json(path: Path, content: Any) -> None:
    path.write_bytes(f"{json.dumps(content, indent=1)}\n".encode())
