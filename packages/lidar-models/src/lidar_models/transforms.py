"""Augmentations and sampling. They act on rows of x, y, z and features, and draw from the generator they are given."""

import math

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

from lidar_models.models.voxels import nearest_cells
from lidar_models.settings import Settings
from linkconv import voxelize_cells


class Augmentation(Settings):
    """In order: a turn about z, one scale factor, mirrors, a shift, and a gain on the intensity."""

    rotate: bool = True
    scale: tuple[PositiveFloat, PositiveFloat] = (0.95, 1.05)
    flip: bool = True  # x and y, each with probability ½
    shift: float = Field(default=0.0, ge=0)  # standard deviation along each axis, in metres
    intensity_gain: float = Field(default=0.0, ge=0, lt=1)  # the factor is uniform within 1 ± this

    def __call__(self, points: Tensor, random: np.random.Generator) -> Tensor:
        angle = random.uniform(0, 2 * math.pi) if self.rotate else 0.0
        cos, sin = math.cos(angle), math.sin(angle)
        matrix = np.eye(points.shape[1])
        matrix[:3, :3] = np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]]) * random.uniform(
            min(self.scale), max(self.scale)
        )
        if self.flip:
            matrix[:, :2] *= random.choice([-1, 1], 2)
        matrix[3:4, 3:4] = random.uniform(1 - self.intensity_gain, 1 + self.intensity_gain)
        offset = np.pad(random.normal(0, self.shift, 3), (0, points.shape[1] - 3))
        with torch.autocast("cpu", enabled=False):
            return torch.addmm(points.new_tensor(offset), points, points.new_tensor(matrix))


class VoxelSampling(Settings):
    """Keeps the first point of each voxel, so that the loss counts voxels; and of those a random `max_points`."""

    voxel_size: PositiveFloat | None = None  # the network's is used if that is finer, or this is not given
    max_points: PositiveInt | None = 80_000

    def rows(self, points: Tensor, network_voxel_size: float | None, random: np.random.Generator) -> Tensor:
        rows, size = torch.arange(len(points)), min(filter(None, (self.voxel_size, network_voxel_size)), default=None)
        if size is not None:
            rows = voxelize_cells(nearest_cells(points, size), rows[:, None], reduce="first")[0].features[:, 0]
        if self.max_points is not None and len(rows) > self.max_points:
            rows = rows[np.sort(random.choice(len(rows), self.max_points, replace=False))]
        return rows
