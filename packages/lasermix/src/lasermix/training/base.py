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
    """A batch of LiDAR scans, as concatenated points in any order.

    Args:
        points: (N, 3 + F) in metres.
        batch: (N,) each point's scan, from 0.
        labels: (N,) class indices, with −1 to ignore; None for unlabelled scans.

    Example:
        >>> Scans(torch.zeros(3, 4), torch.tensor([0, 0, 1])).labels is None
        True
    """

    points: Tensor
    batch: Tensor
    labels: Tensor | None = None

    @staticmethod
    def of(clouds: Sequence[Tensor], labels: Sequence[Tensor] | None = None) -> "Scans":
        """Collate separate scans into a batch.

        Args:
            clouds: one or more tensors (Nᵢ, 3 + F).
            labels: their labels (Nᵢ,), if they have any.

        Returns:
            The batch.

        Example:
            >>> Scans.of([torch.zeros(2, 4), torch.zeros(1, 4)]).batch
            tensor([0, 0, 1])
        """
        batch = torch.cat([cloud.new_full((len(cloud),), i, dtype=torch.int64) for i, cloud in enumerate(clouds)])
        return Scans(torch.cat(list(clouds)), batch, None if labels is None else torch.cat(list(labels)))

    def rows(self) -> list[Tensor]:
        """Find the points of each scan.

        Returns:
            The rising point indices (Nᵢ,) of each scan that has any points.

        Example:
            >>> Scans(torch.zeros(3, 4), torch.tensor([5, 0, 5])).rows()
            [tensor([1]), tensor([0, 2])]
        """
        ordered, order = self.batch.sort(stable=True)
        return list(order.split(ordered.unique_consecutive(return_counts=True)[1].tolist()))


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy loss that ignores the label −1.

    Args:
        logits: (N, classes).
        labels: (N,) int64 class indices, or −1.

    Returns:
        The mean over the labelled points in nats, or 0 if there are none.

    Example:
        >>> cross_entropy(torch.zeros(2, 2), torch.tensor([1, -1]))
        tensor(0.6931)
    """
    total = F.cross_entropy(logits.float(), labels, ignore_index=-1, reduction="sum")
    return total / (labels >= 0).sum().clamp(min=1)


class Method(nn.Module):
    """The base class of the semi-supervised training methods. A subclass defines `losses`.

    `method(labelled, unlabelled)` gives losses to sum. Call `update` after each optimiser step, and evaluate `model`.

    Args:
        student: a segmenter whose `forward(points, batch)` gives logits (N, classes).
        loss: the supervised loss, from logits (N, classes) and labels (N,) to a scalar.

    Example:
        >>> class WeightDecay(Method):
        ...     def losses(self, labelled, labels, unlabelled, random):
        ...         return {"decay": self.student.weight.square().sum()}
        >>> scans = Scans.of([torch.randn(9, 4)], [torch.zeros(9).long()])
        >>> list(WeightDecay(nn.Linear(4, 3))(scans, scans))
        ['decay']
    """

    def __init__(self, student: nn.Module, *, loss: Loss = cross_entropy) -> None:
        super().__init__()
        self.student, self.loss = student, loss

    @property
    def model(self) -> nn.Module:
        """The network to evaluate: the EMA teacher if there is one, and otherwise the student."""
        return self.student

    def forward(
        self, labelled: Sequence[Tensor | None], unlabelled: Sequence[Tensor | None], *,
        generator: np.random.Generator | None = None,
    ) -> dict[str, Tensor]:  # fmt: skip
        """Compute the losses of one training step.

        Args:
            labelled: points (N, 3 + F), batch (N,) and labels (N,), as `Scans` or a plain tuple.
            unlabelled: points (M, 3 + F) and batch (M,), likewise.
            generator: draws the mixes.

        Returns:
            Weighted scalars to sum, by name.

        Example:
            >>> class Segmenter(nn.Linear):
            ...     def forward(self, points, batch):
            ...         return super().forward(points)
            >>> scans = Scans.of([torch.randn(9, 4)], [torch.zeros(9).long()])
            >>> sum(Supervised(Segmenter(4, 3))(scans, scans).values()).backward()
        """
        first, second = Scans(*labelled), Scans(*unlabelled[:2])  # type: ignore[arg-type]
        if first.labels is None or not len(first.points) == len(first.batch) == len(first.labels):
            raise ValueError("the labelled scans need a batch index and a label for each point")
        if len(second.points) != len(second.batch) or first.points.shape[1:] != second.points.shape[1:]:
            raise ValueError("the unlabelled scans need a batch index for each point, and the labelled ones' columns")
        return self.losses(first, first.labels.long(), second, np.random.default_rng(generator))

    def losses(
        self, labelled: Scans, labels: Tensor, unlabelled: Scans, random: np.random.Generator
    ) -> dict[str, Tensor]:
        """The part of `forward` that each method defines, on checked inputs.

        Args:
            labelled: the labelled scans.
            labels: (N,) their labels as int64.
            unlabelled: the unlabelled scans.
            random: draws the mixes.

        Returns:
            Weighted scalars to sum, by name.

        Example:
            >>> class Segmenter(nn.Linear):
            ...     def forward(self, points, batch):
            ...         return super().forward(points)
            >>> scans = Scans.of([torch.randn(9, 4)], [torch.zeros(9).long()])
            >>> list(Supervised(Segmenter(4, 3)).losses(scans, scans.labels, scans, np.random.default_rng()))
            ['supervised']
        """
        raise NotImplementedError

    def update(self) -> None:
        """Update the EMA teacher, if the method has one. Call it after each optimiser step.

        Example:
            >>> Supervised(nn.Linear(4, 3)).update()
        """


class Supervised(Method):
    """The supervised baseline, which trains on the labelled scans alone.

    Args:
        student: a segmenter whose `forward(points, batch)` gives logits (N, classes).
        loss: the supervised loss, from logits (N, classes) and labels (N,) to a scalar.

    Example:
        >>> class Segmenter(nn.Linear):
        ...     def forward(self, points, batch):
        ...         return super().forward(points)
        >>> scans = Scans.of([torch.randn(9, 4)], [torch.zeros(9).long()])
        >>> list(Supervised(Segmenter(4, 3))(scans, scans))
        ['supervised']
    """

    def losses(
        self, labelled: Scans, labels: Tensor, unlabelled: Scans, random: np.random.Generator
    ) -> dict[str, Tensor]:
        return {"supervised": self.loss(self.student(*labelled[:2]), labels)}


def joined(first: Scans, second: Scans) -> tuple[Tensor, Tensor]:
    """The points and batch of both, as one batch."""
    first_batch, second_batch = first.batch.long(), second.batch.long()
    offset = first_batch.max() + 1 if len(first_batch) else 0
    return torch.cat([first.points, second.points]), torch.cat([first_batch, second_batch + offset])


def frozen_copy(model: nn.Module) -> nn.Module:
    return copy.deepcopy(model).requires_grad_(False)
