"""A segmentation network with all that it takes to run it on a cloud, and an ensemble of several."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lidar_models.cloud import Cloud
from lidar_models.model_config import ModelConfig
from lidar_models.transforms.channels import COLORS, clipped, columns


@dataclass(frozen=True)
class Segmentation:
    """A result for every row of a cloud. Rows that are no real return have label -1 and score 0."""

    labels: np.ndarray  # (N,) indices into the model's classes
    scores: np.ndarray  # (N,) the probability of that label


class Segmenter(nn.Module):
    """Wraps any `network` whose `forward(points, batch)` gives logits (N, classes); by default the config's own."""

    def __init__(self, config: ModelConfig, network: nn.Module | None = None) -> None:
        super().__init__()
        self.config = config
        self.network = (
            config.model.build(len(config.input_channels), len(config.classes)) if network is None else network
        )

    @property
    def classes(self) -> tuple[str, ...]:
        return self.config.classes

    def forward(self, points: Tensor, batch: Tensor | None = None) -> Tensor:
        """`points` holds the config's input channels, with colours from 0 to 1."""
        batch = points.new_zeros(len(points), dtype=torch.int64) if batch is None else batch
        if self.config.signed_colors:
            points, colors = points.clone(), columns(self.config.input_channels, COLORS)
            points[:, colors] = 2 * points[:, colors] - 1
        logits = self.network(points, batch)
        if logits.shape != (len(points), len(self.classes)):
            expected = f"({len(points)} points, {len(self.classes)} classes)"
            raise ValueError(f"the network must return logits of shape {expected}, but gave {tuple(logits.shape)}")
        return logits

    @torch.no_grad()
    def predict(
        self, cloud: Cloud | Any, *, tta: bool = False, intensity_scale: float | None = None,
        past: Sequence[Cloud] | None = None,
    ) -> Segmentation:  # fmt: skip
        """Label a `Cloud`, or an array as `Cloud.from_rows` takes it, in evaluation mode.

        Args:
            intensity_scale: the intensity of this cloud's strongest return, if that is not the model's.
            past: for a model with `past_frames`, the frames before this one, the latest first. All need a `pose`.
        """
        if past is None and self.config.past_frames:
            raise ValueError(
                f"the model takes {self.config.past_frames} past frames; give them as `past`, with poses, "
                "or past=[] if there are none"
            )
        frames = [as_cloud(frame, intensity_scale) for frame in (cloud, *(past or ()))]
        with evaluating(self):
            logits, rows = self.cloud_logits(frames[0], frames[1:], tta)
        result = Segmentation(np.full(len(frames[0]), -1), np.zeros(len(frames[0]), np.float32))
        scores, labels = logits.softmax(1).max(1)
        result.labels[rows], result.scores[rows] = labels.cpu().numpy(), scores.cpu().numpy()
        return result

    def cloud_logits(self, cloud: Cloud, past: Sequence[Cloud], tta: bool) -> tuple[Tensor, np.ndarray]:
        """The logits of the cloud's real returns, and which of its rows those are."""
        config, device = self.config, next(self.parameters()).device
        points, rows = config.network_input(cloud, past[: config.past_frames])
        points, rows = clipped(points, config.clip), rows[rows < len(cloud)]
        if not len(rows):
            return torch.zeros(0, len(self.classes), device=device), rows

        def run(points: Tensor) -> Tensor:
            return self(points.to(device)).float()

        logits = config.tta.logits(run, points, config.input_channels, config.model) if tta else run(points)
        return logits[: len(rows)], rows


class Ensemble(Segmenter):
    """Averages the logits of segmenters with the same classes. In `predict`, each gets the input of its own config."""

    def __init__(self, members: Sequence[Segmenter]) -> None:
        if len({member.classes for member in members}) != 1:
            raise ValueError("an ensemble needs one or more models, all with the same classes")
        past_frames = max(member.config.past_frames for member in members)
        super().__init__(members[0].config.model_copy(update={"past_frames": past_frames}), nn.ModuleList(members))
        self.members = list(members)

    def forward(self, points: Tensor, batch: Tensor | None = None) -> Tensor:
        return torch.stack([member(points, batch) for member in self.members]).mean(0)

    def cloud_logits(self, cloud: Cloud, past: Sequence[Cloud], tta: bool) -> tuple[Tensor, np.ndarray]:
        total, votes = torch.zeros(len(cloud), len(self.classes)), torch.zeros(len(cloud), 1)
        for member in self.members:
            logits, rows = member.cloud_logits(cloud, past, tta)
            total[rows] += logits.cpu()
            votes[rows] += 1
        rows = np.flatnonzero(votes)
        return total[rows] / votes[rows], rows


def as_cloud(cloud: Cloud | Any, intensity_scale: float | None) -> Cloud:
    if not isinstance(cloud, Cloud):
        cloud = Cloud.from_rows(cloud.detach().cpu().double() if isinstance(cloud, Tensor) else cloud)
    if intensity_scale is not None and not 0 < intensity_scale < np.inf:
        raise ValueError(f"the intensity scale must be a positive number, but is {intensity_scale}")
    return cloud if intensity_scale is None else replace(cloud, intensity_scale=intensity_scale)


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    training = [module for module in model.modules() if module.training]
    model.eval()
    try:
        yield
    finally:
        for module in training:
            module.training = True
