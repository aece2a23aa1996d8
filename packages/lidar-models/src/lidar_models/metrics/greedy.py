"""The two loops that the detection metrics share: finding candidate pairs, and matching them greedily."""

import numpy as np

from lidar_models.support.compiling import compiled


def touching_pairs(
    frames_a: np.ndarray, boxes_a: np.ndarray, frames_b: np.ndarray, boxes_b: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The rows (a, b), in that order, of one frame whose axis-aligned 2D boxes meet. `frames_b` ascends.

    A box is its least x and y, then its greatest.
    """
    starts, ends = np.searchsorted(frames_b, frames_a), np.searchsorted(frames_b, frames_a, "right")
    a, b = (np.array(boxes, np.float64, order="C") for boxes in (boxes_a, boxes_b))
    count = _fill_pairs(np.empty((2, 0), np.int64), starts, ends, a, b)
    pairs = np.empty((2, count), np.int64)
    _fill_pairs(pairs, starts, ends, a, b)
    return pairs[0], pairs[1]


def squares(centers: np.ndarray, radii: np.ndarray | float) -> np.ndarray:
    """(N, 4) the axis-aligned 2D boxes around circles."""
    reach = np.reshape(radii, (-1, 1))
    return np.hstack([centers - reach, centers + reach])


def match_greedily(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Match the pairs (a, b) in order, each if both its sides are still free. Returns a mask of the matched."""
    matched = np.zeros(len(a), bool)
    _match(matched, a, b, np.ones(a.max(initial=-1) + 1, bool), np.ones(b.max(initial=-1) + 1, bool))
    return matched


@compiled
def _fill_pairs(pairs: np.ndarray, starts: np.ndarray, ends: np.ndarray, a: np.ndarray, b: np.ndarray) -> int:
    """Count the touching pairs, and store as many as fit."""
    count = 0
    for i in range(len(a)):
        for j in range(starts[i], ends[i]):
            if (a[i, 0] <= b[j, 2]) & (b[j, 0] <= a[i, 2]) & (a[i, 1] <= b[j, 3]) & (b[j, 1] <= a[i, 3]):
                if count < pairs.shape[1]:
                    pairs[0, count], pairs[1, count] = i, j
                count += 1
    return count


@compiled
def _match(matched: np.ndarray, a: np.ndarray, b: np.ndarray, free_a: np.ndarray, free_b: np.ndarray) -> None:
    for pair in range(len(a)):
        if free_a[a[pair]] and free_b[b[pair]]:
            matched[pair], free_a[a[pair]], free_b[b[pair]] = True, False, False
