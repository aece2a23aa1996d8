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
        self.columns = [
            [scan[:, axis] - float(at) if at else scan[:, axis] for axis, at in enumerate(origin)] for scan in scans
        ]
        self.slopes = self.library.concatenate([self._slopes(*columns) for columns in self.columns])

    def _slopes(self, x: Any, y: Any, z: Any) -> Any:
        level = x * x
        level += y * y
        level **= 0.5
        if not (self.library.isfinite(level).all() and self.library.isfinite(z).all()):
            raise ValueError("some points have NaN or infinite coordinates; drop those rows first")
        level += 1e-20  # for points straight above or below the sensor, or on it
        return self.library.divide(z, level, out=level)

    def limits(self, pitch_degrees: Limits) -> tuple[float, float]:
        """Those given, or the inclinations that leave 1% of the points below and 1% above."""
        if pitch_degrees is not None:
            if len(pitch_degrees) != 2 or not -90 <= pitch_degrees[0] < pitch_degrees[1] <= 90:
                raise ValueError(f"pitch_degrees must be the lowest and highest, within ±90, but got {pitch_degrees!r}")
            return float(pitch_degrees[0]), float(pitch_degrees[1])
        if not len(self.slopes):
            return -90, 90
        step = len(self.slopes) // 20_000 * 2 + 1  # odd, or a scan stored firing by firing would give only some beams
        inclinations = np.degrees(np.arctan(to_numpy(self.slopes[::step])))
        low, high = np.percentile(inclinations, [1, 99]).tolist()
        return low, high

    def not_above(self, degrees: float) -> Any:
        return self.slopes <= math.tan(math.radians(degrees))

    def turns(self) -> Any:
        """The azimuth from 0 to 1, clockwise from behind, as a range image's columns run."""
        return 0.5 - self.library.concatenate([self.library.arctan2(y, x) for x, y, _ in self.columns]) / math.tau

    def areas(self, bands: int, sectors: int, pitch_degrees: Limits) -> tuple[Any, Any]:
        """Each point's band from the top, and its sector, as small integers. The sector is 0 if there is only one."""
        are_counts = all(isinstance(n, Integral) and n >= 1 for n in (bands, sectors))
        if not are_counts or int(bands) * int(sectors) > MAX_AREAS:
            raise ValueError(
                f"areas and sectors must be whole, from 1, and {MAX_AREAS} at most: got {bands}, {sectors}"
            )
        bands, sectors = int(bands), int(sectors)  # products of small NumPy integers would wrap
        low, high = self.limits(pitch_degrees)
        kind = "uint8" if bands * sectors < 128 else "int16"
        band = self.library.zeros_like(self.slopes, dtype=getattr(self.library, kind))
        for edge in range(1, bands):
            band += self.not_above(high - edge * (high - low) / bands).view(self.library.uint8)
        return band, 0 if sectors == 1 else cast(self.turns() * sectors, kind) % sectors


def area_index(
    points: Any, *, areas: int = 6, sectors: int = 1, pitch_degrees: Limits = None, origin: Sequence[float] = (0, 0, 0)
) -> Any:
    """LaserMix's laser partition: each point's area, by inclination and azimuth.

    Args:
        points: (N, 3 + F) in metres, as a NumPy array or a torch tensor.
        areas: the number of bands of inclination. A band holds its upper edge, and points beyond the limits join
            the outermost bands.
        sectors: the number of sectors of azimuth in each band.
        pitch_degrees: the lowest and highest inclination. By default the 1st and 99th percentile of the points'.
        origin: the sensor's position in the points' frame, in metres.

    Returns:
        (N,) int64 `band * sectors + sector`, where band 0 is the top one. It is a tensor if `points` is.

    Example:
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
