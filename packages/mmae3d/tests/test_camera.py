import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from mmae3d import camera_projection, depth_to_points, points_to_patches, points_to_pixels, resize_projection

CAMERA = camera_projection(torch.tensor([[[50.0, 0, 20], [0, 40, 10], [0, 0, 1]]]))


@given(st.integers(0, 999), st.integers(1, 30), st.integers(1, 30), st.integers(1, 7))
def test_depth_returns_to_its_own_pixel_and_patch(seed, height, width, patch):
    torch.manual_seed(seed)
    tilt, intrinsics = torch.linalg.qr(torch.randn(2, 3, 3)).Q, torch.rand(2, 3, 3).triu() * 9 + 20 * torch.eye(3)
    intrinsics[:, 2, 2] = 1
    projection = camera_projection(intrinsics, tilt=tilt)
    projection[..., 3] = torch.randn(2, 3)
    points, valid = depth_to_points(torch.rand(2, height, width) + 1, projection)
    pixels, inside = points_to_pixels(points, projection, (height, width))
    rows, columns = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
    assert (valid & inside).all()
    assert (pixels - torch.stack([columns, rows], 2)).abs().max() < 1e-3
    patches = points_to_patches(points, projection, (height, width), patch_size=patch)
    assert (patches == rows // patch * len(range(0, width, patch)) + columns // patch).all()


def test_axes_and_missing_depth():
    points, valid = depth_to_points(torch.tensor([[[2, 0, torch.nan, torch.inf, -1]]]), CAMERA)
    assert valid.tolist() == [[[True, False, False, False, False]]]
    torch.testing.assert_close(points[0, 0], torch.tensor([[-0.8, 2, 0.5]] + [[0, 0, 0]] * 4))


def test_points_behind_or_beside_the_camera_hit_nothing():
    points = torch.tensor([[[0, -1, 0], [0, 0, 0], [-0.42, 1, 0], [0.4, 1, 0], [0, 1, 0.3], [0, 1, -0.3]]])
    assert points_to_patches(points, CAMERA, (20, 40)).tolist() == [[-1] * 6]


def test_a_resized_projection_follows_the_resized_image():
    ramp = torch.stack(torch.meshgrid(torch.arange(40.0), torch.arange(20.0), indexing="xy"))[None]
    points, _ = depth_to_points(torch.ones(1, 7, 16), resize_projection(CAMERA, (20, 40), (7, 16)))
    expected = F.interpolate(ramp, (7, 16), mode="bilinear").permute(0, 2, 3, 1)
    with torch.autocast("cpu"):
        torch.testing.assert_close(points_to_pixels(points, CAMERA, (20, 40))[0], expected)


def test_real_points_land_on_pixels_of_their_own_colour(samples):
    read_image, root = pytest.importorskip("PIL.Image").open, samples / "data/sunrgbd"
    for name in ("000001", "000002", "000003"):
        cloud = torch.tensor(np.load(root / f"sunrgbd_pc_bbox_votes_50k_v1_val/{name}_pc.npz")["pc"]).float()
        image = torch.tensor(np.array(read_image(root / f"sunrgbd_trainval/image/{name}.jpg"))) / 255
        tilt, intrinsics = torch.tensor(np.loadtxt(root / f"sunrgbd_trainval/calib/{name}.txt")).view(2, 1, 3, 3).mT
        intrinsics[:, :2, 2] -= 1  # the calibration counts pixels from 1
        pixel = points_to_patches(
            cloud[None, :, :3], camera_projection(intrinsics, tilt=tilt), image.shape[:2], patch_size=1
        )[0]
        assert (pixel >= 0).all()
        assert (image.flatten(0, 1)[pixel] - cloud[:, 3:]).abs().mean() < 0.004
