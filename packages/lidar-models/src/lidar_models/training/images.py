"""Training the models of pictures."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lidar_models.models.detection import BoxBatch
from lidar_models.models.monodetr.predictions import Sights
from lidar_models.structures.images import LabelledPhoto
from lidar_models.training.batches import Batch, Batches
from lidar_models.training.learner import Learner
from lidar_models.transforms.sights import focal_length, sights_of

Draw = tuple[LabelledPhoto, np.random.Generator]


class PhotoBatches(Batches):
    """A batch's `labels` are the network's arguments, and then what it should give."""

    def __init__(self, *arguments: Any, classes: Sequence[str]) -> None:
        super().__init__(*arguments)
        self.settings: Any = self.config.model
        self.data_classes, self.augment = classes, self.recipe.image_augmentation

    def samples(self, draws: Sequence[int]) -> tuple[list[Tensor], tuple[Any, ...]]:
        """A device with no share of the step takes any picture, which then has no weight."""
        return [], self.joined([self.draw(draw) for draw in draws or [0]])

    def joined(self, draws: list[Draw]) -> tuple[Any, ...]:
        raise NotImplementedError


class RectangleBatches(PhotoBatches):
    def joined(self, draws: list[Draw]) -> tuple[Tensor, Tensor, BoxBatch]:
        classes = self.config.classes
        own = np.array([*(classes.index(name) if name in classes else -1 for name in self.data_classes), -1])
        images, rows = [], []
        for number, ((photo, objects), random) in enumerate(draws):
            sides = self.augment.short_sides
            side = sides and int(random.integers(min(sides), max(sides) + 1))
            view = self.augment(photo.image, self.settings.input_size(*photo.image.shape[:2], side), random)
            boxes, labels = view.rectangles(objects.boxes), own[objects.box_labels]
            kept = (labels >= 0) & (boxes[:, 2:] > boxes[:, :2]).all(1)
            images.append(view.image)
            rows.append((boxes[kept].astype(np.float32), labels[kept], np.full(kept.sum(), number)))
        size = torch.tensor([image.shape for image in images]).amax(0).tolist()
        padded, shown = torch.zeros(len(images), *size), torch.zeros(len(images), *size[1:], dtype=torch.bool)
        for number, image in enumerate(images):
            _, height, width = image.shape
            padded[number, :, :height, :width], shown[number, :height, :width] = image, True
        columns = (torch.from_numpy(np.concatenate(column)) for column in zip(*rows, strict=True))
        return padded, shown, BoxBatch(*columns)


class SightBatches(PhotoBatches):
    def joined(self, draws: list[Draw]) -> tuple[Tensor, Tensor, Sights]:
        images, focals, rows = [], [], []
        for number, (((image, camera), objects), random) in enumerate(draws):
            assert camera is not None
            view = self.augment(image, self.settings.image_size, random)
            images.append(view.image)
            focals.append(focal_length(camera, view))
            rows.append(
                sights_of(objects.relabelled(self.data_classes, self.config.classes), camera, view, number)[:-1]
            )
        return torch.stack(images), torch.tensor(focals), Sights(*map(torch.cat, zip(*rows, strict=True)))


class ClassBatches(PhotoBatches):
    def joined(self, draws: list[Draw]) -> tuple[Tensor, Tensor]:
        images = [
            self.augment(item.photo.image, (self.settings.image_size,) * 2, random).image for item, random in draws
        ]
        return torch.stack(images), torch.tensor([item.labels for item, _ in draws])


class RectangleLearner(Learner):
    kind: type[PhotoBatches] = RectangleBatches

    def batches(self, rank: int, devices: int) -> Batches:
        return self.kind(self.clips, self.recipe, self.model.config, rank, devices, classes=self.dataset.classes)

    def loss(self, batch: Batch) -> Tensor:
        *inputs, objects = batch.labels
        return torch.stack(list(self.model.network.loss(self.model(*inputs), objects).values())).sum()


class SightLearner(RectangleLearner):
    kind = SightBatches


class ClassLearner(RectangleLearner):
    kind = ClassBatches

    def loss(self, batch: Batch) -> Tensor:
        images, labels = batch.labels
        if labels.max() >= len(self.model.classes):
            raise ValueError(
                f"the split {self.recipe.train_split!r} has more classes than the model's {len(self.model.classes)}"
            )
        return F.cross_entropy(self.model(images).float(), labels)
