"""What a model folder's `config.json` holds, and how it turns clouds into a network's input."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

import numpy as np
import torch
from pydantic import BeforeValidator, Field, PositiveFloat, SerializeAsAny, model_validator
from torch import Tensor

from lidar_models.datasets.own import OwnData
from lidar_models.files.clouds.unnamed import intensity_is_red
from lidar_models.metrics.profile import field_of
from lidar_models.models.architectures import ARCHITECTURES
from lidar_models.models.base import Architecture
from lidar_models.structures.cloud import Cloud
from lidar_models.structures.tiles import DEFAULT_SIZE, MAX_SCAN_POINTS, Tiles, extent_of, lies_far
from lidar_models.support.settings import Settings, look_up
from lidar_models.transforms import Voting
from lidar_models.transforms.channels import COLORS, GROUPS, INTENSITY, NORMALS, RING, TIME, XYZ, Bounds
from lidar_models.transforms.normals import estimate_normals

FORMAT_VERSION = 1
MAX_DISTANCE = 10_000  # metres from the sensor; further points are in some map's frame
INTENSITY_HEADROOM = 2  # an intensity above this many times the model's scale is on another scale


def _architecture(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    name = str(value.get("name")).lower()
    return look_up(ARCHITECTURES, name, "model").model_validate({**value, "name": name})


class ModelSettings(Settings):
    """What a recipe hands on to the models that it trains."""

    model: Annotated[SerializeAsAny[Architecture], BeforeValidator(_architecture)]
    dataset: str = "semantickitti"  # the layout that a data folder is read in
    data: OwnData = OwnData()  # how a folder in no such layout is read
    input_channels: tuple[str, ...] = XYZ + INTENSITY
    intensity_scale: PositiveFloat = 1.0  # the intensity of the strongest return, as the network sees it
    file_intensity_scale: PositiveFloat | None = None  # the same in files that do not say; by default that scale
    field_scales: dict[str, PositiveFloat] = Field(default_factory=dict)  # further inputs, each divided by its number
    signed_colors: bool = False  # whether the network sees colours from -1 to 1, not from 0 to 1
    recentre: Literal["no", "floor centre"] = "no"  # the latter: x and y to their range's middle, z to its lowest
    tile_size: PositiveFloat | None = None  # in metres, for a model of surveys
    clip: Bounds | None = None
    past_frames: int = Field(default=0, ge=0, le=100)  # earlier frames, aligned by pose, that join each cloud
    score_on: Literal["points", "cells"] = "points"  # or the network's own pixels or voxels, as some papers do
    tta: Voting = Voting()

    @model_validator(mode="after")
    def _check_input(self) -> Self:
        given = self.input_channels
        if given != sum((group for group in GROUPS if group is XYZ or group[0] in given), ()):
            others = "; ".join(", ".join(group) for group in GROUPS[1:])
            raise ValueError(f"input_channels must be x, y, z and then, in this order, any of: {others}")
        if self.clip is not None and any(self.clip[axis] >= self.clip[axis + 3] for axis in range(3)):
            raise ValueError("clip must be the lowest x, y and z, and then the highest")
        return self

    @property
    def channels(self) -> tuple[str, ...]:
        """The columns of the network's input."""
        return (*self.input_channels, *(f"field {name}" for name in self.field_scales))

    def is_survey(self, cloud: Cloud) -> bool:
        """Whether a model of scans or rooms cannot take the cloud as it is."""
        if self.recentre != "no":  # a room may be very dense
            return len(cloud) > MAX_SCAN_POINTS and extent_of(cloud) > 2 * DEFAULT_SIZE
        return lies_far(cloud) or (len(cloud) > MAX_SCAN_POINTS and not self.model.needs_sensor)

    def tiles(self, cloud: Cloud) -> Tiles | None:
        """None for a cloud that is seen whole."""
        if self.tile_size is None and not self.is_survey(cloud):
            return None
        if self.model.needs_sensor:
            raise ValueError(
                f"{self.model.name} takes no surveys, as it needs the sensor at the origin; "
                "subtract the sensor's position first, or use a model on voxels"
            )
        needed = cloud.with_fields({name: field_of(cloud, name) for name in self.field_scales})
        return Tiles(needed, self.tile_size or DEFAULT_SIZE, from_sensor=self.recentre == "no")

    def network_input(self, cloud: Cloud, past: Sequence[Cloud] = ()) -> tuple[Tensor, np.ndarray]:
        """The real returns of a cloud and its past, as float32 rows of the input channels with colours from 0 to 1.

        Also which rows those are, counting through the cloud and then each past one.
        """
        frames = [self._real_columns(cloud, None), *(self._real_columns(frame, cloud) for frame in past)]
        starts = np.cumsum([0, len(cloud), *map(len, past)])
        rows = np.concatenate([start + kept for start, (_, kept) in zip(starts, frames, strict=False)])
        values = [np.concatenate(parts) for parts in zip(*(columns for columns, _ in frames), strict=True)]
        if self.recentre == "floor centre" and len(rows):
            x, y, z = (column.astype(np.float64) for column in values[:3])
            values[:3] = x - (x.min() + x.max()) / 2, y - (y.min() + y.max()) / 2, z - z.min()
        if (distance := max(np.abs(column).max(initial=0) for column in values[:3])) > MAX_DISTANCE:
            raise ValueError(
                f"points lie up to {distance:.0f} m from the origin, past the limit of {MAX_DISTANCE} m; "
                "give them in metres, and subtract the sensor's position first"
            )
        return torch.from_numpy(np.stack(values, axis=1, dtype=np.float32)), rows

    def inputs_of(self, cloud: Cloud) -> Cloud:
        """The cloud with only the intensity, colours and normals that the model takes, which it must have."""
        if COLORS[0] not in self.input_channels and intensity_is_red(cloud):
            cloud = replace(cloud, intensity=None)
        for group, name in (INTENSITY, "intensity"), (COLORS, "colors"), (NORMALS, "normals"):
            column = getattr(cloud, name)
            if group[0] not in self.input_channels:
                cloud = cloud if column is None else replace(cloud, **{name: None})  # type: ignore[arg-type]
            elif group is not NORMALS and (column is None or _is_blank(column, cloud)):
                raise ValueError(
                    f"the model needs {', '.join(self.input_channels)}, but the cloud has no {name}, or only NaN; "
                    "name unnamed columns with --columns, or train or fine-tune one on such files"
                )
        return cloud

    def _real_columns(self, cloud: Cloud, present: Cloud | None) -> tuple[list[np.ndarray], np.ndarray]:
        """One array for each input channel, in the frame of `present` if that is given; and the rows kept."""
        cloud = self.inputs_of(cloud)
        rows = np.flatnonzero(cloud.returns(from_sensor=self.recentre == "no"))
        rings = None
        if RING[0] in self.input_channels:
            rings = self.model.rings(cloud.xyz[rows], None if cloud.rings is None else cloud.rings[rows])
        cloud = cloud if present is None else cloud.seen_from(present)
        values = [column[rows] for column in cloud.xyz.T]
        if cloud.intensity is not None:
            values.append(self._rescaled(cloud.intensity[rows], cloud.intensity_scale))
        if cloud.colors is not None:
            values.extend(_unit_colors(cloud.colors[rows]).T)
        if NORMALS[0] in self.input_channels:
            values.extend(_normals(cloud.xyz[rows], None if cloud.normals is None else cloud.normals[rows]).T)
        if TIME[0] in self.input_channels:
            values.append(np.full(len(rows), 0 if present is None else _age(cloud, present), np.float32))
        values += [] if rings is None else [rings]
        return [*values, *(field_of(cloud, name)[rows] / scale for name, scale in self.field_scales.items())], rows

    def _rescaled(self, intensity: np.ndarray, scale: float | None) -> np.ndarray:
        if scale is not None:
            return intensity * (self.intensity_scale / scale)
        sizes, scale = np.abs(intensity), self.file_intensity_scale or self.intensity_scale
        are_fractions = sizes.max(initial=0) <= 1 and scale >= 255 and (intensity % 1).any()
        # A scale that was found from data leaves out glints, so only a cloud that is mostly too strong shows another.
        too_strong = np.count_nonzero(sizes > INTENSITY_HEADROOM * scale)
        if are_fractions or too_strong > (len(sizes) / 2 if self.file_intensity_scale else 0):
            raise ValueError(
                f"intensities run from {intensity.min():g} to {intensity.max():g}, but the model takes 0 to "
                f"{scale:g}; check the file's columns, or give its --intensity-scale (such as 1 or 255)"
            )
        if self.file_intensity_scale is None:
            return intensity
        return np.clip(intensity / scale, -INTENSITY_HEADROOM, INTENSITY_HEADROOM) * self.intensity_scale


