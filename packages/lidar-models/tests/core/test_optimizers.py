"""The published schedule, and Muon."""

import copy
import math

import pytest
import torch

from lidar_models import load_recipe
from lidar_models.core.muon import Muon


def test_the_published_schedule():
    recipe, steps = load_recipe("link-semantickitti"), 25 * math.ceil(19132 / 8)
    assert recipe.epochs * math.ceil(19130 / recipe.batch_size) == steps
    factors = [recipe.optimizer.rate_factor(step, steps) for step in (0, 249, 250, 250 + steps // 2)]
    assert factors == pytest.approx([1 / 250, 1, 1, 0.5])
    group = recipe.optimizer.build(torch.nn.Linear(1, 1)).param_groups[0]
    assert [group[name] for name in ("lr", "momentum", "nesterov", "weight_decay")] == [0.24, 0.9, True, 1e-4]


def test_muon_equals_torchs_on_matrices_and_adamw_on_the_rest():
    ours = torch.nn.Sequential(torch.nn.Linear(24, 40), torch.nn.Linear(40, 3))
    theirs, start = copy.deepcopy(ours), ours[0].weight.detach().clone()
    matrix, *rest = theirs.parameters()
    options = {"lr": 0.01, "weight_decay": 0.1}
    optimizers = [
        Muon(ours.parameters(), **options),
        torch.optim.Muon([matrix], momentum=0.9, adjust_lr_fn="match_rms_adamw", **options),
        torch.optim.AdamW(rest, **options),
    ]
    for _ in range(3):
        for mine, other in zip(ours.parameters(), theirs.parameters(), strict=True):
            mine.grad = (grad := torch.randn_like(mine)).clone()
            other.grad = grad
        for optimizer in optimizers:
            optimizer.step()
    assert (ours[0].weight - matrix).norm() < 0.03 * (matrix - start).norm()  # torch's iterates in bfloat16
    torch.testing.assert_close(list(ours.parameters())[1:], rest)
