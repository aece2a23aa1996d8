"""What the methods share."""

import copy
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

Loss = Callable[[Tensor, Tensor], Tensor]


class Scans(NamedTuple):
    """A batch, as flat rows in any order."""

    points: Tensor  # (N, 3 + F)
    batch: Tensor  # (N,) each row's scan
    labels: Tensor | None = None  # (N,) with -1 to ignore

    @staticmethod
    def of(clouds: Sequence[Tensor], labels: Sequence[Tensor] | None = None) -> "Scans":
        """From one or more separate scans."""
        batch = torch.cat([cloud.new_full((len(cloud),), i, dtype=torch.int64) for i, cloud in enumerate(clouds)])
        return Scans(torch.cat(list(clouds)), batch, None if labels is None else torch.cat(list(labels)))

    def rows(self) -> list[Tensor]:
        """Those of each scan that has any."""
        return [rows for rows in self.batch.argsort(stable=True).split(self.batch.bincount().tolist()) if len(rows)]


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """The mean over the points whose label is not -1, or 0 if there are none."""
    total = F.cross_entropy(logits.float(), labels, ignore_index=-1, reduction="sum")
    return total / (labels >= 0).sum().clamp(min=1)


class Method(nn.Module):
    """`method(labelled, unlabelled)` gives losses to sum. Call `update` after each step, and evaluate `model`."""

    def __init__(self, student: nn.Module, *, loss: Loss = cross_entropy) -> None:
        super().__init__()
        self.student, self.loss = student, loss

    @property
    def model(self) -> nn.Module:
        return self.student

    def forward(
        self, labelled: Sequence[Tensor | None], unlabelled: Sequence[Tensor | None], *,
        generator: np.random.Generator | None = None,
    ) -> dict[str, Tensor]:  # fmt: skip
        """`labelled` is points, batch and labels, and `unlabelled` points and batch: `Scans`, or plain tuples."""
        first, second = Scans(*labelled), Scans(*unlabelled[:2])  # type: ignore[arg-type]
        if first.labels is None or not len(first.points) == len(first.batch) == len(first.labels):
            raise ValueError("the labelled scans need a batch index and a label for each point")
        if len(second.points) != len(second.batch) or first.points.shape[1:] != second.points.shape[1:]:
            raise ValueError("the unlabelled scans need a batch index for each point, and the labelled ones' columns")
        return self.losses(first, first.labels.long(), second, np.random.default_rng(generator))

    def losses(
        self, labelled: Scans, labels: Tensor, unlabelled: Scans, random: np.random.Generator
    ) -> dict[str, Tensor]:
        raise NotImplementedError

    def update(self) -> None:
        """What follows an optimiser's step."""


class Supervised(Method):
    """The labelled scans alone."""

    def losses(
        self, labelled: Scans, labels: Tensor, unlabelled: Scans, random: np.random.Generator
    ) -> dict[str, Tensor]:
        return {"supervised": self.loss(self.student(*labelled[:2]), labels)}


def joined(first: Scans, second: Scans) -> tuple[Tensor, Tensor]:
    """The points and batch of both, as one batch."""
    offset = first.batch.max() + 1 if len(first.batch) else 0
    return torch.cat([first.points, second.points]), torch.cat([first.batch, second.batch + offset])


def frozen_copy(model: nn.Module) -> nn.Module:
    return copy.deepcopy(model).requires_grad_(False)
