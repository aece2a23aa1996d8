from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from lidar_models import Cloud, create_model, load_recipe
from lidar_models.datasets.clips import Clip
from lidar_models.models.ptv3 import PTv3
from lidar_models.tasks.segment.learner import SegmentationBatches
from lidar_models.transforms import Augmentation, View, Voting, VoxelSampling
from lidar_models.transforms.normals import estimate_normals
from lidar_models_fixtures import TINY_PTV3

ROOM = load_recipe("ptv3-scannet")


def box_room(count=6000):
    """Points on the walls of a tilted box, and their inward normals."""
    random = np.random.default_rng(0)
    xyz, normals = random.uniform(-1, 1, (count, 3)), np.eye(3)[random.integers(3, size=count)]
    normals *= random.choice([-1, 1], (count, 1))
    turn = np.linalg.qr(random.normal(size=(3, 3)))[0]
    return np.where(normals, -normals, xyz) @ turn, normals @ turn


def test_estimated_normals_face_into_a_room_anywhere_on_earth():
    xyz, normals = box_room()
    agreement = (estimate_normals(xyz + np.array([5e5, 4e6, 30])) * normals).sum(1)
    assert np.median(agreement) > 0.9999
    assert (agreement > 0.7).mean() > 0.97
    assert [estimate_normals(xyz[:count]).shape for count in (0, 1, 2)] == [(0, 3), (1, 3), (2, 3)]


def test_a_room_is_recentred_and_gets_the_normals_it_lacks():
    (xyz, normals), colors = box_room(), np.random.default_rng(0).integers(256, size=(6000, 3), dtype=np.uint8)
    points, _ = ROOM.network_input(Cloud(xyz + np.array([5e5, 4e6, 30]), colors=colors, normals=normals))
    low, high = points[:, :3].aminmax(dim=0)
    assert_close(torch.stack([*(low + high)[:2], low[2]]), torch.zeros(3))
    assert_close(points[:, 3:].double(), torch.from_numpy(np.hstack([colors / 255, normals])), rtol=0, atol=1e-6)
    for scale in (1, 255):
        estimated, _ = ROOM.network_input(Cloud.from_rows(np.hstack([xyz, colors / scale])))
        assert_close(estimated[:, :6], points[:, :6])
        assert (estimated[:, 6:] * points[:, 6:]).sum(1).median() > 0.999
    corner = Cloud(np.eye(4, 3), colors=colors[:4], normals=np.eye(4, 3))
    assert len(ROOM.network_input(corner)[1]) == 4  # in a room, (0, 0, 0) is a place like any other
    for bad, message in [
        (Cloud(xyz), "has no colors"),
        (Cloud(xyz, colors=colors * 257.0), "0 to 255"),
        (replace(corner, normals=9 * corner.normals), "unit length"),
    ]:
        with pytest.raises(ValueError, match=message):
            ROOM.network_input(bad)


def test_signed_colors():
    model = create_model("ptv3-scannet", settings=TINY_PTV3 | {"signed_colors": True})
    seen, points = [], torch.rand(20, 9)
    model.network.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    model(points)
    assert_close(seen[0], torch.cat([points[:, :3], points[:, 3:6] * 255 / 127.5 - 1, points[:, 6:]], dim=1))


@given(seed=st.integers(0, 999))
def test_normals_stay_normal_and_colors_in_range(seed):
    rigid = ROOM.augmentation.model_copy(update={"jitter": 0, "elastic": (), "tilt": 40})
    points = torch.cat([torch.randn(30, 2), torch.zeros(30, 1), torch.rand(30, 3), torch.eye(3)[[2] * 30]], dim=1)
    before, out = points.clone(), rigid(points, np.random.default_rng(seed), ROOM.input_channels)
    assert torch.equal(points, before)
    assert_close((out[:, :3] * out[:, 6:]).sum(1), torch.zeros(30))
    assert_close(out[:, 6:].norm(dim=1), torch.ones(30))
    assert 0 <= out[:, 3:6].min() <= out[:, 3:6].max() <= 1


