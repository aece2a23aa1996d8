"""Cutting scans into areas by inclination and azimuth, as seen from the sensor."""

import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from lasermix._arrays import cast, is_tensor, library, to_numpy

MAX_AREAS = 4096
Limits = Sequence[float] | None


class Rays:
    """From the sensor to each point of some scans, one scan after another. CPU tensors are worked on as arrays."""

    def __init__(self, scans: Sequence[Any], origin: Sequence[float]) -> None:
        if len(origin) != 3:
            raise ValueError(f"origin must be x, y and z, but got {origin!r}")
        scans = [_coordinates(scan) for scan in scans]
        self.sizes, self.library = [len(scan) for scan in scans], library(scans[0])
        self.x, self.y, self.z = (self.library.concatenate([scan[:, axis] for scan in scans]) for axis in range(3))
        if any(origin):
            self.x, self.y, self.z = self.x - float(origin[0]), self.y - float(origin[1]), self.z - float(origin[2])
        self.level = self.library.sqrt(self.x * self.x + self.y * self.y)
        if not (self.library.isfinite(self.level).all() and self.library.isfinite(self.z).all()):
            raise ValueError("some points have NaN or infinite coordinates; drop those rows first")

    def limits(self, pitch_degrees: Limits) -> tuple[float, float]:
        """Those given, or the inclinations that leave 1% of the points below and 1% above."""
        if pitch_degrees is not None:
            if len(pitch_degrees) != 2 or not -90 <= pitch_degrees[0] < pitch_degrees[1] <= 90:
                raise ValueError(f"pitch_degrees must be the lowest and highest, within ±90, but got {pitch_degrees!r}")
            return float(pitch_degrees[0]), float(pitch_degrees[1])
        if not len(self.z):
            return -90, 90
        step = len(self.z) // 20_000 * 2 + 1  # odd, or a scan stored firing by firing would give only some beams
        inclinations = np.degrees(np.arctan2(to_numpy(self.z[::step]), to_numpy(self.level[::step])))
        low, high = np.percentile(inclinations, [1, 99]).tolist()
        return low, high

    def not_above(self, degrees: float) -> Any:
        return self.z <= self.level * math.tan(math.radians(degrees))

    def turns(self) -> Any:
        """The azimuth from 0 to 1, clockwise from behind, as a range image's columns run."""
        return 0.5 - self.library.arctan2(self.y, self.x) / math.tau

    def areas(self, bands: int, sectors: int, pitch_degrees: Limits) -> tuple[Any, Any]:
        """Each point's band from the top, and its sector, as int16. The sector is 0 if there is only one."""
        if not all(isinstance(n, Integral) and n >= 1 for n in (bands, sectors)) or bands * sectors > MAX_AREAS:
            raise ValueError(
                f"areas and sectors must be whole, from 1, and {MAX_AREAS} at most: got {bands}, {sectors}"
            )
        (low, high), band = self.limits(pitch_degrees), self.library.zeros_like(self.z, dtype=self.library.int16)
        for edge in range(1, bands):
            band += self.not_above(high - edge * (high - low) / bands)
        return band, 0 if sectors == 1 else cast(self.turns() * sectors, "int16") % int(sectors)


def area_index(
    points: Any, *, areas: int = 6, sectors: int = 1, pitch_degrees: Limits = None, origin: Sequence[float] = (0, 0, 0)
) -> Any:
    """(N,) `band * sectors + sector`. Band 0 is the top one; a band holds its upper edge; outliers join the outermost.

    >>> area_index([[10, 0, 5], [10, 0, 0], [10, 0, -9]], areas=3, pitch_degrees=(-20, 10)).tolist()
    [0, 1, 2]
    """
    band, sector = Rays([points], origin).areas(areas, sectors, pitch_degrees)
    index = cast(band * int(sectors) + sector, "int64")
    return library(points).as_tensor(index) if is_tensor(points) else index


def _coordinates(points: Any) -> Any:
    points = points.detach() if is_tensor(points) else np.asarray(points)
    if points.ndim != 2 or points.shape[1] < 3:
        raise ValueError(f"points must be (N, 3 + F), but their shape is {tuple(points.shape)}")
    if not str(points.dtype).endswith(("float32", "float64")):
        points = cast(points, "float32")
    return points.numpy() if is_tensor(points) and points.is_cpu else points
