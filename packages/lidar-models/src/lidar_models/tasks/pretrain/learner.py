"""The batches and the loss of pre-training, on RGB-D frames without labels."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lidar_models.core.batches import Batch, Batches
from lidar_models.core.learner import Learner
from lidar_models.transforms.rgbd import Pair, augmented, fitted


class PretrainingLearner(Learner):
    def batches(self, rank: int, devices: int) -> Batches:
        return PairBatches(self.examples, self.recipe, self.model.config, rank, devices)

    def loss(self, batch: Batch) -> Tensor:
        losses, weights = self.model(*batch.labels).losses, {"point": self.recipe.point_loss_weight}
        return torch.stack([weights.get(name, 1) * loss for name, loss in losses.items()]).sum()


class PairBatches(Batches):
    def samples(self, draws: Sequence[int]) -> tuple[list[Tensor], Pair]:
        """A device with no share of the step takes any frame, which then has no weight."""
        return [], Pair(*map(torch.stack, zip(*map(self._sample, draws or [0]), strict=True)))

    def _sample(self, draw: int) -> Pair:
        settings: Any = self.config.model
        frame, random = self.draw(draw)
        pair = fitted(frame, settings.points, settings.image_size, random, self.recipe.image_crop)
        return augmented(pair, self.recipe.augmentation, random)
