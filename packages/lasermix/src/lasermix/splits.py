"""Which scans keep their labels."""

import math
import random
from typing import Literal

import numpy as np


def split_labelled(
    scans: int, share: float, *, kind: Literal["uniform", "sequential"] = "uniform", seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Split a data set into labelled and unlabelled scans, for semi-supervised learning.

    Args:
        scans: the number of scans.
        share: the part that keeps its labels, above 0 and at most 1.
        kind: "uniform" is a random sample; with one seed, a smaller share lies within a larger. "sequential" is one
            unbroken run, at a random place.
        seed: gives the same split in every process.

    Returns:
        The rising indices of `floor(share * scans)` labelled scans, and those of the rest, as NumPy arrays.

    Example:
        >>> [len(part) for part in split_labelled(19_130, 0.01)]
        [191, 18939]
    """
    count = math.floor(round(share * scans, 6)) if 0 < share <= 1 else 0
    if count < 1:
        raise ValueError(f"a share of {share} of {scans} scans labels none; it must be from 1/{scans} to 1")
    draw = random.Random(seed).random  # whose numbers, unlike NumPy's, are promised never to change
    if kind == "uniform":
        order = np.argsort([draw() for _ in range(scans)], kind="stable")
    elif kind == "sequential":
        order = np.roll(np.arange(scans), -int(draw() * (scans - count + 1)))
    else:
        raise ValueError(f'kind must be "uniform" or "sequential", but got {kind!r}')
    return np.sort(order[:count]), np.sort(order[count:])
