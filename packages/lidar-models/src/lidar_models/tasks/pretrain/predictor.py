"""A masked autoencoder with all that it takes to run it on an RGB-D frame."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lidar_models.core.model import Model
from lidar_models.models.modes import evaluating
from lidar_models.structures.cloud import Cloud
from lidar_models.structures.images import RGBD
from lidar_models.transforms.rgbd import Pair, fitted
from mmae3d import PiMAEOutput

NO_PREDICTIONS = "a pre-trained model gives no labels or boxes; train a detector from it with --init"


class Autoencoder(Model):
    """Wraps an `mmae3d.PiMAE`, which is its `network`."""

    def forward(self, points: Tensor, images: Tensor, projections: Tensor) -> PiMAEOutput:  # type: ignore[override]
        return self.network(points, images, projections)

    def inputs(self, frame: RGBD) -> Pair:
        """A batch of one, which is the same each time."""
        settings: Any = self.config.model
        pair = fitted(frame, settings.points, settings.image_size, np.random.default_rng(0))
        return Pair(*(part[None].to(self.device) for part in pair))

    @torch.no_grad()
    def reconstruct(self, frame: RGBD, *, seed: int = 0) -> PiMAEOutput:
        """Hide part of the frame, as `seed` decides, and predict it in evaluation mode."""
        with evaluating(self):
            return self.network(*self.inputs(frame), generator=torch.Generator().manual_seed(seed))

    def result(self, cloud: Cloud, past: Sequence[Cloud], tta: bool) -> Any:
        raise ValueError(NO_PREDICTIONS)
