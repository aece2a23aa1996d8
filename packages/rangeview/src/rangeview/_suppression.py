"""The rules of NMS, for every back end. A box scores weight / (2σ), and an infinite σ marks a dropped one."""

from typing import Any

import numpy as np

from rangeview._scalars import formula, select

FIXED, DECAY, HARD, SOFT = range(4)


@formula
def sigma_beside(iou: Any, sigma: Any, kept_sigma: Any, limit: Any, rule: int) -> Any:
    """What a box's σ becomes once a better box is kept. `limit` is an IoU, or the adaptive rules' typical width."""
    if rule == FIXED:
        return select(iou > limit, np.inf, sigma)
    if rule == DECAY:
        return select(iou > limit, sigma / (abs(1 - iou) + 1e-12), sigma)
    needed = 2 * limit * iou / (1 + iou) - kept_sigma  # the σ at which the adaptive threshold equals the IoU
    if rule == HARD:
        return select(needed > sigma, np.inf, sigma)
    return select(needed > sigma, needed, sigma)


@formula
def outranks(score: Any, row: Any, other_score: Any, other_row: Any) -> Any:
    return (score > other_score) | ((score == other_score) & (row < other_row))
