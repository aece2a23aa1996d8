"""Optimisers and their schedules."""

import math
from typing import Literal

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, PrivateAttr
from torch import nn

from lidar_models.core.muon import Muon
from lidar_models.support.settings import Settings
from lidar_models.support.typed_names import TypedNames

START_FACTOR = 0.1  # of the peak rate, where one cycle begins
MOMENTUM_DIP = 0.1  # at the peak of one cycle


class Optimizer(Settings):
    """SGD with Nesterov momentum, AdamW or Muon.

    The "cosine" schedule rises linearly for `warmup_steps`, and then decays. "one-cycle" rises for `warmup_share` of
    the run and falls to `final_factor`, both along cosines, while the momentum does the opposite.
    "exponential" falls to `final_factor` after the linear warm-up, and "drops" to a tenth at each of its `drops`.

    With a `warmup_limit` the schedule fits a run of any length. Without, it is the authors' of LinK: the warm-up may
    outlast a short run, and delays the cosine, which the end of the run then cuts off.
    """

    name: Literal["sgd", "adamw", "muon"] = "sgd"
    learning_rate: PositiveFloat = 0.24
    block_factor: PositiveFloat = 1.0  # on the rate of parameters with "block" in their name
    factors: dict[str, PositiveFloat] = Field(default_factory=dict)  # the same for other words
    momentum: float = Field(default=0.9, gt=0, lt=1)  # AdamW's β1
    second_momentum: float = Field(default=0.999, gt=0, lt=1)  # AdamW's β2
    max_gradient_norm: PositiveFloat | None = None
    weight_decay: NonNegativeFloat = 1e-4
    decay_vectors: bool = True  # whether biases, norms and tokens decay too
    schedule: Literal["cosine", "one-cycle", "exponential", "drops"] = "cosine"
    drops: tuple[PositiveFloat, ...] = ()  # as shares of the run
    warmup_steps: NonNegativeInt = 250
    warmup_epochs: PositiveInt | None = None  # if given, it takes the place of `warmup_steps`
    warmup_limit: float | None = Field(default=None, gt=0, lt=1)  # the largest share of the run that it may take
    warmup_share: float = Field(default=0.04, gt=0, lt=1)
    final_factor: float = Field(default=1e-3, ge=0, le=1)
    _typed: TypedNames = PrivateAttr(TypedNames())

    def build(self, model: nn.Module) -> torch.optim.Optimizer:
        self._typed.check_parameters(name for name, _ in model.named_parameters())
        kinds: dict[tuple[float, float], list[nn.Parameter]] = {(1.0, self.weight_decay): []}
        for name, parameter in model.named_parameters():
            decay = self.weight_decay * (self.decay_vectors or parameter.ndim > 1)
            factors = (factor for word, factor in ({"block": self.block_factor} | self.factors).items() if word in name)
            kinds.setdefault((math.prod(factors, start=1.0), decay), []).append(parameter)
        groups = [
            {"params": group, "lr": self.learning_rate * factor, "weight_decay": decay}
            for (factor, decay), group in kinds.items()
        ]
        if self.name == "sgd":
            return torch.optim.SGD(groups, momentum=self.momentum, nesterov=True)
        if self.name == "muon":
            return Muon(groups, betas=(self.momentum, self.second_momentum), foreach=True)
        fused = self.max_gradient_norm is None  # Lightning cannot clip for a fused optimiser under autocast
        return torch.optim.AdamW(groups, betas=(self.momentum, self.second_momentum), fused=fused)

    def rate_factor(self, step: int, steps: int) -> float:
        if self.schedule == "one-cycle":
            return self._cycle(step, steps, START_FACTOR, 1, self.final_factor)
        warmup = self.warmup_steps
        if self.warmup_limit is not None:
            warmup = min(warmup, int(self.warmup_limit * steps))
        if step < warmup:
            return (step + 1) / warmup
        if self.schedule == "drops":
            return 0.1 ** sum(step >= round(share * steps) for share in self.drops)
        if self.schedule == "exponential":
            return self.final_factor ** (step / steps)
        if self.warmup_limit is None:
            return (1 + math.cos(math.pi * (step - warmup) / steps)) / 2
        progress = min((step - warmup) / max(steps - 1 - warmup, 1), 1)
        return self.final_factor + (1 - self.final_factor) * (1 + math.cos(math.pi * progress)) / 2

    def set_momentum(self, optimizer: torch.optim.Optimizer, step: int, steps: int) -> None:
        if self.schedule == "one-cycle":
            value = self._cycle(step, steps, self.momentum, max(self.momentum - MOMENTUM_DIP, 0), self.momentum)
            for group in optimizer.param_groups:
                group.update({"betas": (value, group["betas"][1])} if "betas" in group else {"momentum": value})

    def _cycle(self, step: int, steps: int, start: float, peak: float, end: float) -> float:
        turn = max(self.warmup_share * steps - 1, 0)
        foot, distance = (start, 1 - step / turn) if step < turn else (end, (step - turn) / max(steps - 1 - turn, 1))
        return foot + (peak - foot) * (1 + math.cos(math.pi * distance)) / 2


# For a few thousand steps of one scan each.
SHORT_RUN = Optimizer(
    name="muon", schedule="one-cycle", learning_rate=0.008, momentum=0.95, second_momentum=0.99, weight_decay=0.05,
    warmup_share=0.1, warmup_limit=0.1, max_gradient_norm=1,
)  # fmt: skip
