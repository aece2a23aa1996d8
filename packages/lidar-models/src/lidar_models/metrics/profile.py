"""Statistics of a user's data, which networks and recipes are fitted to."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from lidar_models.files.clouds.fields import RING, find_field, ring_elevations
from lidar_models.files.clouds.unnamed import intensity_is_red
from lidar_models.structures.boxes import Boxes
from lidar_models.structures.cloud import Cloud
from lidar_models.structures.tiles import centre_of, sample_of
from lidar_models.support.settings import unknown

SAMPLE = 50_000  # points of each cloud
WINDOW = 500_000  # points, side by side, that a survey's density is measured on
TILE_VOXELS = 40_000  # what a tile of usual density holds
BEAM_GAP = 0.1  # degrees without a point that part two lasers
UNKNOWN_BEAMS = 64


@dataclass(frozen=True)
class Profile:
    """The extent, lasers, input scales and box sizes of some training data."""

    survey: bool
    xyz: np.ndarray  # a sample of the points as a network gets them; of a survey, one recentred window
    beams: tuple[float, ...]  # the lasers' elevations in degrees, the highest first; or even steps, if none show
    intensity_scale: float | None  # None if there is no intensity
    has_colors: bool
    field_scales: dict[str, float]
    sizes: dict[str, tuple[float, ...]] = field(default_factory=dict)  # each class's usual length, width and height
    boxes: np.ndarray | None = None  # (M, 7) in their files' coordinates

    @staticmethod
    def of(
        clouds: Iterable[Cloud], survey: bool, features: Sequence[str], objects: Boxes | None, classes: Sequence[str]
    ) -> "Profile":
        """Measure a sample of each cloud's points, and all boxes."""
        samples, window = [], None
        for cloud in clouds:
            window = _window(cloud) if survey and window is None else window
            some = cloud[np.arange(0, len(cloud), len(cloud) // SAMPLE | 1)]
            samples.append(some[some.returns()])
        xyz = np.concatenate([sample.xyz for sample in samples]).astype(np.float64)
        if not len(xyz):
            raise ValueError("the training files hold no points")
        intensities = [
            sample.intensity for sample in samples if sample.intensity is not None and not intensity_is_red(sample)
        ]
        colors = [sample.colors for sample in samples if sample.colors is not None]
        sizes = {
            name: tuple(np.median(own[:, 3:6], axis=0).round(2).clip(0.01).tolist())
            for label, name in enumerate(classes)
            if objects is not None and len(own := objects.boxes[objects.box_labels == label])
        }
        return Profile(
            survey,
            xyz if window is None else window,
            _beams(max(samples, key=len)),
            _scale(np.concatenate(intensities)) if _informative(intensities, len(samples)) else None,
            _informative(colors, len(samples)),
            {name: _scale(np.concatenate([field_of(sample, name) for sample in samples])) for name in features},
            sizes,
            None if objects is None else objects.boxes,
        )

    @property
    def pitch_degrees(self) -> tuple[float, float]:
        """The lowest and highest elevation, with half a laser's step to spare."""
        spare = (self.beams[0] - self.beams[-1]) / (2 * len(self.beams) - 2)
        return round(max(self.beams[-1] - spare, -90), 2), round(min(self.beams[0] + spare, 90), 2)

    @property
    def azimuth_degrees(self) -> tuple[float, float]:
        """The horizontal field of view."""
        angles = np.degrees(np.arctan2(self.xyz[:, 1], self.xyz[:, 0]))
        low, high = np.percentile(angles, [0.05, 99.95])
        return (-180, 180) if high - low > 300 else (float(np.floor(low)), float(np.floor(high) + 1))

    @property
    def places(self) -> list[np.ndarray]:
        """Rows that start with x, y and z, which a network must reach: the points, and a scan's boxes."""
        return [self.xyz] if self.survey or self.boxes is None or not len(self.boxes) else [self.xyz, self.boxes]

    def span(self, values: np.ndarray, share: float = 0.99) -> tuple[float, float]:
        """A range in whole metres that holds the middle `share` of the values."""
        low, high = np.quantile(values, [(1 - share) / 2, (1 + share) / 2])
        return float(np.floor(low)), float(np.floor(high) + 1)

    @property
    def spacing(self) -> float:
        """A survey's point spacing in the bird's-eye view, in metres."""
        return rounded(np.sqrt(self._area / len(self.xyz)))

    def tile_size(self, voxel_size: float) -> float:
        """The edge, in metres, of a tile that holds about `TILE_VOXELS` voxels."""
        cells = np.floor((self.xyz - self.xyz.min(0)) / voxel_size).astype(np.int64)
        voxels = len(np.unique(np.ravel_multi_index(tuple(cells.T), tuple(cells.max(0) + 1))))
        return rounded(np.sqrt(TILE_VOXELS * self._area / voxels))

    @property
    def _area(self) -> float:
        """The occupied area in the bird's-eye view, counted in cells that would hold about 16 evenly spread points."""
        xy = self.xyz[:, :2] - self.xyz[:, :2].min(0)
        edge = max(4 * np.sqrt(np.prod(np.diff(np.percentile(xy, [1, 99], axis=0), axis=0)) / len(xy)), 0.01)
        return float(len(np.unique((xy // edge) @ [1, 1j])) * edge**2)


def field_of(cloud: Cloud, name: str) -> np.ndarray:
    """A field that a network takes, with 0 for NaN."""
    if (found := find_field(cloud.fields, [name])) is None:
        raise ValueError(f"the model needs more of the cloud: {unknown('field', name, cloud.fields)}")
    if cloud.fields[found].dtype.kind not in "fiu":
        raise ValueError(f"the field {found} must hold numbers")
    return np.nan_to_num(cloud.fields[found].astype(np.float64), posinf=0, neginf=0)


def rounded(value: float) -> float:
    """Round to two significant digits."""
    return float(f"{value:.2g}")


def _informative(columns: Sequence[np.ndarray], clouds: int) -> bool:
    """Whether every cloud has this channel, and it varies."""
    return len(columns) == clouds and bool(np.ptp(np.concatenate(columns), axis=0).any())


def _scale(values: np.ndarray) -> float:
    """A channel's full scale: 1 or 255 if the values fit those, and otherwise their 99.9th percentile."""
    sizes = np.abs(values.astype(np.float64))
    largest = sizes.max(initial=0)
    return 1.0 if largest <= 1 else 255.0 if 32 < largest <= 255 else rounded(max(np.percentile(sizes, 99.9), 1))


def _window(cloud: Cloud) -> np.ndarray:
    """About `WINDOW` neighbouring points from the middle of a survey, recentred."""
    xyz, some = cloud.xyz[cloud.returns()], sample_of(cloud, SAMPLE)[:, :2]
    if len(xyz) > WINDOW:
        middle = some[np.abs(some - np.median(some, axis=0)).max(1).argmin()]
        reach = np.quantile(np.abs(some - middle).max(1), WINDOW / len(xyz))
        xyz = xyz[(np.abs(xyz[:, 0] - middle[0]) <= reach) & (np.abs(xyz[:, 1] - middle[1]) <= reach)]
    return xyz - centre_of(xyz)


def _beams(scan: Cloud) -> tuple[float, ...]:
    """The lasers' elevations in degrees, the highest first."""
    xyz = scan.xyz.astype(np.float64)
    angles = np.degrees(np.arctan2(xyz[:, 2], np.hypot(xyz[:, 0], xyz[:, 1])))
    rings = scan.fields[name] if (name := find_field(scan.fields, RING)) else scan.rings
    if rings is None:  # lasers show as bands, where they share an origin
        ordered = np.sort(angles)
        starts = ordered[1:][np.diff(ordered) > BEAM_GAP]
        rings = np.searchsorted(starts, angles, side="right")
        rings = np.where(np.bincount(rings).max() < len(rings) / 4, rings, 0)
    beams = np.unique(ring_elevations(rings, xyz).round(3))
    if not 4 <= len(beams) <= 512:
        low, high = np.percentile(angles, [0.1, 99.9])
        beams = np.linspace(low, max(high, low + 1), UNKNOWN_BEAMS).round(3)
    return tuple(beams[::-1].tolist())
