"""The three rules of NMS, for every back end. A box scores weight / (2σ), and an infinite σ marks a dropped one."""

from typing import Any

import numpy as np

from rangeview._launch import helper
from rangeview._scalars import select

FIXED, HARD, SOFT = range(3)


@helper
def sigma_beside(iou: Any, sigma: Any, kept_sigma: Any, limit: Any, rule: int) -> Any:
    """What a box's σ becomes once a better box is kept. `limit` is the fixed rule's IoU, or else the typical width."""
    if rule == FIXED:
        return select(iou > limit, np.inf, sigma)
    needed = 2 * limit * iou / (1 + iou) - kept_sigma  # the σ at which the adaptive threshold equals the IoU
    if rule == HARD:
        return select(needed > sigma, np.inf, sigma)
    return select(needed > sigma, needed, sigma)


@helper
def outranks(score: Any, row: Any, other_score: Any, other_row: Any) -> Any:
    return (score > other_score) | ((score == other_score) & (row < other_row))
