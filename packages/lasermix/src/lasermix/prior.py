"""How much a point's area tells about its class."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lasermix._arrays import to_numpy


@dataclass(frozen=True, eq=False)
class SpatialPrior:
    """The joint histogram of areas and classes, with its entropies. Add several with `+` to pool their scans.

    Args:
        counts: (areas, classes) numbers of points.

    Example:
        >>> prior = SpatialPrior(np.array([[3, 0], [0, 0]])) + SpatialPrior(np.array([[0, 0], [0, 1]]))
        >>> prior.class_shares.tolist()
        [0.75, 0.25]
    """

    counts: np.ndarray

    def __add__(self, other: "SpatialPrior") -> "SpatialPrior":
        return SpatialPrior(self.counts + other.counts)

    @property
    def class_shares(self) -> np.ndarray:
        """(classes,): each class's share of all the points."""
        return self.counts.sum(0) / max(self.counts.sum(), 1)

    @property
    def distributions(self) -> np.ndarray:
        """(areas, classes): how each class is spread over the areas."""
        return self.counts / np.maximum(self.counts.sum(0), 1)

    @property
    def entropy(self) -> float:
        """The entropy H(class), in nats."""
        return _entropy(self.counts.sum(0))

    @property
    def conditional_entropy(self) -> float:
        """The conditional entropy H(class | area), in nats. The further below `entropy`, the better the partition."""
        return _entropy(self.counts) - _entropy(self.counts.sum(1))


def spatial_prior(area: Any, labels: Any, *, areas: int, classes: int) -> SpatialPrior:
    """LaserMix's spatial prior: how the classes are distributed over the areas of a scan.

    Args:
        area: (N,) each point's area, such as `area_index` gives.
        labels: (N,) class indices. Points labelled −1 are left out.
        areas: the number of areas.
        classes: the number of classes.

    Returns:
        A `SpatialPrior`.

    Example:
        >>> spatial_prior([0, 0, 1, 1], [0, 0, 1, -1], areas=2, classes=2).conditional_entropy
        0.0
    """
    area, labels = to_numpy(area), to_numpy(labels)
    if area.ndim != 1 or area.shape != labels.shape:
        raise ValueError(f"expected an area and a label for each point, but got {area.shape} and {labels.shape}")
    if ((area < 0) | (area >= areas) | (labels < -1) | (labels >= classes)).any():
        raise ValueError(f"areas must run from 0 to {areas - 1}, and labels from -1 to {classes - 1}")
    areas, classes = int(areas), int(classes)  # products of small NumPy integers would wrap
    cells = (area.astype(np.int64) * classes + labels.astype(np.int64))[labels >= 0]
    return SpatialPrior(np.bincount(cells, minlength=areas * classes).reshape(areas, classes))


def _entropy(counts: np.ndarray) -> float:
    chances = counts[counts > 0] / counts.sum()
    return float(-(chances * np.log(chances)).sum())
