"""The baselines that train on another network's pseudo-labels."""

import copy
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from lasermix.training.base import Loss, Method, Scans, cross_entropy, frozen_copy, joined

# Confidences crowd towards 1, so they are counted in bins of -log(1 - confidence).
BINS, BINS_PER_NAT = 2048, 128


class CPS(Method):
    """Cross pseudo supervision (Chen et al., 2021): two networks, each trained on the other's pseudo-labels.

    Give the optimiser `method.parameters()`, so that it trains both.

    Args:
        student: a segmenter whose `forward(points, batch)` gives logits (N, classes).
        partner: the second network. By default it is the student with the elements of each weight shuffled, which
            for a fresh network is another draw of its initialisation.
        loss: the supervised loss, from logits (N, classes) and labels (N,) to a scalar.
        weight: the weight of the loss on pseudo-labels.

    Example:
        >>> class Segmenter(nn.Linear):
        ...     def forward(self, points, batch):
        ...         return super().forward(points)
        >>> scans = Scans.of([torch.randn(9, 4)], [torch.zeros(9).long()])
        >>> list(CPS(Segmenter(4, 3))(scans, scans))
        ['supervised', 'cross']
    """

    def __init__(
        self, student: nn.Module, *, partner: nn.Module | None = None, loss: Loss = cross_entropy, weight: float = 1.5
    ) -> None:
        super().__init__(student, loss=loss)
        self.partner, self.weight = _reshuffled(student) if partner is None else partner, weight

    def losses(
        self, labelled: Scans, labels: Tensor, unlabelled: Scans, random: np.random.Generator
    ) -> dict[str, Tensor]:
        both = joined(labelled, unlabelled)
        ours, theirs = self.student(*both), self.partner(*both)
        return {
            "supervised": self.loss(ours[: len(labels)], labels) + self.loss(theirs[: len(labels)], labels),
            "cross": self.weight * (cross_entropy(ours, theirs.argmax(1)) + cross_entropy(theirs, ours.argmax(1))),
        }


class CBST(Method):
    """Class-balanced self-training (Zou et al., 2018). It is supervised until the first `start_round`.

    A round's frozen copy of the student labels each batch as it comes, so no pseudo-labels are stored.

    Args:
        student: a segmenter whose `forward(points, batch)` gives logits (N, classes).
        classes: the number of classes.
        loss: the loss on labels and on pseudo-labels, from logits (N, classes) and labels (N,) to a scalar.

    Example:
        >>> class Segmenter(nn.Linear):
        ...     def forward(self, points, batch):
        ...         return super().forward(points)
        >>> scans = Scans.of([torch.randn(9, 4)], [torch.zeros(9).long()])
        >>> list(CBST(Segmenter(4, 3), classes=3)(scans, scans))
        ['supervised']
    """

    thresholds: Tensor

    def __init__(self, student: nn.Module, *, classes: int, loss: Loss = cross_entropy) -> None:
        super().__init__(student, loss=loss)
        self.teacher = frozen_copy(student)
        self.register_buffer("thresholds", torch.full((classes,), torch.inf, device=next(student.parameters()).device))

    @torch.no_grad()
    def start_round(self, unlabelled: Iterable[Sequence[Tensor]], share: float) -> None:
        """Start a round of self-training: freeze a copy of the student, and set each class's confidence threshold.

        Args:
            unlabelled: batches of points (N, 3 + F) and batch (N,).
            share: the part of each class's predictions in these batches that pass, above 0 and at most 1.

        Example:
            >>> class Segmenter(nn.Linear):
            ...     def forward(self, points, batch):
            ...         return super().forward(points)
            >>> scans = Scans.of([torch.randn(9, 4)], [torch.zeros(9).long()])
            >>> method = CBST(Segmenter(4, 3), classes=3)
            >>> method.start_round([scans], share=0.5)
            >>> list(method(scans, scans))
            ['supervised', 'self']
        """
        if not 0 < share <= 1:
            raise ValueError(f"share must be above 0 and at most 1, but is {share}")
        self.teacher.load_state_dict(self.student.state_dict())
        counts = self.thresholds.new_zeros(len(self.thresholds), BINS, dtype=torch.int64)
        for points, batch, *_ in unlabelled:
            confidence, guesses = self._probabilities(points, batch).max(1)
            bins = (-BINS_PER_NAT * (-confidence).log1p()).clamp(max=BINS - 1).long()
            counts += (guesses * BINS + bins).bincount(minlength=counts.numel()).view_as(counts)
        totals = counts.sum(1, keepdim=True)
        lowest = (counts.cumsum(1) <= (1 - share) * totals).sum(1)
        thresholds = (-(-lowest / BINS_PER_NAT).expm1()).where(totals[:, 0] > 0, torch.inf)
        self.thresholds.copy_(thresholds)

    @torch.no_grad()
    def pseudo_labels(self, points: Tensor, batch: Tensor) -> Tensor:
        """Label points with the round's frozen network.

        Args:
            points: (N, 3 + F) in metres.
            batch: (N,) each point's scan.

        Returns:
            (N,) int64: the class whose probability most exceeds its threshold, or −1 if none does.

        Example:
            >>> class Segmenter(nn.Linear):
            ...     def forward(self, points, batch):
            ...         return super().forward(points)
            >>> scans = Scans.of([torch.randn(9, 4)], [torch.zeros(9).long()])
            >>> CBST(Segmenter(4, 3), classes=3).pseudo_labels(scans.points, scans.batch).unique()  # no round yet
            tensor([-1])
        """
        ratios, guesses = (self._probabilities(points, batch) / self.thresholds).max(1)
        return guesses.where(ratios >= 1, -1)

    def losses(
        self, labelled: Scans, labels: Tensor, unlabelled: Scans, random: np.random.Generator
    ) -> dict[str, Tensor]:
        if not self.thresholds.isfinite().any():
            return {"supervised": self.loss(self.student(*labelled[:2]), labels)}
        guesses, logits = self.pseudo_labels(*unlabelled[:2]), self.student(*joined(labelled, unlabelled))
        return {
            "supervised": self.loss(logits[: len(labels)], labels),
            "self": self.loss(logits[len(labels) :], guesses),
        }

    def _probabilities(self, points: Tensor, batch: Tensor) -> Tensor:
        return self.teacher.eval()(points, batch).float().softmax(1)


@torch.no_grad()
def _reshuffled(model: nn.Module) -> nn.Module:
    other = copy.deepcopy(model)
    for weight in other.parameters():
        weight.copy_(weight.flatten()[torch.randperm(weight.numel(), device=weight.device)].view_as(weight))
    return other
