import itertools
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from lidar_models import create_model, evaluate, train
from lidar_models.models.detection import BoxBatch
from lidar_models.models.detr import DecoderLayer, match, set_class_loss
from lidar_models.models.detr3d import DETR3D
from lidar_models.models.detr3d.predictions import Predictions, detections, set_losses
from lidar_models.models.detr3d.settings import LossWeights
from lidar_models.structures.boxes import Boxes
from lidar_models.transforms.cropping import cuboid_crop
from synthetic_datasets import write_scannet

TINY = {
    "points": 300,
    "tokens": 32,
    "queries": 16,
    "width": 16,
    "neighbours": 8,
    "encoder_depth": 1,
    "decoder_depth": 2,
}
RECIPES = ["3detr-sunrgbd", "3detr-scannet", "3detr-sunrgbd-small"]


@given(owners=st.lists(st.integers(0, 2), max_size=4))
def test_the_matcher_finds_the_cheapest_assignment(owners):
    owners, costs = torch.tensor(owners, dtype=torch.int64), torch.rand(2, 5, 4)
    found = match(lambda cloud, rows: costs[..., rows], owners)
    assert torch.equal(found.cloud, owners[found.target])
    for layer, cloud in itertools.product(range(2), range(3)):
        rows, mine = (owners == cloud).nonzero()[:, 0], (found.layer == layer) & (found.cloud == cloud)
        best = min(costs[layer, list(queries), rows].sum() for queries in itertools.permutations(range(5), len(rows)))
        assert_close(costs[layer, found.query[mine], found.target[mine]].sum(), best)
        assert found.target[mine].sort().values.tolist() == rows.tolist()


def test_the_class_loss_is_torchs_weighted_mean_for_each_layer():
    logits, labels = torch.randn(2, 1, 6, 4), torch.tensor([2, -1])
    found = match(lambda cloud, rows: -torch.eye(3, 2).repeat(2, 2, 1), torch.tensor([0, 0]), repeats=2)
    targets, weights = torch.tensor([2, -1, 3, 2, -1, 3]), torch.tensor([1, 1, 1, 0.1])
    expected = sum(F.cross_entropy(layer[0], targets, weights, ignore_index=-1) for layer in logits)
    assert_close(set_class_loss(logits, found, labels, 0.1), expected)


def test_the_decoder_layer_equals_torchs_where_there_are_no_positions():
    ours = DecoderLayer(16, 4, 24, 0)
    theirs = torch.nn.TransformerDecoderLayer(16, 4, 24, 0, batch_first=True, norm_first=True)
    for mine, other in (ours.among, theirs.self_attn), (ours.cross, theirs.multihead_attn):
        other.in_proj_weight.data = torch.cat([mine.query.weight, mine.key.weight, mine.value.weight])
        other.in_proj_bias.data = torch.cat([mine.query.bias, mine.key.bias, mine.value.bias])
        other.out_proj.load_state_dict(mine.out.state_dict())
    theirs.linear1, theirs.linear2 = ours.feed[0], ours.feed[3]
    x, memory = torch.randn(2, 5, 16), torch.randn(2, 9, 16)
    assert_close(ours(x, 0 * x, memory, 0 * memory), theirs(x, memory))


def perfect(boxes, chances, bins=12):
    """Predictions of exactly these boxes, each with points at its centre."""
    nearest = (boxes[:, 6] / (math.tau / bins)).round()
    rests = ((boxes[:, 6] - nearest * math.tau / bins) / (math.pi / bins))[:, None].expand(-1, bins)
    parts = (chances + 1e-12).log(), boxes[:, :3], boxes[:, 3:6], 30.0 * F.one_hot(nearest.long() % bins, bins), rests
    return Predictions(
        *(part[None, None] for part in parts), boxes[:, :3].repeat(5, 1)[None], *torch.full((2, 1, 3), 4.0)
    )


