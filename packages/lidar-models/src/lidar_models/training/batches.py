"""Training batches. Each depends only on the seed and its step, so a run resumes exactly, on any number of devices."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lidar_models.datasets import Scan
from lidar_models.metrics.segmentation import check_labels
from lidar_models.model_config import ModelConfig
from lidar_models.recipes import Recipe


class Batch(NamedTuple):
    points: Tensor
    batch: Tensor
    labels: Tensor
    weight: float  # its number of scans, over that of an even share of the step


def passes_per_step(recipe: Recipe, devices: int) -> int:
    return math.ceil(recipe.batch_size / (devices * recipe.scans_per_pass))


class Batches(torch.utils.data.Dataset[Batch]):
    """Item i is the i-th forward pass of one device. A step's scans are split as evenly as they can be."""

    def __init__(
        self, clips: Sequence[Sequence[Scan]], recipe: Recipe, config: ModelConfig, rank: int, devices: int
    ) -> None:
        self.clips, self.recipe, self.config, self.rank, self.devices = clips, recipe, config, rank, devices

    def __getitem__(self, index: int) -> Batch:
        size, passes = self.recipe.batch_size, passes_per_step(self.recipe, self.devices)
        step, turn = divmod(index, passes)
        shares = np.array_split(np.arange(step * size, (step + 1) * size), passes * self.devices)
        draws = shares[turn * self.devices + self.rank].tolist()
        samples = [self._sample(draw) for draw in draws]
        if draws and np.random.default_rng([self.recipe.seed, 3, draws[0]]).random() < self.recipe.mix3d:
            samples = [self._merged(samples[first : first + 2]) for first in range(0, len(samples), 2)]
        points = torch.cat([torch.empty(0, len(self.config.input_channels)), *(points for points, _ in samples)])
        labels = torch.cat([torch.empty(0, dtype=torch.int64), *(labels for _, labels in samples)])
        batch = torch.from_numpy(np.repeat(np.arange(len(samples)), [len(labels) for _, labels in samples]))
        return Batch(points, batch, labels, len(draws) * len(shares) / size)

    def _sample(self, draw: int) -> tuple[Tensor, Tensor]:
        """The run's `draw`-th scan, augmented and sampled. Every epoch has an order of its own."""
        epoch, place = divmod(draw, len(self.clips))
        order = np.random.default_rng([self.recipe.seed, 0, epoch]).permutation(len(self.clips))
        random = np.random.default_rng([self.recipe.seed, 1, draw])
        clip, config = self.clips[int(order[place])], self.config
        for cloud, labels in clip:
            check_labels(labels, len(cloud), len(config.classes))
        points, returns = config.network_input(clip[0].cloud, [scan.cloud for scan in clip[1:]])
        points = self.recipe.augmentation(points, random, config.input_channels, config.clip)
        rows = self.recipe.sampling.rows(points, config.model, random)
        labels = np.concatenate([scan.labels for scan in clip], dtype=np.int64, casting="unsafe")
        return points.index_select(0, rows), torch.from_numpy(labels[returns[rows.numpy()]])

    def _merged(self, samples: Sequence[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
        """Mix3D. Where two clouds share a voxel, the first keeps it."""
        points, labels = map(torch.cat, zip(*samples, strict=True))
        rows = self.recipe.sampling.thinned(points, torch.arange(len(points)), self.config.model)
        return points.index_select(0, rows), labels[rows]
