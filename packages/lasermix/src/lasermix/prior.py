"""How much a point's area tells about its class."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lasermix._arrays import to_numpy


@dataclass(frozen=True, eq=False)
class SpatialPrior:
    """Add several to pool their scans. Entropies are in nats."""

    counts: np.ndarray  # (areas, classes)

    def __add__(self, other: "SpatialPrior") -> "SpatialPrior":
        return SpatialPrior(self.counts + other.counts)

    @property
    def class_shares(self) -> np.ndarray:
        return self.counts.sum(0) / max(self.counts.sum(), 1)

    @property
    def distributions(self) -> np.ndarray:
        """(areas, classes): how each class is spread over the areas."""
        return self.counts / np.maximum(self.counts.sum(0), 1)

    @property
    def entropy(self) -> float:
        """H(class)."""
        return _entropy(self.counts.sum(0))

    @property
    def conditional_entropy(self) -> float:
        """H(class | area). The further below `entropy`, the better the partition."""
        return _entropy(self.counts) - _entropy(self.counts.sum(1))


def spatial_prior(area: Any, labels: Any, *, areas: int, classes: int) -> SpatialPrior:
    """From each point's area, such as `area_index` gives, and its label. Label -1 is left out.

    >>> spatial_prior([0, 0, 1, 1], [0, 0, 1, -1], areas=2, classes=2).conditional_entropy
    0.0
    """
    area, labels = to_numpy(area), to_numpy(labels)
    if area.ndim != 1 or area.shape != labels.shape:
        raise ValueError(f"expected an area and a label for each point, but got {area.shape} and {labels.shape}")
    if ((area < 0) | (area >= areas) | (labels < -1) | (labels >= classes)).any():
        raise ValueError(f"areas must run from 0 to {areas - 1}, and labels from -1 to {classes - 1}")
    cells = (area.astype(np.int64) * classes + labels.astype(np.int64))[labels >= 0]
    return SpatialPrior(np.bincount(cells, minlength=areas * classes).reshape(areas, classes))


def _entropy(counts: np.ndarray) -> float:
    chances = counts[counts > 0] / counts.sum()
    return float(-(chances * np.log(chances)).sum())
