"""Choosing the points that a training step sees."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

from lidar_models.support.settings import Settings
from linkconv import voxelize_cells

DROPPED_SHARE = 0.2


class Voxelization(NamedTuple):
    """How a network puts points into voxels, which sampling and test-time augmentation follow."""

    cells: Callable[[Tensor, float], Tensor]  # from points and a voxel size to integer cells (N, 3)
    voxel_size: float | None  # in metres; None for a network without cubic voxels


class VoxelSampling(Settings):
    """The settings of grid sampling, which keeps one point of each voxel, so that the loss counts voxels.

    Args:
        dropout: the probability that a fifth of the points go first.
        voxel_size: in metres. The network's is used if that is finer, or this is not given.
        pick: which point of a voxel stays.
        max_points: that are left after cropping.
        max_share: of the voxels that are left after cropping.
        crop: "random" points, or the "sphere" around a random one.

    Example:
        >>> network = Voxelization(lambda points, size: (points[:, :3] // size).long(), voxel_size=1.0)
        >>> points = torch.tensor([[0.1, 0, 0], [0.2, 0, 0], [5, 0, 0]])
        >>> VoxelSampling().rows(points, network, np.random.default_rng(0))
        tensor([0, 2])
    """

    dropout: float = Field(default=0.0, ge=0, le=1)
    voxel_size: PositiveFloat | None = None
    pick: Literal["first", "random"] = "first"
    max_points: PositiveInt | None = 80_000
    max_share: float = Field(default=1.0, gt=0, le=1)
    crop: Literal["random", "sphere"] = "random"

    def rows(self, points: Tensor, network: Voxelization, random: np.random.Generator) -> Tensor:
        """The rows of `points` that a training step sees."""
        rows = torch.arange(len(points))
        if self.dropout and random.random() < self.dropout:
            rows = rows[np.flatnonzero(random.random(len(rows)) >= DROPPED_SHARE)]
        if self.pick == "random":
            rows = rows[random.permutation(len(rows))]
        rows = self.thinned(points, rows, network)
        most = min(int(np.ceil(self.max_share * len(rows))), self.max_points or len(rows))
        if len(rows) <= most:
            return rows
        if self.crop == "random":
            return rows[np.sort(random.choice(len(rows), most, replace=False))]
        xyz = points[rows, :3]
        distances = (xyz - xyz[random.integers(len(rows))]).square().sum(1).numpy()
        return rows[np.sort(distances.argpartition(most)[:most])]

    def thinned(self, points: Tensor, rows: Tensor, network: Voxelization) -> Tensor:
        """The first of `rows` in each voxel."""
        size = min(filter(None, (self.voxel_size, network.voxel_size)), default=None)
        return rows if size is None else rows[first_rows(network.cells(points, size).index_select(0, rows))[0]]


def first_rows(cells: Tensor) -> tuple[Tensor, Tensor]:
    """Each voxel's first row, and each row's voxel."""
    voxels, inverse = voxelize_cells(cells, torch.arange(len(cells), device=cells.device)[:, None], reduce="first")
    return voxels.features[:, 0], inverse
