"""The settings of lasermix's mixes."""

from typing import Any, Literal

import numpy as np
from pydantic import Field, PositiveInt

import lasermix
from lidar_models.support.settings import Settings


class Mixing(Settings):
    """The settings of LaserMix, or of a mix from its ablation. Calling it mixes two scans."""

    kind: Literal["laser", "cutout", "cutmix", "mixup"] = "laser"
    areas: tuple[PositiveInt, ...] = Field(default=(3, 4, 5, 6), min_length=1)  # one is drawn for each pair
    sectors: PositiveInt = 1
    pitch_degrees: tuple[float, float] | None = None  # by default from each pair's points
    origin: tuple[float, float, float] = (0, 0, 0)  # the sensor's place in the clouds' frame

    def __call__(self, points_a: Any, points_b: Any, *, generator: np.random.Generator) -> lasermix.Mix:
        if self.kind == "mixup":
            return lasermix.mix_up(points_a, points_b, generator=generator)
        view: dict[str, Any] = {"pitch_degrees": self.pitch_degrees, "origin": self.origin, "generator": generator}
        if self.kind == "cutmix":
            return lasermix.cut_mix(points_a, points_b, **view)
        mix = lasermix.laser_mix if self.kind == "laser" else lasermix.cut_out
        return mix(points_a, points_b, areas=self.areas, sectors=self.sectors, **view)
