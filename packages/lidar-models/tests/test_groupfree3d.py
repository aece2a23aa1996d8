import numpy as np
import torch
import torch.nn.functional as F
from scipy.spatial import cKDTree
from torch import nn
from torch.testing import assert_close

from lidar_models import create_model, load_recipe
from lidar_models.models.detection import BoxBatch
from lidar_models.models.detr import DecoderLayer
from lidar_models.models.groupfree3d.pointnet import interpolated
from lidar_models.models.groupfree3d.predictions import Predictions, Stage, losses, seed_targets
from lidar_models.models.headings import to_bins

SMALL = "groupfree3d-sunrgbd-small"
BOXES = torch.tensor([[0, 0, 0, 4, 2, 1, 0.3], [0.5, 0, 0, 0.5, 0.5, 0.5, -2], [9, 9, 0, 1, 1, 1, 0]])


def test_interpolation_equals_scipys_neighbours():
    places, xyz, features = torch.rand(1, 50, 3), torch.rand(1, 20, 3), torch.randn(1, 20, 5)
    distances, nearest = cKDTree(xyz[0]).query(places[0], 3)
    expected = np.einsum(
        "pk,pkc->pc", 1 / distances / (1 / distances).sum(1, keepdims=True), features[0].numpy()[nearest]
    )
    np.testing.assert_allclose(interpolated(places, xyz, features)[0], expected, atol=1e-5)


def test_the_post_norm_layer_equals_torchs():
    ours, theirs = (
        DecoderLayer(16, 2, 32, 0, post_norm=True),
        nn.TransformerDecoderLayer(16, 2, 32, 0, batch_first=True),
    )
    for mine, other in (ours.among, theirs.self_attn), (ours.cross, theirs.multihead_attn):
        other.in_proj_weight.data = torch.cat([mine.query.weight, mine.key.weight, mine.value.weight])
        other.in_proj_bias.data, other.out_proj = torch.cat([mine.query.bias, mine.key.bias, mine.value.bias]), mine.out
    theirs.linear1, theirs.linear2 = ours.feed[0], ours.feed[3]
    x, memory = torch.randn(2, 5, 16), torch.randn(2, 7, 16)
    assert_close(ours(x, 0 * x, memory, 0 * memory), theirs(x, memory))


def test_a_seed_belongs_to_the_smallest_box_and_the_nearest_are_positive():
    seeds = torch.tensor([[0.5, 0, 0.1], [-0.2, 0, 0], [-1.5, -0.4, 0], [1, 0.5, 0], [5, 5, 5]]).expand(2, -1, -1)
    owners, positive = seed_targets(seeds, BOXES, torch.tensor([1, 1, 1]), 2)
    assert owners.tolist() == [[-1] * 5, [1, 0, 0, 0, -1]]
    assert positive.tolist() == [[False] * 5, [True, True, False, True, False]]


def test_the_labels_themselves_cost_nothing_and_decode_back():
    model, labels = (
        create_model(SMALL, settings={"model.emit": "best class", "model.positives": 1}),
        torch.tensor([2, 5, -1]),
    )
    seeds, templates, (bins, rests) = BOXES[None, :, :3], torch.rand(10, 3) + 1, to_bins(BOXES[:, 6], 12)
    sure, size_rests = 30.0 * F.one_hot(labels.clamp(0), 10)[None], BOXES[None, :, None, 3:6] / templates - 1
    objectness, heading = (
        torch.tensor([[30.0, 29, -30]]),
        (30.0 * F.one_hot(bins, 12)[None], rests[None, :, None].expand(1, 3, 12)),
    )
    stage = Stage(objectness, sure, seeds, sure, size_rests, templates, *heading)
    output = Predictions([stage] * 2, objectness, torch.arange(3)[None], seeds, seeds.repeat(1, 5, 1))
    terms = losses(model.config.model, output, BoxBatch(BOXES, labels, torch.zeros(3, dtype=torch.int64)))
    assert sum(terms.values()) < 1e-6
    found = model.network.decode(output)
    assert_close((found.boxes, found.labels), (BOXES[:2], labels[:2]))


def test_templates_become_the_classes_mean_sizes_in_training_alone():
    model, objects = (
        create_model(SMALL),
        BoxBatch(BOXES[[0] * 99], torch.full((99,), 3), torch.zeros(99, dtype=torch.int64)),
    )
    for training in False, True:
        model.network.loss(model.train(training)(torch.rand(99, 3)), objects)
        templates = model(torch.rand(99, 3)).stages[0].templates
        assert_close(templates[3], BOXES[0, 3:6] if training else torch.ones(3), atol=0.04, rtol=0)


def test_the_stock_network_and_its_rates():
    """Its authors give 14.5 M parameters for ScanNet, with 6 layers and 256 queries."""
    model, settings = (
        create_model("groupfree3d-scannet", settings={"model.encoder_depth": 0}),
        load_recipe("groupfree3d-scannet").optimizer,
    )
    assert round(sum(value.numel() for value in model.parameters()) / 1e5) == 145
    assert [round(group["lr"], 6) for group in settings.build(model).param_groups] == [6e-3, 6e-4]
    np.testing.assert_allclose([settings.rate_factor(epoch, 400) for epoch in (279, 280, 340)], [1, 0.1, 0.01])
