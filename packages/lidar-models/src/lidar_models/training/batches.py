"""Training batches. Each depends only on the seed and its step, so a run resumes exactly, on any number of devices."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lidar_models.datasets import Scan
from lidar_models.metrics.segmentation import check_labels
from lidar_models.recipes import Recipe
from lidar_models.segmenter import SegmenterConfig


class Batch(NamedTuple):
    points: Tensor
    batch: Tensor
    labels: Tensor
    weight: float  # its number of scans, over that of an even share of the step


def passes_per_step(recipe: Recipe, devices: int) -> int:
    return math.ceil(recipe.batch_size / (devices * recipe.scans_per_pass))


class Batches(torch.utils.data.Dataset[Batch]):
    """Item i is the i-th forward pass of one device. A step's scans are split as evenly as they can be."""

    def __init__(self, scans: Sequence[Scan], recipe: Recipe, config: SegmenterConfig, rank: int, devices: int) -> None:
        self.scans, self.recipe, self.config, self.rank, self.devices = scans, recipe, config, rank, devices

    def __getitem__(self, index: int) -> Batch:
        size, passes = self.recipe.batch_size, passes_per_step(self.recipe, self.devices)
        step, turn = divmod(index, passes)
        shares = np.array_split(np.arange(step * size, (step + 1) * size), passes * self.devices)
        samples = [self._sample(int(draw)) for draw in shares[turn * self.devices + self.rank]]
        points = torch.cat([torch.empty(0, len(self.config.input_channels)), *(points for points, _ in samples)])
        labels = torch.cat([torch.empty(0, dtype=torch.int64), *(labels for _, labels in samples)])
        batch = torch.from_numpy(np.repeat(np.arange(len(samples)), [len(labels) for _, labels in samples]))
        return Batch(points, batch, labels, len(samples) * len(shares) / size)

    def _sample(self, draw: int) -> tuple[Tensor, Tensor]:
        """The run's `draw`-th scan, augmented and sampled. Every epoch has an order of its own."""
        epoch, place = divmod(draw, len(self.scans))
        order = np.random.default_rng([self.recipe.seed, 0, epoch]).permutation(len(self.scans))
        random = np.random.default_rng([self.recipe.seed, 1, draw])
        cloud, labels = self.scans[int(order[place])]
        check_labels(labels, len(cloud), len(self.config.classes))
        points, returns = self.config.network_input(cloud)
        points = self.recipe.augmentation(points, random)
        rows = self.recipe.sampling.rows(points, getattr(self.config.model, "voxel_size", None), random)
        return points.index_select(0, rows), torch.from_numpy(labels[returns[rows.numpy()]]).long()