def _is_blank(column: np.ndarray, cloud: Cloud) -> bool:
    """Whether a cloud has points, but none of them has a value in this column."""
    if np.isfinite(column[:1]).any() or np.isfinite(column).any():
        return False
    return bool(replace(cloud, intensity=None).returns().any())


def _age(cloud: Cloud, present: Cloud) -> float:
    if cloud.time is None or present.time is None:
        raise ValueError("the model takes each point's age, so the cloud and its past frames need a `time`")
    return present.time - cloud.time


def _unit_colors(colors: np.ndarray) -> np.ndarray:
    low, high = colors.min(initial=0), colors.max(initial=0)
    if not 0 <= low <= high <= 255:
        raise ValueError(
            f"colours must run from 0 to 255, or as floats from 0 to 1, but run from {low:g} to {high:g}; "
            "check the file's columns, or name them with --columns"
        )
    return colors if colors.dtype.kind == "f" and high <= 1 else colors / np.float32(255)


def _normals(xyz: np.ndarray, given: np.ndarray | None) -> np.ndarray:
    """Those given, and estimates where there are none."""
    if given is None:
        return estimate_normals(xyz)
    known = np.isfinite(given).all(1, keepdims=True)
    if np.abs(given).max(initial=0, where=known) > 1.01:
        raise ValueError("normals must have unit length, but some are longer; check the file's columns")
    return given if known.all() else np.where(known, given, estimate_normals(xyz))


class ModelConfig(ModelSettings):
    format_version: int = FORMAT_VERSION
    task: str = "segment"  # a key of `tasks.TASKS`
    classes: tuple[str, ...]
    label_ids: tuple[Annotated[int, Field(ge=0, lt=2**16)], ...]  # what stands for each class in a result file

    def own_data(self) -> OwnData:
        """How to read own files for scoring: as in training, or else with the values that `predict` writes."""
        values = self.classes if self.task == "detect" else self.label_ids
        classes = {name: (value,) for name, value in zip(self.classes, values, strict=True)}
        return self.data.model_copy(update={"classes": self.data.classes or classes})

    @model_validator(mode="after")
    def _check_classes(self) -> Self:
        if not self.classes and self.task != "pretrain":
            raise ValueError("a model needs one or more classes")
        if not len(self.classes) == len(set(self.classes)) == len(set(self.label_ids)) == len(self.label_ids):
            raise ValueError("classes and label_ids must be distinct, and as many of one as of the other")
        return self
