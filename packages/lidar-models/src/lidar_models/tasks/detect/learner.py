"""The batches and the loss of every 3D detector."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lidar_models.core.batches import Batch, Batches
from lidar_models.core.learner import Learner
from lidar_models.datasets.base import DetectionBenchmark, OnDemand
from lidar_models.datasets.clips import Clip
from lidar_models.datasets.own import OwnScenes
from lidar_models.models.detection import BoxBatch
from lidar_models.structures.boxes import Boxes
from lidar_models.tasks.detect.gt_database import load_gt_database, points_fingerprint
from lidar_models.transforms.cropping import cuboid_crop
from lidar_models.transforms.gt_sampling import GTSampler


class DetectionLearner(Learner):
    gt_sampler: GTSampler | None = None

    def prepare(self, scratch: Path, workers: int) -> None:
        super().prepare(scratch, workers)
        recipe, dataset, classes = self.recipe, self.dataset, self.model.classes
        self.examples = OnDemand(self.examples, _Relabelled(dataset.classes, classes))
        samples_gt = recipe.pasting.wanted(classes).any()
        if not (samples_gt or recipe.balance_classes):
            return
        if (
            isinstance(dataset, DetectionBenchmark | OwnScenes) and not recipe.tile_size
        ):  # which need not read the points
            frames = dataset.frames(recipe.train_split)
            labels = [dataset.objects(frames[i]).relabelled(dataset.classes, classes) for i in self.labelled]
        else:
            labels = [clip.labels for clip in self.examples]
        if samples_gt:
            points = points_fingerprint(dataset, recipe.train_split)
            database = load_gt_database(self.examples, labels, recipe.pasting, self.model.config, workers, points)
            self.gt_sampler = GTSampler(recipe.pasting, database, classes)
        if recipe.balance_classes:
            self.examples = OnDemand(balanced(labels, len(classes), recipe.seed), self.examples.__getitem__)

    def batches(self, rank: int, devices: int) -> Batches:
        gt_sampling_draws = round(self.recipe.pasting.until * self.steps) * self.recipe.batch_size
        arguments = self.examples, self.recipe, self.model.config, rank, devices
        return DetectionBatches(*arguments, gt_sampler=self.gt_sampler, gt_sampling_draws=gt_sampling_draws)

    def loss(self, batch: Batch) -> Tensor:
        terms = self.model.network.loss(self.model(batch.points, batch.batch), batch.labels)
        return torch.stack(list(terms.values())).sum()


class DetectionBatches(Batches):
    def __init__(self, *arguments: Any, gt_sampler: GTSampler | None = None, gt_sampling_draws: int = 0) -> None:
        super().__init__(*arguments)
        self.gt_sampler, self.gt_sampling_draws = gt_sampler, gt_sampling_draws

    def samples(self, draws: Sequence[int]) -> tuple[list[Tensor], BoxBatch]:
        """A cloud with no points is left out, and its boxes with it."""
        scenes = [scene for scene in map(self._sample, draws) if len(scene[0])]
        objects = Boxes.concatenate([objects for _, objects in scenes])
        batch = np.repeat(np.arange(len(scenes)), [len(objects) for _, objects in scenes])
        return [points for points, _ in scenes], BoxBatch(
            torch.tensor(objects.boxes, dtype=torch.float32),
            torch.tensor(objects.box_labels, dtype=torch.int64),
            torch.from_numpy(batch),
            velocities=None if objects.velocities is None else torch.tensor(objects.velocities, dtype=torch.float32),
        )

    def _sample(self, draw: int) -> tuple[Tensor, Boxes]:
        (cloud, past, objects), random = self.draw(draw)
        points = self.config.network_input(cloud, past)[0]
        if self.gt_sampler is not None and draw < self.gt_sampling_draws:
            points, objects = self.gt_sampler(points, objects, random)
        if self.recipe.cuboid_crop is not None:
            points, objects = cuboid_crop(points, objects, self.recipe.cuboid_crop, random)
        return self.recipe.augmentation.with_boxes(points, objects, random, self.config.channels, self.config.clip)


def balanced(labels: Sequence[Boxes], classes: int, seed: int) -> list[int]:
    """Class-balanced sampling (CBGS; Zhu et al., 2019): as many frames for each class, drawn with replacement."""
    holds = np.array([np.isin(np.arange(classes), objects.box_labels) for objects in labels])
    pools, random = [np.flatnonzero(frames) for frames in holds.T if frames.any()], np.random.default_rng([seed, 4])
    draws = [frame for pool in pools for frame in random.choice(pool, round(holds.sum() / len(pools))).tolist()]
    return draws or list(range(len(labels)))


class _Relabelled:
    """From the data set's classes to the model's."""

    def __init__(self, *classes: Sequence[str]) -> None:
        self.classes = classes

    def __call__(self, clip: Clip) -> Clip:
        return clip._replace(labels=clip.labels.relabelled(*self.classes))
