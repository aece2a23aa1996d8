"""Muon (Jordan et al., 2024), which gets further than AdamW in a short run. torch's own takes no convolutions."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

NARROWEST = 16  # thinner matrices, as most input and output layers are, learn by AdamW
_QUINTIC, _ITERATIONS = (3.4445, -4.775, 2.0315), 5
_ADAM_STEP_SIZE = 0.2  # the usual root mean square of AdamW's steps, so that both share a learning rate


class Muon(torch.optim.AdamW):
    """Each weight matrix steps along its momentum with the singular values evened out. The rest is AdamW."""

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = None if closure is None else closure()
        for group in self.param_groups:
            rate, beta = group["lr"], group["betas"][0]
            for weight in group["params"]:
                if weight.grad is None or weight.ndim < 2 or min(_as_matrix(weight).shape) < NARROWEST:
                    continue
                if not self.state[weight]:  # AdamW loads only states that count their steps
                    self.state[weight].update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
                momentum = self.state[weight]["momentum"].lerp_(weight.grad, 1 - beta)
                direction = _orthogonalised(_as_matrix(weight.grad.lerp(momentum, beta)))
                size = rate * _ADAM_STEP_SIZE * max(direction.shape) ** 0.5
                weight.mul_(1 - rate * group["weight_decay"]).add_(direction.reshape(weight.shape), alpha=-size)
                weight.grad = None  # so that AdamW passes it by
        super().step()
        return loss


def _as_matrix(weight: Tensor) -> Tensor:
    """A sparse convolution's output channels come last, and every other layer's first."""
    return weight.flatten(0, 3) if weight.ndim == 5 else weight.flatten(1)


def _orthogonalised(matrix: Tensor) -> Tensor:
    """Newton–Schulz iterations, which bring the singular values near 1."""
    tall, (a, b, c) = len(matrix) > matrix.shape[1], _QUINTIC
    wide = (matrix.T if tall else matrix) / (matrix.norm() + 1e-12)
    for _ in range(_ITERATIONS):
        gram = wide @ wide.T
        wide = torch.addmm(wide, torch.addmm(gram, gram, gram, beta=b, alpha=c), wide, beta=a)
    return wide.T if tall else wide
