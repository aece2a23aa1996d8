"""The inputs: real ones if LIDAR_SAMPLES is set, and else simulated."""

import functools
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

import linkconv
from lidar_models import read_cloud
from lidar_models.simulator import simulate_sequence
from lidar_models.simulator.rooms import simulate_room

SAMPLES = Path(os.environ.get("LIDAR_SAMPLES", "samples"), "data")


@dataclass(frozen=True, eq=False)
class Input:
    name: str
    points: Tensor  # (N, 4)
    channels: int  # for the ops that take features
    clouds: int = 1  # of equal size, one after another

    @functools.cached_property
    def batch(self) -> Tensor:
        return torch.arange(self.clouds).repeat_interleave(len(self.points) // self.clouds)

    @functools.cached_property
    def xyz(self) -> Tensor:
        """(B, N, 3)."""
        return self.points[:, :3].reshape(self.clouds, -1, 3).contiguous()

    @functools.cached_property
    def coords(self) -> Tensor:
        """Voxels of 5 cm, from 0."""
        coords = linkconv.voxelize(self.points, 0.05, batch=self.batch)[0].coords
        return coords - coords.amin(0)

    def features(self, channels: int | None = None) -> Tensor:
        return torch.randn(len(self.coords), channels or self.channels, requires_grad=True)


def inputs() -> list[Input]:
    sparse, dense = _scan("nuscenes", "hdl32e"), _scan("semantickitti", "hdl64e")
    nearest = (dense[:, :3] - dense[len(dense) // 2, :3]).norm(dim=1).argsort()[:1000].sort().values
    street = [dense + torch.tensor([7.0 * copy, 0, 0.01 * copy, 0]) for copy in range(-5, 5)]
    turned = [sparse * torch.tensor([x, y, 1, 1]) for x in (1, -1) for y in (1, -1)]
    return [
        Input("1,000 points", dense[nearest], 20),
        Input("32 beams", sparse, 32),
        Input("room", _room(), 48),
        Input("64 beams", dense, 64),
        Input("batch of 4", torch.cat(turned), 33, 4),
        Input("tenfold", torch.cat(street), 16),
    ]


def _scan(folder: str, sensor: str) -> Tensor:
    if not (files := sorted((SAMPLES / folder).rglob("*.bin"))):
        return torch.from_numpy(next(simulate_sequence(0, sensor=sensor)).points)
    cloud = read_cloud(files[0])
    return torch.from_numpy(
        np.column_stack([cloud.xyz, cloud.intensity / (cloud.intensity_scale or 1)])[cloud.returns()]
    )


def _room() -> Tensor:
    files = sorted((SAMPLES / "sunrgbd").rglob("*_pc.npz"))
    view = read_cloud(files[0]) if files else next(simulate_room(0))
    return torch.from_numpy(np.column_stack([view.xyz, view.colors[:, 1] / 255])).float()
