"""The methods whose teacher is an exponential moving average (EMA) of the student."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lasermix.mixing import Mix, cut_mix, laser_mix
from lasermix.training.base import Loss, Method, Scans, cross_entropy, frozen_copy, joined

Mixer = Callable[..., Mix]  # called as mix(points_a, points_b, generator=...)


class MeanTeacher(Method):
    """Mean Teacher (Tarvainen and Valpola, 2017): a consistency loss between a student and its EMA teacher.

    The teacher is the model to evaluate. It follows `train()` and `eval()`, so its norms keep their own statistics.

    Args:
        student: a segmenter whose `forward(points, batch)` gives logits (N, classes).
        loss: the supervised loss, from logits (N, classes) and labels (N,) to a scalar.
        decay: the EMA decay of the teacher's weights at each `update`, at least 0 and below 1.
        consistency_weight: the weight of the mean squared difference between the two networks' probabilities, on
            all scans.

    Example:
        >>> class Segmenter(nn.Linear):
        ...     def forward(self, points, batch):
        ...         return super().forward(points)
        >>> scans = Scans.of([torch.randn(9, 4)], [torch.zeros(9).long()])
        >>> list(MeanTeacher(Segmenter(4, 3))(scans, scans))
        ['supervised', 'consistency']
    """

    def __init__(
        self, student: nn.Module, *, loss: Loss = cross_entropy, decay: float = 0.99, consistency_weight: float = 250.0
    ) -> None:
        super().__init__(student, loss=loss)
        if not 0 <= decay < 1:
            raise ValueError(f"decay must be at least 0 and below 1, but is {decay}")
        self.teacher, self.decay, self.consistency_weight = frozen_copy(student), decay, consistency_weight

    @property
    def model(self) -> nn.Module:
        return self.teacher

    def losses(
        self, labelled: Scans, labels: Tensor, unlabelled: Scans, random: np.random.Generator
    ) -> dict[str, Tensor]:
        return self._unmixed(labelled, labels, unlabelled)[0]

    @torch.no_grad()
    def update(self) -> None:
        torch._foreach_lerp_([*self.teacher.parameters()], [*self.student.parameters()], 1 - self.decay)

    def _unmixed(self, labelled: Scans, labels: Tensor, unlabelled: Scans) -> tuple[dict[str, Tensor], Tensor]:
        """The losses, and the teacher's probabilities for the unlabelled points."""
        both = joined(labelled, unlabelled)
        taught, logits = self._taught(*both), self.student(*both)
        losses = {"supervised": self.loss(logits[: len(labels)], labels), "consistency": self._distance(logits, taught)}
        return losses, taught[len(labels) :]

    @torch.no_grad()
    def _taught(self, points: Tensor, batch: Tensor) -> Tensor:
        return _probabilities(self.teacher(points, batch).detach())  # `no_grad` does not stop forward mode

    def _distance(self, logits: Tensor, taught: Tensor) -> Tensor:
        """The consistency loss. It is a mean over points and classes, hence the large weight."""
        return (_probabilities(logits) - taught).square().sum() * (self.consistency_weight / max(taught.numel(), 1))


