"""CenterPoint's settings, and the sizes that follow from them."""

import math
from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from lidar_models.metrics.profile import Profile
from lidar_models.models.base import Architecture
from lidar_models.models.voxels import fitted_gains

MAX_MAP_CELLS = 2048**2
NUSCENES_GROUPS = (
    ("car",),
    ("truck", "construction_vehicle"),
    ("bus", "trailer"),
    ("barrier",),
    ("motorcycle", "bicycle"),
    ("pedestrian", "traffic_cone"),
)


class CenterPointSettings(Architecture):
    """The settings of `CenterPoint`. The defaults are the published LinK detector.

    Lists hold a value for each stage or level, finest first. The map is the bird's-eye view (BEV).

    Args:
        bounds: the lowest x, y and z, then the highest, in metres. Points outside are dropped.
        voxel_edges: metres along x, y and z.
        input_gains: factors for the first input channels.
        stage_channels: the width of each sparse stage. With n stages, a map cell is 2ⁿ⁻¹ voxels wide.
        stage_blocks: the residual blocks of a stage; one number, or one for each.
        link: whether a stage has the LinK branch; one value, or one for each.
        block_range: blocks along each axis of LinK's window.
        block_size: cells along each axis of a block.
        groups: LinK's channels that share a frequency.
        neck_channels: the width of each level of the neck.
        neck_depth: the convolutions of a level; one number, or one for each.
        neck_out_channels: what each level hands to the head.
        head_channels: the width of the layers that all tasks share.
        head_depth: their number.
        branch_channels: the hidden width of each branch of a task.
        class_groups: the class names that share a task. A class in no group gets its own.
        single_task: whether all classes share one task.
        velocity: whether boxes get a velocity.
        min_radius: of a peak in the target heat map, in map cells.
        box_weight: of the box loss, beside 1 for the heat map's.
        velocity_weight: beside 1 for the rest of a box.
        min_score: that a cell must exceed to be a candidate.
        margin: metres beyond the bounds where a detection's centre may lie.
        max_candidates: for each cloud and task, before NMS.
        nms_iou: for NMS across the classes of a task.
        max_kept: the detections for each cloud and task.

    Example:
        >>> CenterPointSettings().grid_shape, CenterPointSettings().map_shape
        ((1440, 1440, 40), (180, 180))
    """

    task = "detect"
    summary = ("link", "voxel_edges", "stage_channels", "neck_channels")
    name: str = "centerpoint"

    bounds: tuple[float, float, float, float, float, float] = (-54, -54, -5, 54, 54, 3)
    voxel_edges: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (0.075, 0.075, 0.2)
    input_gains: tuple[float, ...] | None = None
    voxel_rule: Literal["floor, mean of all points"] = "floor, mean of all points"  # for whoever reads a config

    stage_channels: tuple[PositiveInt, ...] = Field(default=(16, 32, 64, 128), min_length=1)
    stage_blocks: NonNegativeInt | tuple[NonNegativeInt, ...] = 2
    link: bool | tuple[bool, ...] = True
    block_range: PositiveInt = 3
    block_size: PositiveInt = 7
    groups: PositiveInt = 2

    neck_channels: tuple[PositiveInt, ...] = Field(default=(128, 256), min_length=1)
    neck_depth: PositiveInt | tuple[PositiveInt, ...] = 6
    neck_out_channels: PositiveInt = 256
    head_channels: PositiveInt = 64
    head_depth: PositiveInt = 1
    branch_channels: PositiveInt = 64
    class_groups: tuple[tuple[str, ...], ...] = NUSCENES_GROUPS
    single_task: bool = False
    velocity: bool = True

    min_radius: NonNegativeInt = 2
    box_weight: NonNegativeFloat = 0.25
    velocity_weight: NonNegativeFloat = 0.2

    min_score: float = Field(default=0.1, ge=0, lt=1)
    margin: NonNegativeFloat = 7.2
    max_candidates: PositiveInt = 1000
    nms_iou: float = Field(default=0.2, ge=0, le=1)
    max_kept: PositiveInt = 83

    @model_validator(mode="after")
    def _check(self) -> Self:
        if any(self.bounds[axis] >= self.bounds[axis + 3] for axis in range(3)):
            raise ValueError("bounds must be the lowest x, y and z, and then the highest")
        for name in "stage_blocks", "link", "neck_depth":
            self.each(name)
        grouped = [name for group in self.class_groups for name in group]
        if repeated := [name for name in grouped if grouped.count(name) > 1]:
            raise ValueError(f"class_groups names {repeated[0]!r} twice")
        if math.prod(self.map_shape) > MAX_MAP_CELLS:
            raise ValueError(
                f"the map would have {self.map_shape[0]} x {self.map_shape[1]} cells, past the limit of "
                f"{MAX_MAP_CELLS:,}; use narrower bounds, larger voxel_edges or more stages"
            )
        return self

    def fitted(self, data: Profile, channels: Sequence[str], tile_size: float | None) -> dict[str, Any]:
        """Bounds that hold the points and boxes; and coarser voxels, if the map would else be much larger."""
        spans = np.array([[data.span(rows[:, axis], 0.995) for axis in range(3)] for rows in data.places])
        lows, highs = spans[..., 0].min(0).tolist(), spans[..., 1].max(0).tolist()
        if tile_size is not None:
            lows[:2], highs[:2] = [-tile_size / 2] * 2, [tile_size / 2] * 2
        x, y, z = ((highs[axis] - lows[axis]) / edge for axis, edge in enumerate(self.voxel_edges))
        across = max(1, math.sqrt(x * y / (2 * self.grid_shape[0] * self.grid_shape[1])))
        factors = across, across, max(1, z / (2 * self.grid_shape[2]))
        edges = tuple(round(edge * factor, 5) for edge, factor in zip(self.voxel_edges, factors, strict=True))
        gains = fitted_gains(self.input_gains, data, channels)
        return {"bounds": (*lows, *highs), "voxel_edges": edges, "velocity": False, "input_gains": gains}

    def each(self, name: str) -> tuple[int, ...]:
        """A setting's value for each stage of the backbone, or each level of the neck."""
        widths = "neck_channels" if name.startswith("neck_") else "stage_channels"
        values, count = getattr(self, name), len(getattr(self, widths))
        if isinstance(values, tuple) and len(values) != count:
            raise ValueError(f"{name} needs one value, or as many as {widths} has ({count}), but has {len(values)}")
        return values if isinstance(values, tuple) else (values,) * count

    def tasks(self, classes: Sequence[str]) -> list[list[int]]:
        """The labels of each task: the groups that have any of the classes, then each other class alone."""
        if self.single_task:
            return [list(range(len(classes)))]
        groups = [[classes.index(name) for name in group if name in classes] for group in self.class_groups]
        alone = [[label] for label in range(len(classes)) if not any(label in group for group in groups)]
        return [group for group in groups if group] + alone

    @property
    def stride(self) -> int:
        """Voxels along the edge of a map cell."""
        return 2 ** (len(self.stage_channels) - 1)

    @property
    def cell_edges(self) -> tuple[float, float]:
        """A map cell's metres along x and y."""
        return self.voxel_edges[0] * self.stride, self.voxel_edges[1] * self.stride

    @property
    def grid_shape(self) -> tuple[int, int, int]:
        """Voxels along x, y and z, counted as `linkconv.voxelize` does."""
        low, high = self.bounds[:3], self.bounds[3:]
        x, y, z = (math.ceil((high[axis] - low[axis]) / self.voxel_edges[axis] * (1 - 1e-7)) for axis in range(3))
        return x, y, z

    @property
    def map_shape(self) -> tuple[int, int]:
        """The map's rows, which run along y, and its columns."""
        return -(-self.grid_shape[1] // self.stride), -(-self.grid_shape[0] // self.stride)
