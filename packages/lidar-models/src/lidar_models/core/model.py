"""`Model`: a network with its config. Each task's predictor is a subclass."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lidar_models.core.config import ModelConfig
from lidar_models.datasets.own.record import SplitRecord
from lidar_models.files.clouds.columns import array_cloud
from lidar_models.models.modes import evaluating
from lidar_models.structures.cloud import Cloud
from lidar_models.structures.tiles import Tile
from lidar_models.support.progress import track
from lidar_models.transforms.channels import COLORS, columns


class Model(nn.Module):
    """A network with all that it takes to run it on a cloud. `create_model`, `load_model` and `train` give one.

    Attributes:
        config: what `config.json` holds.
        network: the module with the weights. By default it is built from the config.
    """

    def __init__(self, config: ModelConfig, network: nn.Module | None = None) -> None:
        super().__init__()
        self.config = config
        self.splits: list[SplitRecord] = []  # of the user's files that it was trained on; one for each run
        self.network: Any = config.model.network(config.channels, config.classes) if network is None else network

    @property
    def classes(self) -> tuple[str, ...]:
        return self.config.classes

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def forward(self, points: Tensor, batch: Tensor | None = None) -> Any:
        """Run the network on `points` (N, channels), with colours from 0 to 1, and each row's cloud in `batch` (N,)."""
        return self.network(*self.network_arguments(points, batch))

    def network_arguments(self, points: Tensor, batch: Tensor | None) -> tuple[Tensor, Tensor]:
        if self.config.signed_colors:
            points, colors = points.clone(), columns(self.config.channels, COLORS)
            points[:, colors] = 2 * points[:, colors] - 1
        return points, points.new_zeros(len(points), dtype=torch.int64) if batch is None else batch

    @torch.no_grad()
    def predict(
        self, cloud: Cloud | Any, *, tta: bool = False, intensity_scale: float | None = None,
        past: Sequence[Cloud] | None = None,
    ) -> Any:  # fmt: skip
        """Label the points of a cloud, or detect its objects.

        A survey is seen in tiles. It runs in evaluation mode, and leaves the model's mode as it was.

        Args:
            cloud: a `Cloud`, or an array (N, 3 + F) of x, y, z in metres and then intensity or colours. The array may
                also be structured, or organised as (H, W, 3 + F).
            tta: whether to use test-time augmentation.
            intensity_scale: the intensity of this cloud's strongest return, if that is not the model's.
            past: for a model with `past_frames`, the frames before this one, the latest first. All need a `pose`.

        Returns:
            From a segmenter, a `Segmentation` with `labels` (N,) and `scores` (N,). From a detector, `Boxes`.

        Example:
            >>> from lidar_models import create_model
            >>> create_model("minkunet-semantickitti-small").predict(np.random.rand(100, 4)).labels.shape
            (100,)
        """
        if past is None and self.config.past_frames:
            raise ValueError(
                f"the model takes {self.config.past_frames} past frames; give them as `past`, with poses, "
                "or past=[] if there are none"
            )
        present, *earlier = (as_cloud(frame, intensity_scale) for frame in (cloud, *(past or ())))
        earlier = earlier[: self.config.past_frames]
        present = self.inputs_of(present)
        with evaluating(self):
            if earlier or (tiles := self.config.tiles(present)) is None:
                return self.result(present, earlier, tta)
            results = ((tile, self.result(tile.cloud, (), tta)) for tile in track(tiles, "Tiles"))
            return self.joined(results, len(present))

    def inputs_of(self, cloud: Cloud) -> Cloud:
        """The cloud without the columns that the model ignores. Raises if it lacks one that the model needs."""
        return self.config.inputs_of(cloud)

    def result(self, cloud: Cloud, past: Sequence[Cloud], tta: bool) -> Any:
        """What `predict` returns, once it has checked its arguments."""
        raise NotImplementedError

    def joined(self, results: Iterable[tuple[Tile, Any]], points: int) -> Any:
        """A survey's result from those of its tiles."""
        raise NotImplementedError


def as_cloud(cloud: Cloud | Any, intensity_scale: float | None) -> Cloud:
    if not isinstance(cloud, Cloud):
        cloud = array_cloud(cloud.detach().cpu().double() if isinstance(cloud, Tensor) else cloud)
    if intensity_scale is not None and not 0 < intensity_scale < np.inf:
        raise ValueError(f"the intensity scale must be a positive number, but is {intensity_scale}")
    return cloud if intensity_scale is None else replace(cloud, intensity_scale=intensity_scale)
