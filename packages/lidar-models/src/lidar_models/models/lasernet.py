"""LaserNet (Meyer et al., CVPR 2019), which rangeview holds, as a detection network."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn

import rangeview
from lidar_models.metrics.profile import Profile
from lidar_models.models.base import Architecture
from lidar_models.models.detection import BoxBatch
from lidar_models.models.range_input import check_range_channels, with_intensity
from lidar_models.support.settings import look_up

__all__ = ["LaserNet"]

Size = tuple[PositiveFloat, PositiveFloat, PositiveFloat]

# Typical length, width and height, by class name in lower case.
SIZES: dict[str, Size] = {
    "car": (4.2, 1.8, 1.6), "vehicle": (4.5, 1.9, 1.8), "truck": (7.0, 2.5, 2.8), "bus": (11.0, 2.9, 3.5),
    "trailer": (12.0, 2.9, 3.9), "construction_vehicle": (6.4, 2.8, 3.2), "pedestrian": (0.8, 0.65, 1.75),
    "cyclist": (1.8, 0.6, 1.75), "bike": (1.8, 0.6, 1.75), "bicycle": (1.7, 0.6, 1.3), "motorcycle": (2.1, 0.8, 1.5),
    "barrier": (0.5, 2.5, 1.0), "traffic_cone": (0.4, 0.4, 1.1),
}  # fmt: skip
MAX_FITTED_WIDTH = 2048
OTHER_SIZE = (2.0, 1.0, 1.5)
LARGEST_BEAM_GAP = 2.5  # degrees between most points and the beam of their ring


class LaserNetNetwork(nn.Module):
    """Takes x, y, z and, if they are among `channels`, intensity and each point's ring among the sensor's `beams`."""

    def __init__(self, lasernet: rangeview.LaserNet, beams: Sequence[float], channels: Sequence[str]) -> None:
        super().__init__()
        self.lasernet, self.beams = lasernet, beams
        self.has_intensity, self.has_rings = "intensity" in channels, "ring" in channels

    def forward(self, points: Tensor, batch: Tensor) -> rangeview.LaserNetOutput:
        points = with_intensity(points, self.has_intensity)
        rings, beams, rows = points[:, -1].long(), len(self.beams), len(self.lasernet.beams)
        lasers = torch.where(rings >= 0, beams - 1 - rings, -1) if self.has_rings else torch.full_like(rings, -1)
        if rows < beams:  # the points below the image become no returns
            edge = math.tan(math.radians((self.beams[rows - 1] + self.beams[rows]) / 2))
            below = torch.where(lasers >= 0, lasers >= rows, points[:, 2] < edge * points[:, :2].norm(dim=1))
            points, lasers = points * ~below[:, None], lasers.masked_fill(below, -1)
        return self.lasernet(points, batch, lasers, batch_size=None if len(points) else 1)

    def loss(self, output: rangeview.LaserNetOutput, objects: BoxBatch) -> dict[str, Tensor]:
        return self.lasernet.loss(output, objects.boxes, objects.labels, objects.batch)

    def decode(self, output: rangeview.LaserNetOutput) -> BoxBatch:
        found = self.lasernet.decode(output)
        sigmas = found.sigmas if self.lasernet.uncertainty else None
        return BoxBatch(found.boxes, found.labels, found.batch, found.scores, sigmas)


class LaserNet(Architecture):
    """The settings of LaserNet, a detector on the range image. Those not listed are options of `rangeview.LaserNet`.

    Args:
        components: by class name, the components of its mixture. A class that is not named has one.
        sizes: by class name, its usual length, width and height in metres.
        sensor: a name in `rangeview.SENSORS`, or the beams' elevations in degrees, the highest first.
        top_beams: how many of the beams the range image has; by default all.

    Example:
        >>> len(LaserNet(sensor="hdl32e", components={"car": 3}).beams)
        32
    """

    task = "detect"
    summary = ("channels", "blocks", "sensor", "width", "box_loss")
    needs_sensor = True
    channels_taken = "x", "y", "z", "intensity"
    name: str = "lasernet"
    channels: tuple[PositiveInt, ...] = (64, 64, 128)
    blocks: PositiveInt = 7
    aggregator_blocks: PositiveInt = 2
    components: dict[str, PositiveInt] = Field(default_factory=dict)
    sizes: dict[str, Size] = SIZES
    sensor: str | tuple[float, ...] = "hdl64e"
    top_beams: PositiveInt | None = None
    width: PositiveInt = 512
    azimuth_degrees: tuple[float, float] = (-45, 45)
    max_range: PositiveFloat = 70.0
    slopes: bool = True
    heading: Literal["axis", "vector"] = "axis"
    uncertainty: bool = True
    box_loss: Literal["likelihood", "kl"] = "likelihood"
    label_sigma: PositiveFloat = 0.05
    balanced: bool = True
    class_weight: float = Field(default=60.0, ge=0)
    mixture_weight: float = Field(default=2.0, ge=0)
    point_weight: float = Field(default=5.0, ge=0)
    class_threshold: float = Field(default=0.3, gt=0, lt=1)
    mean_shift: bool = True
    nms: Literal["adaptive-soft", "adaptive-hard", "soft", "fixed"] = "adaptive-soft"
    iou_threshold: float = Field(default=0.1, ge=0, le=1)
    min_score: float = Field(default=0.01, ge=0, lt=1)
    max_boxes: PositiveInt = 200

    def network(self, channels: Sequence[str], classes: Sequence[str]) -> nn.Module:
        check_range_channels(channels, "LaserNet")

        def by_class(table: dict[str, Any], default: Any) -> list[Any]:
            lowered = {name.lower(): value for name, value in table.items()}
            return [lowered.get(name.lower(), default) for name in classes]

        options = self.model_dump(exclude={"name", "top_beams"})
        options["sensor"] = self.beams[: self.top_beams]
        options |= {"components": by_class(self.components, 1), "sizes": by_class(self.sizes, OTHER_SIZE)}
        return LaserNetNetwork(rangeview.LaserNet(len(classes), **options), self.beams, channels)

    def fitted(self, data: Profile, channels: Sequence[str], tile_size: float | None) -> dict[str, Any]:
        """The sensor's beams, field of view and range, and the classes' sizes. Columns keep their angular width."""
        (low, high), (own_low, own_high) = data.azimuth_degrees, self.azimuth_degrees
        width = min(32 * math.ceil(self.width * (high - low) / (own_high - own_low) / 32), MAX_FITTED_WIDTH)
        reach = max(data.span(np.linalg.norm(xyz[:, :3], axis=1))[1] for xyz in data.places)
        view = {"sensor": data.beams, "top_beams": None, "azimuth_degrees": (low, high), "width": width}
        return view | {"max_range": reach, "sizes": data.sizes}

    def rings(self, xyz: np.ndarray, stored: np.ndarray | None) -> np.ndarray:
        if stored is not None:
            self._check_rings(xyz, stored)
            return stored
        lasers = rangeview.laser_ids(torch.from_numpy(xyz.astype(np.float32)), sensor=self.sensor).numpy()
        return np.where(lasers >= 0, len(self.beams) - 1 - lasers, -1)

    def _check_rings(self, xyz: np.ndarray, rings: np.ndarray) -> None:
        known = np.isin(rings, range(len(self.beams)))
        x, y, z = xyz[known].T
        gaps = np.degrees(np.arctan2(z, np.hypot(x, y))) - np.array(self.beams[::-1])[rings[known].astype(int)]
        if not (known | (rings == -1)).all() or (len(gaps) and np.median(np.abs(gaps)) > LARGEST_BEAM_GAP):
            sensor = self.sensor if isinstance(self.sensor, str) else f"a table of {len(self.beams)} beams"
            raise ValueError(
                f"the cloud's rings do not fit the model's sensor, {sensor}; they must count its beams from the lowest"
            )

    @property
    def beams(self) -> tuple[float, ...]:
        return look_up(rangeview.SENSORS, self.sensor, "sensor") if isinstance(self.sensor, str) else self.sensor