def test_jitter_clip_and_elastic_distortion():
    still, random = {"rotate": False, "scale": (1, 1), "flip": False}, np.random.default_rng(0)
    points = torch.rand(20_000, 4) * 6
    moves = Augmentation(jitter=0.005, **still)(points, random) - points
    assert moves[:, :3].std() == pytest.approx(0.005, rel=0.03)
    assert moves.abs().max() <= 0.02001
    assert_close(Augmentation(**still)(points, random, clip=(1, 1, 1, 2, 2, 2))[:, :3], points[:, :3].clamp(1, 2))
    pairs = torch.cat([points, points + 0.005])
    first, second = (Augmentation(elastic=[(0.2, 0.4)], **still)(pairs, random) - pairs)[:, :3].chunk(2)
    assert 0.035 < first.std() < 0.4 * (19 / 81) ** 1.5  # that of the twice-blurred noise at the grid's nodes
    assert (first - second).std() < 0.002


def test_random_picks_and_sphere_crops():
    points, network = torch.rand(3000, 3), PTv3(voxel_size=0.1)
    cells = (points.double() / 0.1).floor()
    picks = [
        VoxelSampling(pick="random").rows(points, network.voxelization, np.random.default_rng(seed))
        for seed in range(2)
    ]
    assert not torch.equal(*picks)
    assert all(torch.equal(cells[rows], cells.unique(dim=0)) for rows in picks)
    everything = VoxelSampling().rows(points, network.voxelization, np.random.default_rng(0))
    ball = VoxelSampling(crop="sphere", max_share=0.25).rows(points, network.voxelization, np.random.default_rng(0))
    assert len(ball) == np.ceil(len(everything) / 4)
    nearest = torch.cdist(points[ball].double(), points[everything].double()).argsort(1)[:, : len(ball)]
    assert set(ball.tolist()) in [set(rows) for rows in everything[nearest].tolist()]


@pytest.mark.parametrize(("chance", "members"), [(0, [{0}, {1}, {2}]), (1, [{0, 1}, {2}])])
def test_mix3d_merges_pairs_with_one_row_for_each_cell(chance, members):
    random = np.random.default_rng(0)
    clips = [Clip(Cloud.from_rows(random.random((200, 4))), (), np.full(200, label)) for label in range(3)]
    recipe = load_recipe("ptv3-nuscenes", {"batch_size": 3, "mix3d": chance, "model.voxel_size": 0.3})
    recipe = load_recipe(recipe, {"augmentation": {"rotate": False, "flip": False}})
    points, batch, labels, weight = SegmentationBatches(clips, recipe, recipe.config(), 0, 1)[0]
    assert [len(labels[batch == cloud].unique()) for cloud in batch.unique()] == list(map(len, members))
    assert len(torch.cat([batch[:, None], (points[:, :3].double() / 0.3).floor()], dim=1).unique(dim=0)) == len(points)
    assert weight == 1


def test_voting_sums_probabilities_over_the_fragments_of_every_view():
    points, weight = torch.rand(300, 4) + 0.01, torch.randn(4, 5)

    def network(rows):  # depends on the whole fragment
        return (rows + rows.square().mean(0)) @ weight

    def members(rows, size):
        cells = list(map(tuple, (rows[:, :3].double() / size).floor().tolist()))
        return [[row for row, other in enumerate(cells) if other == cell] for cell in set(cells)]

    groups = members(points, 0.1)
    groups.sort(key=lambda group: (points[group[0], :3].double() / 0.1).floor().tolist())
    thinned, sums = points[[group[0] for group in groups]], torch.zeros(len(groups), 5)
    x, y, z, intensity = thinned.T
    for view in thinned, torch.stack([-1.1 * y, 1.1 * x, 1.1 * z, intensity], dim=1):
        voxels = members(view, 0.25)
        for index in range(max(map(len, voxels))):
            rows = [voxel[index % len(voxel)] for voxel in voxels]
            sums[rows] += network(view[rows]).softmax(1)
    voting = Voting(views=[View(), View(turn=90, scale=1.1)], thinning=0.1)
    result = voting.logits(network, points, ("x", "y", "z", "intensity"), PTv3(voxel_size=0.25).voxelization).exp()
    for group, expected in zip(groups, sums, strict=True):
        assert_close(result[group], expected.expand(len(group), -1))


def test_the_published_numbers_of_views():
    counts = {name: len(load_recipe(f"ptv3-{name}").tta.views) for name in ("nuscenes", "waymo", "scannet", "s3dis")}
    assert counts == {"nuscenes": 10, "waymo": 4, "scannet": 13, "s3dis": 10}
