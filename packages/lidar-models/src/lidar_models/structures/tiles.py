"""Surveys, which have no sensor at their origin, as overlapping square tiles.

Training and prediction recentre a tile by one rule, in float64: the middle of its points' x and y range goes to 0, and
its ground, the 2nd percentile of z, to `GROUND`.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lidar_models.structures.cloud import Cloud

GROUND = -1.7  # metres, as below a vehicle's sensor
DEFAULT_SIZE = 50.0  # metres along a tile's edge
MAX_SCAN_POINTS = 2_000_000  # a cloud with more is a survey
FAR = 100.0  # metres from the origin to the bulk of the points, past which it is no sensor's place
MAX_EXTENT = 20_000_000  # metres
CORE = 8  # cells along the part of a tile that it answers for; it sees one more on each side


class Tile(NamedTuple):
    """One square of a survey: a core, and a margin that overlaps its neighbours."""

    cloud: Cloud  # recentred
    rows: np.ndarray  # of the whole cloud, ascending
    origin: np.ndarray  # (3,) what was subtracted
    inner: np.ndarray  # for each row, whether it lies in the core. Every point lies in just one
    core: np.ndarray  # (2, 2) the core's lowest x and y and its highest, in the tile's frame


def lies_far(cloud: Cloud) -> bool:
    """Whether the origin lies well outside the cloud, as in map coordinates."""
    xyz = sample_of(cloud, 2000)
    if not len(xyz):
        return False
    low, high = np.percentile(xyz, [1, 99], axis=0)
    return bool(np.linalg.norm(np.clip(0, low, high)) > FAR)


def extent_of(cloud: Cloud) -> float:
    """Estimate the longer of a cloud's x and y ranges, in metres."""
    xy = sample_of(cloud, 2000)[:, :2]
    return float(np.ptp(xy, axis=0).max()) if len(xy) else 0.0


def sample_of(cloud: Cloud, count: int) -> np.ndarray:
    """The x, y and z of about `count` evenly spread real returns."""
    some = Cloud(cloud.xyz[:: len(cloud) // count | 1], from_sensor=cloud.from_sensor)
    return some.xyz[some.returns()].astype(np.float64)


def centre_of(xyz: np.ndarray) -> np.ndarray:
    """(3,) the origin of a tile with these points, by the rule above."""
    x, y, z = xyz.astype(np.float64).T
    return np.array([(x.min() + x.max()) / 2, (y.min() + y.max()) / 2, np.percentile(z, 2) - GROUND])


class Tiles(Sequence[Tile]):
    """A survey's non-empty tiles, cut out on demand. They are `size` metres wide, or less in very dense data."""

    def __init__(self, cloud: Cloud, size: float, *, from_sensor: bool = True) -> None:
        self.cloud, self.rows = cloud, np.flatnonzero(cloud.returns(from_sensor=from_sensor))
        spans = [(column.min(), column.max()) if len(column) else (0, 0) for column in map(self._axis, (0, 1))]
        self.low, high = np.array(spans, np.float64).T
        if (extent := (high - self.low).max()) > min(MAX_EXTENT, size * 10**8):
            raise ValueError(
                f"the cloud is {extent:.3g} m across, past the limit of {MAX_EXTENT:,} m; give it in metres"
            )
        self.edge = _size_for_density(cloud, size) / (CORE + 2)
        if extent <= self.edge * (CORE + 2):  # it fits in one
            self.edge *= 2
        self.stride = int(extent / self.edge) + 2 * CORE  # from one column of cells to the next

        keys = self._cells_along(0) * self.stride + self._cells_along(1)
        order = np.argsort(keys)
        self.rows, self.keys = self.rows[order], keys[order]
        occupied = self.keys[np.diff(self.keys, prepend=-1) > 0]
        self.corners = np.unique(np.column_stack(np.divmod(occupied, self.stride)) // CORE, axis=0) * CORE

    def _axis(self, axis: int) -> np.ndarray:
        return self.cloud.xyz[self.rows, axis]

    def _cells_along(self, axis: int) -> np.ndarray:
        return ((self._axis(axis).astype(np.float64) - self.low[axis]) / self.edge).astype(np.int64)

    def __len__(self) -> int:
        return len(self.corners)

    def __getitem__(self, index: int) -> Tile:  # type: ignore[override]
        corner = self.corners[index]
        firsts = (corner[0] + np.arange(-1, CORE + 1)) * self.stride + corner[1]
        runs = np.searchsorted(self.keys, np.column_stack([firsts - 1, firsts + CORE + 1]))
        places = np.concatenate([np.arange(start, end) for start, end in runs])
        places = places[np.argsort(self.rows[places])]
        rows, cells = self.rows[places], np.column_stack(np.divmod(self.keys[places], self.stride))
        cloud = self.cloud[rows]
        origin, inner = centre_of(cloud.xyz), (cells // CORE * CORE == corner).all(1)
        core = self.low + np.array([corner, corner + CORE]) * self.edge - origin[:2]
        return Tile(replace(cloud, xyz=cloud.xyz - origin, from_sensor=False), rows, origin, inner, core)


def _size_for_density(cloud: Cloud, size: float) -> float:
    """Halve the tile size, up to three times, while a tile would hold more than `MAX_SCAN_POINTS`."""
    if len(cloud) > MAX_SCAN_POINTS and len(xy := sample_of(cloud, 20_000)[:, :2]):
        for _ in range(3):
            fullest = np.unique(np.floor((xy - xy.min(0)) / size), axis=0, return_counts=True)[1].max()
            size /= 2 if fullest / len(xy) * len(cloud) > MAX_SCAN_POINTS else 1
    return size