class LaserMix(MeanTeacher):
    """LaserMix training (Kong et al., 2023): Mean Teacher, plus a loss on mixes of labelled and unlabelled scans.

    Args:
        student: a segmenter whose `forward(points, batch)` gives logits (N, classes).
        mix: any of this package's mixes, with its options bound. By default `laser_mix` with 3 to 6 areas.
        threshold: the teacher's probability from which its class becomes a pseudo-label. Other unlabelled points
            stay in the input, but have no loss.
        mix_weight: the weight of the loss on the mixed scans.
        **options: those of `MeanTeacher`.

    Example:
        >>> class Segmenter(nn.Linear):
        ...     def forward(self, points, batch):
        ...         return super().forward(points)
        >>> scans = Scans.of([torch.randn(9, 4)], [torch.zeros(9).long()])
        >>> list(LaserMix(Segmenter(4, 3))(scans, scans))
        ['supervised', 'consistency', 'mix']
    """

    def __init__(
        self, student: nn.Module, *, mix: Mixer | None = None, threshold: float = 0.9, mix_weight: float = 1.0,
        **options: Any,
    ) -> None:  # fmt: skip
        super().__init__(student, **options)
        if not 0 <= threshold <= 1:
            raise ValueError(f"threshold must be from 0 to 1, but is {threshold}")
        self.mix = mix or functools.partial(laser_mix, areas=(3, 4, 5, 6))
        self.threshold, self.mix_weight = threshold, mix_weight

    def losses(
        self, labelled: Scans, labels: Tensor, unlabelled: Scans, random: np.random.Generator
    ) -> dict[str, Tensor]:
        losses, taught = self._unmixed(labelled, labels, unlabelled)
        confidence, guesses = taught.max(1)
        points, targets = (
            joined(labelled, unlabelled)[0],
            torch.cat([labels, guesses.where(confidence >= self.threshold, -1)]),
        )
        pairs = _in_turn(labelled.rows(), [rows + len(labels) for rows in unlabelled.rows()])
        mixes = [rows for a, b in pairs for rows in _mixed_rows(self.mix, points, a, b, random)]
        logits, rows = _run(self.student, points, mixes)
        return losses | {"mix": self.mix_weight * self.loss(logits, targets[rows])}


class CutMixSeg(MeanTeacher):
    """CutMix-Seg (French et al., 2020) on points: consistency with an EMA teacher under CutMix.

    The student sees unlabelled scans with a rectangle pasted in, and must match the teacher's outputs pasted alike.
    Each scan takes its rectangle from the next, and a lone one from a labelled scan.

    Args:
        student: a segmenter whose `forward(points, batch)` gives logits (N, classes).
        mix: any of this package's mixes, with its options bound.
        **options: those of `MeanTeacher`.

    Example:
        >>> class Segmenter(nn.Linear):
        ...     def forward(self, points, batch):
        ...         return super().forward(points)
        >>> scans = Scans.of([torch.randn(9, 4)], [torch.zeros(9).long()])
        >>> list(CutMixSeg(Segmenter(4, 3))(scans, scans))
        ['supervised', 'consistency']
    """

    def __init__(self, student: nn.Module, *, mix: Mixer = cut_mix, **options: Any) -> None:
        super().__init__(student, **options)
        self.mix = mix

    def losses(
        self, labelled: Scans, labels: Tensor, unlabelled: Scans, random: np.random.Generator
    ) -> dict[str, Tensor]:
        points, batch = joined(labelled, unlabelled)
        taught, scans = self._taught(points, batch), [rows + len(labels) for rows in unlabelled.rows()]
        donors = scans[1:] + scans[:1] if len(scans) > 1 else labelled.rows()[:1]
        mixes = [_mixed_rows(self.mix, points, a, b, random)[0] for a, b in _in_turn(scans, donors)]
        logits, rows = _run(self.student, points, mixes)
        supervised = self.loss(self.student(*labelled[:2]), labels)
        return {"supervised": supervised, "consistency": self._distance(logits, taught[rows])}


def _probabilities(logits: Tensor) -> Tensor:
    return logits.float().T.softmax(0).T  # on a CPU, several times as fast as along the short last axis


def _in_turn(first: Sequence[Tensor], second: Sequence[Tensor]) -> Iterator[tuple[Tensor, Tensor]]:
    """Pairs by position. The shorter list starts again, so that every scan has a partner."""
    count = max(len(first), len(second)) if first and second else 0
    return ((first[index % len(first)], second[index % len(second)]) for index in range(count))


def _mixed_rows(mix: Mixer, points: Tensor, a: Tensor, b: Tensor, random: np.random.Generator) -> tuple[Tensor, Tensor]:
    return mix(points.index_select(0, a), points.index_select(0, b), generator=random)(a, b)


def _run(model: nn.Module, points: Tensor, scans: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """The logits of the scans that these rows of `points` make up, and the rows."""
    rows, batch, _ = Scans.of(scans or [points.new_zeros(0, dtype=torch.int64)])
    return model(points.index_select(0, rows), batch), rows
