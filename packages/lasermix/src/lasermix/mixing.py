"""Mixes of two scans. Each function works out which rows go where, and the result moves any per-point data."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from lasermix._arrays import cast, is_tensor, library, like, pair, stable_order, take
from lasermix.areas import Limits, Rays

LONG_RUN = 100  # rows, on average
Areas = int | Sequence[int]
Generator = np.random.Generator | None


@dataclass(frozen=True, eq=False)
class Mix:
    """Which points of two scans go to which of two mixed scans. Call it on any per-point data.

    Args:
        sizes: the numbers of points in the two scans.
        parts: for each mixed scan, its indices (K,) into the two scans concatenated, or runs (R, 2) of them, as
            start and end.

    Example:
        >>> a, b = [[9, 0, 0], [9, 0, -3]], [[0, 9, 0], [0, 9, -3]]
        >>> mix = laser_mix(a, b, areas=2, pitch_degrees=(-25, 3))
        >>> mix.sizes
        [2, 2]
    """

    sizes: Sequence[int]
    parts: tuple[Any, Any]

    def __call__(self, a: Any, b: Any) -> tuple[Any, Any]:
        """Mix the points, labels or features of the two scans. Gradients pass through.

        Args:
            a: (N, ...) for the first scan, as a NumPy array or a torch tensor.
            b: (M, ...) for the second.

        Returns:
            The data of the two mixed scans, of the same kind.

        Example:
            >>> a, b = [[9, 0, 0], [9, 0, -3]], [[0, 9, 0], [0, 9, -3]]
            >>> laser_mix(a, b, areas=2, pitch_degrees=(-25, 3))([1, 1], [2, 2])
            (array([1, 2]), array([2, 1]))
        """
        a, b = pair(a, b)
        if [*a.shape[:1], *b.shape[:1]] != list(self.sizes) or a.shape[1:] != b.shape[1:]:
            found = f"{tuple(a.shape)} and {tuple(b.shape)}"
            raise ValueError(f"expected {self.sizes[0]} and {self.sizes[1]} rows of one shape, but got {found}")
        if self.parts[0].ndim == 2 and not is_tensor(a):
            return _joined_runs(a, b, self.parts[0]), _joined_runs(a, b, self.parts[1])
        both = library(a).concatenate([a, b])
        return take(both, _rows(self.parts[0])), take(both, _rows(self.parts[1]))


def laser_mix(
    points_a: Any, points_b: Any, *, areas: Areas = 6, sectors: int = 1, pitch_degrees: Limits = None,
    origin: Sequence[float] = (0, 0, 0), generator: Generator = None,
) -> Mix:  # fmt: skip
    """LaserMix: swap every second band of inclination between two scans. No point is lost.

    Args:
        points_a: (N, 3 + F) in metres, as a NumPy array or a torch tensor.
        points_b: (M, 3 + F), of the same kind and on the same device.
        areas: the number of bands, or a list to draw it from.
        sectors: above 1, bands are also cut by azimuth, and swapped like the squares of a chessboard.
        pitch_degrees: the lowest and highest inclination. By default the 1st and 99th percentile of the points'.
        origin: the sensor's position in the points' frame, in metres.
        generator: draws from `areas`.

    Returns:
        A `Mix`, to call on the points, the labels or other per-point data. Its first result has scan a's top band.

    Example:
        >>> a, b = [[9, 0, 0], [9, 0, -3]], [[0, 9, 0], [0, 9, -3]]
        >>> laser_mix(a, b, areas=2, pitch_degrees=(-25, 3))(a, b)[0].tolist()
        [[9, 0, 0], [0, 9, -3]]
    """
    rays = Rays(pair(points_a, points_b), origin)
    bands = _count(areas, generator)
    band, sector = rays.areas(bands, sectors, pitch_degrees)
    return _swap(rays.sizes, (band + sector) & 1 == 1, band * int(sectors) + sector, int(bands) * int(sectors))


def cut_out(points_a: Any, points_b: Any, **options: Any) -> Mix:
    """CutOut on LiDAR scans: each scan loses every second area, and gets nothing from the other.

    Args:
        points_a: (N, 3 + F) in metres, as a NumPy array or a torch tensor.
        points_b: (M, 3 + F), of the same kind and on the same device.
        **options: those of `laser_mix`.

    Returns:
        A `Mix`, to call on the points, the labels or other per-point data.

    Example:
        >>> a, b = [[9, 0, 0], [9, 0, -3]], [[0, 9, 0], [0, 9, -3]]
        >>> cut_out(a, b, areas=2, pitch_degrees=(-25, 3))(a, b)[0].tolist()
        [[9, 0, 0]]
    """
    mix = laser_mix(points_a, points_b, **options)
    first, second = map(_rows, mix.parts)
    return Mix(mix.sizes, (first[first < mix.sizes[0]], second[second >= mix.sizes[0]]))


def cut_mix(
    points_a: Any, points_b: Any, *, share: float = 0.5, pitch_degrees: Limits = None,
    origin: Sequence[float] = (0, 0, 0), generator: Generator = None,
) -> Mix:  # fmt: skip
    """CutMix on LiDAR scans: swap one random rectangle of inclination and azimuth.

    Args:
        points_a: (N, 3 + F) in metres, as a NumPy array or a torch tensor.
        points_b: (M, 3 + F), of the same kind and on the same device.
        share: the part of the range image that the rectangle covers, above 0 and at most 1.
        pitch_degrees: the lowest and highest inclination. By default the 1st and 99th percentile of the points'.
        origin: the sensor's position in the points' frame, in metres.
        generator: draws the rectangle.

    Returns:
        A `Mix`, to call on the points, the labels or other per-point data. Its first result is scan a with scan b's
        rectangle.

    Example:
        >>> a, b = [[9, 0, 0], [9, 0, -3]], [[0, 9, 0], [0, 9, -3]]
        >>> cut_mix(a, b, share=1, pitch_degrees=(-25, 3))(a, b)[0].tolist()
        [[0, 9, 0], [0, 9, -3]]
    """
    if not 0 < share <= 1:
        raise ValueError(f"share must be above 0 and at most 1, but is {share}")
    rays, random = Rays(pair(points_a, points_b), origin), np.random.default_rng(generator)
    (low, high), height = rays.limits(pitch_degrees), share ** random.random()
    bottom = low + (high - low) * (1 - height) * random.random()
    inside = rays.not_above(bottom + (high - low) * height) & ~rays.not_above(bottom)
    turns = rays.turns() - random.random()
    turns -= rays.library.floor(turns)  # many times as fast as `% 1`
    return _swap(rays.sizes, inside & (turns < share / height))


def mix_up(points_a: Any, points_b: Any, *, generator: Generator = None) -> Mix:
    """MixUp on LiDAR scans, as in LaserMix's ablation: send each point to either mixed scan at random.

    Args:
        points_a: (N, 3 + F) in metres, as a NumPy array or a torch tensor.
        points_b: (M, 3 + F), of the same kind and on the same device.
        generator: draws each point's scan.

    Returns:
        A `Mix`, to call on the points, the labels or other per-point data.

    Example:
        >>> a, b = [[9, 0, 0], [9, 0, -3]], [[0, 9, 0], [0, 9, -3]]
        >>> first, second = mix_up(a, b)(a, b)
        >>> len(first) + len(second)
        4
    """
    sizes = [len(points) for points in pair(points_a, points_b)]
    return _swap(sizes, np.random.default_rng(generator).random(sum(sizes)) < 0.5)


def laser_mix_images(a: Any, b: Any, *, areas: int = 6, row_axis: int = -2) -> tuple[Any, Any]:
    """LaserMix on range images, masks or label maps: swap every second band of rows.

    Args:
        a: an image (..., H, W), as a NumPy array or a torch tensor.
        b: another of the same shape and kind.
        areas: the number of bands. Band i starts at row `floor(i * H / areas)`.
        row_axis: the axis of the rows, for other layouts.

    Returns:
        The two mixed images. The first has the top band of `a`.

    Example:
        >>> laser_mix_images([[1], [1], [1]], [[2], [2], [2]], areas=3)[0].tolist()
        [[1], [2], [1]]
    """
    a, b = pair(a, b)
    if a.shape != b.shape or not -a.ndim <= row_axis < a.ndim:
        raise ValueError(f"expected like images with an axis {row_axis}, but got {tuple(a.shape)} and {tuple(b.shape)}")
    height = a.shape[row_axis]
    if not isinstance(areas, Integral) or not 1 <= areas <= height:
        raise ValueError(f"areas must be a whole number from 1 to the {height} rows, but is {areas!r}")
    areas = int(areas)
    odd = np.repeat(np.arange(areas) % 2 == 1, np.diff(np.arange(areas + 1) * height // areas))
    odd = like(odd.reshape(-1, *[1] * (a.ndim - 1 - row_axis % a.ndim)), a)
    return library(a).where(odd, b, a), library(a).where(odd, a, b)


def _count(areas: Any, generator: Generator) -> Any:
    if not np.ndim(areas):
        return areas
    if not len(areas):
        raise ValueError("areas must be a number, or a list of one or more to draw from")
    return np.random.default_rng(generator).choice(areas).item()


def _swap(sizes: Sequence[int], swapped: Any, area: Any = 0, areas: int = 1) -> Mix:
    """Within a mix, rows come area by area, and within an area in their own order."""
    swapped[sizes[0] :] ^= True  # now: whether a point goes to the second mix
    keys = cast(swapped, "uint8" if areas < 128 else "int16") * int(areas) + area
    # A scan stored ring by ring has long runs of one key. Moving those whole is quicker than sorting their rows.
    if not is_tensor(keys) and np.count_nonzero(changes := keys[1:] != keys[:-1]) < len(keys) // LONG_RUN:
        edges = np.union1d(np.flatnonzero(changes) + 1, [0, sizes[0], len(keys)])
        runs = np.column_stack([edges[:-1], edges[1:]])[stable_order(keys[edges[:-1]])]
        return Mix(sizes, (runs[~swapped[runs[:, 0]]], runs[swapped[runs[:, 0]]]))
    order, cut = stable_order(keys), len(keys) - int(library(swapped).count_nonzero(swapped))
    return Mix(sizes, (order[:cut], order[cut:]))


def _joined_runs(a: np.ndarray, b: np.ndarray, runs: np.ndarray) -> np.ndarray:
    size = len(a)
    pieces = (a[start:end] if start < size else b[start - size : end - size] for start, end in runs.tolist())
    return np.concatenate([a[:0], b[:0], *pieces])


def _rows(part: Any) -> Any:
    if part.ndim == 1:
        return part
    lengths = part[:, 1] - part[:, 0]
    return np.repeat(part[:, 1] - lengths.cumsum(), lengths) + np.arange(lengths.sum())
