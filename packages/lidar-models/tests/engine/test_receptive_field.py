import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from lidar_models import create_model, load_recipe
from lidar_models.pictures.receptive_field import (
    ReceptiveField,
    busy_place,
    draw_receptive_fields,
    gradient_magnitudes,
    receptive_field,
)
from lidar_models.structures.cloud import Cloud
from lidar_models.tasks.detect.predictor import Detector
from lidar_models.tasks.segment.predictor import Segmenter
from lidar_models_fixtures import TINY_PTV3, PointNetwork
from linkconv import SparseConv3d, SparseTensor, SubmanifoldConv3d

DETECTOR = {"bounds": (0, -8, -2, 24, 8, 2), "voxel_edges": (0.25, 0.25, 0.5), "stage_channels": (16, 16)}
DETECTOR |= {"stage_blocks": 1, "neck_channels": (4,), "neck_depth": 1, "neck_out_channels": 4, "single_task": True}


@pytest.fixture(scope="module")
def ground():
    """A level grid of 28 × 12 m, which reaches past the detector's bounds, after a row that is no return."""
    x, y = np.mgrid[-1.875:26:0.25, -5.875:6:0.25].reshape(2, -1)
    rows = np.stack([x, y, -1.2 + 0 * x, np.random.default_rng(0).random(len(x))], axis=1)
    return Cloud.from_rows(np.vstack([[np.nan] * 4, rows]), intensity_scale=1)


def detector(link):
    settings = {"model": DETECTOR | {"link": link}, "input_channels": ["x", "y", "z", "intensity"], "past_frames": 0}
    return Detector(load_recipe("link-centerpoint-nuscenes", settings).config())


def test_one_convolution_has_its_weights_as_its_field():
    coords = torch.ones(2, 5, 5, 5).nonzero()
    layer, x = SubmanifoldConv3d(2, 1), SparseTensor(torch.randn(250, 2), coords)
    expected = torch.zeros(2, 5, 5, 5)
    expected[1, 1:4, 1:4, 1:4] = layer.weight.detach()[..., 0].norm(dim=3)
    with torch.no_grad():
        torch.testing.assert_close(gradient_magnitudes(layer, x, 125 + 62).float(), expected.flatten())
    assert layer.training
    assert layer.weight.grad is None


def test_a_strided_site_is_a_whole_column():
    coords = torch.ones(1, 7, 7, 4).nonzero()
    x, layer = SparseTensor(torch.randn(196, 1), coords), nn.Sequential(SparseConv3d(1, 3, 3, stride=2, padding=1))
    reached = gradient_magnitudes(layer, x, coords.tolist().index([0, 4, 2, 0]), stride=2) > 0
    assert torch.equal(reached, (coords[:, 1:3] - torch.tensor([4, 2])).abs().amax(1) <= 1)


def test_radius_holds_its_share():
    xyz = np.array([[4.0, 5, 0], [1, 1, 9], [1, 2, 0], [9, 9, 9]])
    field = ReceptiveField(np.array([1.0, 1, 0]), xyz, np.array([1.0, 6, 3, 0]))
    assert [field.radius(share) for share in (0.5, 0.9, 1)] == [0, 1, 5]
    assert (field.reached, field.shares[1]) == (3, 0.6)


def test_link_sees_further_than_the_baseline(ground, tmp_path):
    models = {"LinK $1$": detector(True), "baseline": detector(False)}
    link, plain = draw_receptive_fields(models, ground, tmp_path / "a.png", place=(12.1, 0.1)).values()
    np.testing.assert_allclose(plain.site, [12.125, 0.125, -1.2])
    assert np.abs(plain.xyz - plain.site)[plain.magnitudes > 0].max() == 8 * 0.25  # 3 + 1 + 2 × 2 voxels
    assert link.radius(1) > 3 * plain.radius(1)
    pixels = np.asarray(Image.open(tmp_path / "a.png").convert("RGB")).astype(int)
    coloured = np.ptp(pixels[:, : 2 * 580], axis=2) > 30
    assert coloured[:, :580].sum() > 2 * coloured[:, 580:].sum() > 0


@pytest.mark.parametrize("recipe", ["link-semantickitti", "minkunet-semantickitti", "ptv3-semantickitti"])
def test_a_segmenter_has_the_gradient_of_its_own_logits(ground, recipe):
    settings = TINY_PTV3 if recipe.startswith("ptv3") else {"model.channels": 16, "model.voxel_size": 0.5}
    model = Segmenter(load_recipe(recipe, settings).config())
    rows = np.flatnonzero((ground.xyz[:, :2] % 0.5 == 0.125).all(1))
    cloud = Cloud(ground.xyz[rows], ground.intensity[rows])
    field = receptive_field(model, cloud, (12.1, 0.1))
    points = model.config.network_input(cloud)[0].requires_grad_()  # one to a voxel, in the voxels' order
    np.testing.assert_allclose(field.xyz, cloud.xyz)
    model.eval()(points)[np.abs(cloud.xyz - [12.125, 0.125, -1.2]).sum(1).argmin()].norm().backward()
    np.testing.assert_allclose(field.magnitudes, points.grad.double().norm(dim=1), rtol=1e-4, atol=1e-12)
    assert field.reached > 27


def test_the_default_place_is_on_something(ground):
    wall = np.random.default_rng(0).uniform([22.2, 2.2, -1], [22.4, 3.8, 1], (300, 3))
    x, y = busy_place(np.vstack([ground.xyz[1:], wall]))
    assert (x, y) == pytest.approx((22.3, 3), abs=0.3)
    assert 0 < receptive_field(detector(False), ground).site[0] < 24


def test_what_has_no_field_is_refused(ground):
    with pytest.raises(ValueError, match=r"no point within 2 m of \(-2, 0\)"):
        receptive_field(detector(False), ground, (-2, 0))
    with pytest.raises(ValueError, match="sees none of the cloud's points"):
        receptive_field(detector(False), Cloud.from_rows([[-5.0, 0, 0, 0]]))
    with pytest.raises(ValueError, match="this is a PointNetwork"):
        receptive_field(Segmenter(create_model("minkunet-semantickitti").config, PointNetwork()), ground)
