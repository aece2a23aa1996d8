"""A segmentation network with all that it takes to run it on a cloud, and an ensemble of several."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lidar_models.core.model import Model
from lidar_models.structures.cloud import Cloud
from lidar_models.structures.tiles import Tile
from lidar_models.transforms.channels import clipped


@dataclass(frozen=True)
class Segmentation:
    """A result for every row of a cloud. Rows that are no real return have label -1 and score 0."""

    labels: np.ndarray  # (N,) indices into the model's classes
    scores: np.ndarray  # (N,) the probability of that label


class Segmenter(Model):
    """Wraps any network whose `forward(points, batch)` gives logits (N, classes)."""

    def forward(self, points: Tensor, batch: Tensor | None = None) -> Tensor:
        logits = super().forward(points, batch)
        if logits.shape != (len(points), len(self.classes)):
            expected = f"({len(points)} points, {len(self.classes)} classes)"
            raise ValueError(f"the network must return logits of shape {expected}, but gave {tuple(logits.shape)}")
        return logits

    def result(self, cloud: Cloud, past: Sequence[Cloud], tta: bool) -> Segmentation:
        logits, rows = self.cloud_logits(cloud, past, tta)
        result = Segmentation(np.full(len(cloud), -1), np.zeros(len(cloud), np.float32))
        scores, labels = logits.softmax(1).max(1)
        if scores.isnan().any():
            raise ValueError("the network gave NaN; its weights may be damaged, or its training may have diverged")
        result.labels[rows], result.scores[rows] = labels.cpu().numpy(), scores.cpu().numpy()
        return result

    def joined(self, results: Iterable[tuple[Tile, Segmentation]], points: int) -> Segmentation:
        whole = Segmentation(np.full(points, -1), np.zeros(points, np.float32))
        for tile, part in results:
            rows = tile.rows[tile.inner]
            whole.labels[rows], whole.scores[rows] = part.labels[tile.inner], part.scores[tile.inner]
        return whole

    def cloud_logits(self, cloud: Cloud, past: Sequence[Cloud], tta: bool) -> tuple[Tensor, np.ndarray]:
        """The logits of the cloud's real returns, and which of its rows those are."""
        config, device = self.config, self.device
        points, rows = config.network_input(cloud, past[: config.past_frames])
        points, rows = clipped(points, config.clip), rows[rows < len(cloud)]
        if not len(rows):
            return torch.zeros(0, len(self.classes), device=device), rows

        def run(points: Tensor) -> Tensor:
            return self(points.to(device)).float()

        logits = config.tta.logits(run, points, config.channels, config.model.voxelization) if tta else run(points)
        return logits[: len(rows)], rows


class Ensemble(Segmenter):
    """Averages the logits of segmenters with the same classes. In `predict`, each gets the input of its own config."""

    def __init__(self, members: Sequence[Any]) -> None:
        if not all(isinstance(member, Segmenter) for member in members):
            raise ValueError("only segmenters form an ensemble")
        if len({member.classes for member in members}) != 1:
            raise ValueError("an ensemble needs one or more models, all with the same classes")
        needs: dict[str, Any] = {"past_frames": max(member.config.past_frames for member in members)}
        needs["field_scales"] = {name: 1.0 for member in members for name in member.config.field_scales}
        super().__init__(members[0].config.model_copy(update=needs), nn.ModuleList(members))
        self.members, self.splits = list(members), [record for member in members for record in member.splits]

    def forward(self, points: Tensor, batch: Tensor | None = None) -> Tensor:
        return torch.stack([member(points, batch) for member in self.members]).mean(0)

    def inputs_of(self, cloud: Cloud) -> Cloud:
        """Every column stays, as members may take different ones."""
        for member in self.members:
            member.inputs_of(cloud)
        return cloud

    def cloud_logits(self, cloud: Cloud, past: Sequence[Cloud], tta: bool) -> tuple[Tensor, np.ndarray]:
        total, votes = torch.zeros(len(cloud), len(self.classes)), torch.zeros(len(cloud), 1)
        for member in self.members:
            logits, rows = member.cloud_logits(cloud, past, tta)
            total[rows] += logits.cpu()
            votes[rows] += 1
        rows = np.flatnonzero(votes)
        return total[rows] / votes[rows], rows
