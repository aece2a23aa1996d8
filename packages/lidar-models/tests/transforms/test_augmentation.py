"""Augmentation of points, and voxel sampling."""

import math

import numpy as np
import torch

from lidar_models.models.link import MinkUNet
from lidar_models.transforms import Augmentation, VoxelSampling


def test_the_published_augmentation_turns_scales_and_mirrors():
    random = np.random.default_rng(0)
    moved = torch.stack([Augmentation()(torch.eye(4), random) for _ in range(400)])
    scales = moved[:, 2, 2]
    assert 0.95 <= scales.min() < 0.96
    assert 1.04 < scales.max() <= 1.05
    torch.testing.assert_close(moved[:, :3] @ moved[:, :3].mT, scales[:, None, None] ** 2 * torch.eye(3))
    assert (moved[:, 3] == torch.tensor([0, 0, 0, 1])).all()
    assert 160 < (moved.det() < 0).sum() < 240
    assert torch.atan2(moved[:, 0, 1], moved[:, 0, 0]).histc(4, -math.pi, math.pi).min() > 70


def test_sampling_keeps_each_voxels_first_point_up_to_a_limit():
    points, random = torch.rand(500, 4), np.random.default_rng(0)
    firsts = np.unique(np.round(points[:, :3].numpy() / 0.2), axis=0, return_index=True)[1].tolist()
    assert sorted(VoxelSampling().rows(points, MinkUNet(voxel_size=0.2).voxelization, random).tolist()) == sorted(
        firsts
    )
    assert sorted(
        VoxelSampling(voxel_size=0.5).rows(points, MinkUNet(voxel_size=0.2).voxelization, random).tolist()
    ) == sorted(firsts)
    few = set(VoxelSampling(max_points=50).rows(points, MinkUNet(voxel_size=0.2).voxelization, random).tolist())
    assert len(few) == 50
    assert few < set(firsts)