@given(yaws=st.lists(st.floats(-3.14, 3.14), min_size=1, max_size=4))
def test_the_labels_themselves_cost_nothing_and_decode_back(yaws):
    boxes = torch.tensor([[3.0 * i, 1, 0, 1.5, 0.8, 1, yaw] for i, yaw in enumerate(yaws)])
    labels, settings = torch.arange(len(yaws)) % 2, DETR3D(emit="best class", weights=LossWeights(giou=0))
    out = perfect(boxes, F.one_hot(labels, 3))
    objects = BoxBatch(boxes.flip(0), labels.flip(0), 0 * labels)
    assert sum(set_losses(settings, out, objects).values()) < 1e-4
    moved = set_losses(settings, out._replace(centers=out.centers + torch.tensor([0.2, 0, 0])), objects)
    assert moved["center"] == pytest.approx(5 * 0.2 / 4, rel=1e-4)
    found = detections(settings, out)
    assert_close(found.boxes, boxes, rtol=0, atol=1e-5)
    assert torch.equal(found.labels, labels)


def test_decoding_drops_empty_unsure_and_repeated_boxes():
    boxes = torch.tensor([[x, 0, 0, 1, 1, 1, 0.0] for x in (0, 0.1, 0.1, 5, 9)])
    chances = torch.tensor([[0.6, 0.2, 0.2], [0.5, 0.1, 0.4], [0.1, 0.4, 0.5], [0.03, 0.01, 0.96], [0.9, 0, 0.1]])
    out = perfect(boxes, chances)
    found = detections(DETR3D(), out._replace(xyz=out.xyz[:, :-1]))
    assert_close(found.scores, torch.tensor([0.48, 0.2, 0.16, 0.05]))
    assert found.labels.tolist() == [0, 1, 1, 0]


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_cloud_does_not_depend_on_its_batch_mates(recipe):
    model, points = create_model(recipe, settings={"model": TINY}).eval(), 2 * torch.rand(500, 3)
    together = model(torch.cat([torch.zeros(1, 3), points]), torch.tensor([0] + [2] * 500))
    assert_close(together.boxes[:, 2], model(points).boxes[:, 0], rtol=0, atol=1e-4)
    assert torch.equal(model(points).logits, model(points).logits)
    assert bool(together.boxes[..., 6].any()) == ("scannet" not in recipe)


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("sizes", [(0,), (1,), (100, 0, 1)])
@pytest.mark.parametrize(
    ("dtype", "autocast"), [(torch.float32, False), (torch.bfloat16, True), (torch.bfloat16, False)]
)
@pytest.mark.parametrize("count", [0, 2])
def test_tiny_batches_reach_every_parameter(recipe, sizes, dtype, autocast, count):
    model = create_model(recipe, settings={"model": TINY}).to(torch.float32 if autocast else dtype)
    objects = BoxBatch(torch.rand(count, 7), torch.arange(count) - 1, torch.zeros(count).long())
    with torch.autocast("cpu", dtype, enabled=autocast):
        out = model(torch.randn(sum(sizes), 3), torch.repeat_interleave(torch.tensor(sizes)))
        sum(model.network.loss(out, objects).values()).backward()
    assert all(value.grad.isfinite().all() for value in model.parameters())


@given(seed=st.integers(0, 99))
def test_a_crop_keeps_enough_points_and_the_boxes_among_them(seed):
    random = np.random.default_rng(seed)
    points, objects = (
        torch.from_numpy(random.random((2000, 3), np.float32)),
        Boxes(random.random((30, 7)), np.arange(30)),
    )
    kept, remaining = cuboid_crop(points, objects, 0.25, random)
    assert 500 <= len(kept) < 2000
    margins = np.minimum(objects.boxes[:, :3] - kept.amin(0).numpy(), kept.amax(0).numpy() - objects.boxes[:, :3]).min(
        1
    )
    assert set(np.flatnonzero(margins > 0)) <= set(remaining.box_labels) <= set(np.flatnonzero(margins > -0.02))


def test_it_trains_on_scannets_release(tmp_path):
    write_scannet(tmp_path / "data")
    for scene in tmp_path.glob("data/scans/*"):
        (scene / f"{scene.name}.txt").write_text("axisAlignment = 1 0 0 0 0 1 0 0 0 0 1 0 0 0 0 1")
    settings = {"model": TINY, "steps": 2, "batch_size": 2, "validations": 0}
    model = train("3detr-scannet", tmp_path / "data", out=tmp_path / "run", settings=settings)
    assert {"ap25/desk", "ap50"} <= evaluate(model, tmp_path / "data").keys()
