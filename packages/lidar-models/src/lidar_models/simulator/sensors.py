"""Spinning LiDARs: beam layout, mounting and noise."""

import math
from dataclasses import dataclass
from itertools import pairwise
from numbers import Integral

import numpy as np


def check_count(name: str, value: object, *, least: int) -> None:
    if not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")


def seeded(seed: int | tuple[int, ...], frames: int) -> np.random.Generator:
    """The generator of a scene, once its seed and number of frames are checked."""
    for number in seed if isinstance(seed, tuple) else (seed,):
        check_count("seed", number, least=0)
    check_count("frames", frames, least=1)
    return np.random.default_rng(seed)


@dataclass(frozen=True, kw_only=True)
class Sensor:
    """A spinning LiDAR on the roof of a car.

    Args:
        elevations: of its beams, in degrees, ascending. Ring 0 is the lowest.
        columns: firings per turn.
        rate: turns per second.
        height: metres above the road.
        max_range: in metres, up to 1000.
        range_noise: its standard deviation, in metres.
        dropout: the share of near, bright returns that is lost. Dark and far surfaces lose more.

    Example:
        >>> Sensor(elevations=(-12, -8, -4, 0), columns=900).rate
        10.0
    """

    elevations: tuple[float, ...]
    columns: int
    rate: float = 10.0
    height: float = 1.8
    max_range: float = 100.0
    range_noise: float = 0.02
    dropout: float = 0.02

    def __post_init__(self) -> None:
        object.__setattr__(self, "elevations", tuple(float(angle) for angle in self.elevations))
        if not self.elevations or not all(low < high for low, high in pairwise((-90, *self.elevations, 90))):
            raise ValueError("elevations must be one or more ascending angles between -90 and 90 degrees")
        check_count("columns", self.columns, least=1)
        for name in ("rate", "height", "max_range"):
            if not 0 < getattr(self, name) < math.inf:
                raise ValueError(f"{name} must be positive and finite, not {getattr(self, name)!r}")
        if self.max_range > 1000:
            raise ValueError(f"max_range must be at most 1000 metres, not {self.max_range!r}")
        for name in ("range_noise", "dropout"):
            if not 0 <= getattr(self, name) < 1:
                raise ValueError(f"{name} must be at least 0 and below 1, not {getattr(self, name)!r}")


SENSORS = {
    # KITTI's Velodyne: two blocks of lasers, 1/2° and 1/3° apart. The data set's scans end at 80 m.
    "hdl64e": Sensor(
        elevations=(*np.linspace(-24.33, -8.83, 32), *np.linspace(-8.33, 2, 32)),
        columns=2083,
        height=1.73,
        max_range=80,
    ),
    # nuScenes' Velodyne.
    "hdl32e": Sensor(elevations=tuple(np.linspace(-30.67, 10.67, 32)), columns=1084, rate=20, height=1.84),
    "vlp16": Sensor(elevations=tuple(range(-15, 16, 2)), columns=1800, range_noise=0.03),
}


def find_sensor(sensor: str | Sensor) -> Sensor:
    if isinstance(sensor, Sensor):
        return sensor
    if sensor not in SENSORS:
        raise ValueError(f"unknown sensor {sensor!r}; choose from {', '.join(SENSORS)}")
    return SENSORS[sensor]
