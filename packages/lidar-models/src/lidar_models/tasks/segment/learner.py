"""The batches and the loss of every segmenter."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from lidar_models.core.batches import Batch, Batches
from lidar_models.core.learner import Learner
from lidar_models.datasets.clips import Clip
from lidar_models.metrics.segmentation import check_labels
from lidar_models.models.losses import cross_entropy, lovasz_softmax


class SegmentationLearner(Learner):
    def batches(self, rank: int, devices: int) -> Batches:
        return SegmentationBatches(self.examples, self.recipe, self.model.config, rank, devices)

    def loss(self, batch: Batch) -> Tensor:
        return self.segmentation_loss(self.model(batch.points, batch.batch), batch.labels)

    def segmentation_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        loss, weight = cross_entropy(logits, labels), self.recipe.lovasz_weight
        return loss + weight * lovasz_softmax(logits, labels) if weight else loss


class SegmentationBatches(Batches):
    def samples(self, draws: Sequence[int]) -> tuple[list[Tensor], Tensor]:
        samples = [self._sample(*self.draw(draw)) for draw in draws]
        if draws and np.random.default_rng([self.recipe.seed, 3, draws[0]]).random() < self.recipe.mix3d:
            samples = [self._merged(samples[first : first + 2]) for first in range(0, len(samples), 2)]
        labels = torch.cat([torch.empty(0, dtype=torch.int64), *(labels for _, labels in samples)])
        return [points for points, _ in samples], labels

    def _sample(self, clip: Clip, random: np.random.Generator) -> tuple[Tensor, Tensor]:
        recipe, config, (points, labels) = self.recipe, self.config, self._rows(clip)
        if recipe.mix_probability and random.random() < recipe.mix_probability:
            others, other_labels = self._rows(self.examples[int(random.integers(len(self.examples)))])
            mix = recipe.mixing(points, others, generator=random)
            points, labels = mix(points, others)[0], mix(labels, other_labels)[0]
        points = recipe.augmentation(points, random, config.channels, config.clip)
        rows = recipe.sampling.rows(points, config.model.voxelization, random)
        return points.index_select(0, rows), torch.from_numpy(labels[rows.numpy()]).long()

    def _rows(self, clip: Clip) -> tuple[Tensor, np.ndarray]:
        check_labels(clip.labels, len(clip.cloud) + sum(map(len, clip.past)), len(self.config.classes))
        points, returns = self.config.network_input(clip.cloud, clip.past)
        return points, clip.labels[returns]

    def _merged(self, samples: Sequence[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
        """Mix3D. Where two clouds share a voxel, the first keeps it."""
        points, labels = map(torch.cat, zip(*samples, strict=True))
        rows = self.recipe.sampling.thinned(points, torch.arange(len(points)), self.config.model.voxelization)
        return points.index_select(0, rows), labels[rows]
