"""Training batches. Each depends only on the seed and its step, so a run resumes exactly, on any number of devices."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lidar_models.core.config import ModelConfig
from lidar_models.core.recipe import Recipe
from lidar_models.datasets.clips import Clip


class Batch(NamedTuple):
    points: Tensor
    batch: Tensor
    labels: Any  # one for each point, or a `BoxBatch`
    weight: float  # its number of scans, over that of an even share of the step


def passes_per_step(recipe: Recipe, devices: int) -> int:
    return math.ceil(recipe.batch_size / (devices * recipe.scans_per_pass))


class Batches(torch.utils.data.Dataset[Batch]):
    """Item i is the i-th forward pass of one device. Gradient accumulation joins the passes of a step."""

    def __init__(self, examples: Sequence[Any], recipe: Any, config: ModelConfig, rank: int, devices: int) -> None:
        self.examples, self.recipe, self.config, self.rank, self.devices = examples, recipe, config, rank, devices

    def __getitem__(self, index: int) -> Batch:
        size, passes = self.recipe.batch_size, passes_per_step(self.recipe, self.devices)
        step, turn = divmod(index, passes)
        shares = np.array_split(np.arange(step * size, (step + 1) * size), passes * self.devices)
        draws = shares[turn * self.devices + self.rank].tolist()
        clouds, labels = self.samples(draws)
        points = torch.cat([torch.empty(0, len(self.config.channels)), *clouds])
        batch = torch.from_numpy(np.repeat(np.arange(len(clouds)), [len(cloud) for cloud in clouds]))
        return Batch(points, batch, labels, len(draws) * len(shares) / size)

    def samples(self, draws: Sequence[int]) -> tuple[list[Tensor], Any]:
        """The augmented clouds of these draws, and the labels of them all."""
        raise NotImplementedError

    def draw(self, number: int) -> tuple[Any, np.random.Generator]:
        """The run's example of that number, and the generator to augment it with. Each epoch has its own order."""
        epoch, place = divmod(number, len(self.examples))
        order = np.random.default_rng([self.recipe.seed, 0, epoch]).permutation(len(self.examples))
        clip = self.examples[int(order[place])]
        if isinstance(clip, Clip) and self.config.tile_size is None and self.config.is_survey(clip.cloud):
            raise ValueError(
                "a training cloud is a survey, which prediction would see in tiles; set tile_size, say to 50"
            )
        return clip, np.random.default_rng([self.recipe.seed, 1, number])
