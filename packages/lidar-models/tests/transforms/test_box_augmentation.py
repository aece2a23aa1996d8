"""Augmentation that moves boxes with their points."""

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from lidar_models import load_recipe
from lidar_models.datasets import Boxes
from lidar_models.transforms import Augmentation
from rangeview import points_in_boxes


@given(seed=st.integers(0, 999), flip=st.sampled_from([True, "y", False]))
def test_boxes_keep_their_points_and_velocities(seed, flip):
    box = Boxes(np.array([[5, -3, 1, 4, 2, 1.5, 0.3]], np.float32), np.array([0]), velocities=np.array([[1.0, 2.0]]))
    points = torch.tensor([5.0, -3, 1, 0]) + 3 * torch.rand(500, 4, generator=torch.Generator().manual_seed(0)) - 1.5
    points[0, :3], points[1, :3] = torch.tensor([6, -1, 1]), torch.tensor([5 + np.cos(0.3), -3 + np.sin(0.3), 1])
    change = Augmentation(flip=flip, scale=(0.5, 2), shift=3, max_turn=100)
    after, moved = change.with_boxes(points, box, np.random.default_rng(seed))
    inside = [points_in_boxes(p, torch.from_numpy(b.boxes)) for p, b in ((points, box), (after, moved))]
    assert torch.equal(*inside)
    assert 50 < (inside[0] == 0).sum() < 450
    (in_a_second, ahead), (*_, length, _, _, yaw) = after[:2, :2].numpy() - moved.boxes[0, :2], moved.boxes[0]
    np.testing.assert_allclose(in_a_second, moved.velocities[0], atol=1e-4)
    np.testing.assert_allclose(ahead, length / 4 * np.array([np.cos(yaw), np.sin(yaw)]), atol=1e-4)


def test_a_front_view_stays_in_front():
    change, random = load_recipe("lasernet-kitti").augmentation, np.random.default_rng(0)
    x, y = torch.cat([change(torch.tensor([[1.0, 1, 0, 0]]), random) for _ in range(200)])[:, :2].T
    angles = torch.atan2(y, x).rad2deg()
    assert 3.5 < (angles.abs() - 45).abs().max() <= 4.001
    assert 70 < (angles < 0).sum() < 130
