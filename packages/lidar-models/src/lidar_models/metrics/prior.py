"""LaserMix's spatial prior: how much a point's area of the scan tells about its class."""

from collections.abc import Iterable

import numpy as np

from lasermix import SpatialPrior, area_index, spatial_prior
from lidar_models.structures.cloud import Cloud


def partition_priors(
    scans: Iterable[tuple[Cloud, np.ndarray]],
    classes: int,
    *,
    areas: int = 8,
    pitch_degrees: tuple[float, float] | None = None,
) -> dict[str, SpatialPrior]:
    """Count classes over all scans in `areas` inclination bands (from the top), azimuth sectors and random areas."""
    priors = dict.fromkeys(("inclination", "azimuth", "random"), SpatialPrior(np.zeros((areas, classes), np.int64)))
    random = np.random.default_rng(0)
    for cloud, labels in scans:
        real = cloud.returns()
        xyz, labels = cloud.xyz[real], labels[real]
        bands = area_index(xyz, areas=areas, pitch_degrees=pitch_degrees)
        sectors = area_index(xyz, areas=1, sectors=areas)
        for name, area in zip(priors, (bands, sectors, random.integers(areas, size=len(xyz))), strict=True):
            priors[name] += spatial_prior(area, labels, areas=areas, classes=classes)
    return priors
