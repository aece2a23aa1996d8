import json
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.spatial import cKDTree
from torch import nn
from torch.testing import assert_close

from lidar_models import create_model, load_model, load_recipe, save_model
from lidar_models.models.detection import BoxBatch
from lidar_models.models.detr import DecoderLayer
from lidar_models.models.groupfree3d.pointnet import interpolated
from lidar_models.models.groupfree3d.predictions import Predictions, Stage, TemplateSizes, losses, seed_targets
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


@pytest.mark.parametrize("with_templates", [True, False])
def test_the_labels_themselves_cost_nothing_and_decode_back(with_templates):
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
    sizes = TemplateSizes(sure, size_rests, templates) if with_templates else BOXES[None, :, 3:6]
    stage = Stage(objectness, sure, seeds, sizes, *heading)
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
        templates = model(torch.rand(99, 3)).stages[0].sizes.templates
        assert_close(templates[3], BOXES[0, 3:6] if training else torch.ones(3), atol=0.04, rtol=0)


def test_sunrgbd_regresses_metres_and_keeps_unlikely_detections():
    tiny = {"points": 64, "centres": [32, 16, 8, 4], "queries": 2, "decoder_depth": 1, "encoder_depth": 0}
    model = create_model("groupfree3d-sunrgbd", settings={"model": tiny}).eval()
    last = model.network.heads[-1][-1]
    assert last.out_features == 1 + 10 + 3 + 3 + 12 + 12  # objectness, class, centre, size, heading bin and rest
    with torch.no_grad():
        last.weight.zero_(), last.bias.zero_()
        last.bias[0], last.bias[14:17] = -5, torch.tensor([4, 3, 2.5])
    points = torch.rand(64, 3)
    found = model.predict(points)
    np.testing.assert_array_equal(found.boxes[:, 3:6], [[4, 3, 2.5]] * 10)  # one box, once for each class
    np.testing.assert_allclose(found.scores, 0.1 / (1 + np.exp(5)), rtol=1e-5)

    # Around a query's own point, only the size is wrong: by 1 m, 0.5 m and 0.02 m, in Huber's loss with δ = 1 / 16.
    output = model(points)
    stage, labels = output.stages[-1], torch.zeros(1, dtype=torch.int64)
    stage = stage._replace(centers=torch.zeros_like(stage.centers))
    room = BoxBatch(torch.tensor([[0, 0, 0, 5, 3.5, 2.52, 0]]), labels, labels)
    terms = model.network.loss(output._replace(stages=[stage]), room)
    assert terms["regression"].item() == pytest.approx(10 * ((1.5 - 1 / 16) / 16 + 0.02**2 / 2), rel=1e-4)
    assert terms["choices"].item() == pytest.approx(np.log(10) + np.log(12))
    assert load_recipe("groupfree3d-scannet").model.min_objectness == 0


def test_a_stored_run_with_size_templates_predicts_as_it_did(tmp_path):
    """The recipe, config and detections are those of the first release's `groupfree3d-sunrgbd`, made narrow."""
    stored = json.loads((Path(__file__).parents[1] / "stored/groupfree3d_format_1.json").read_text())
    (tmp_path / "recipe.json").write_text(json.dumps(stored["recipe"]))
    recipe = load_recipe(tmp_path / "recipe.json")
    assert (recipe.model.size_templates, recipe.model.min_objectness) == (True, 0.05)
    assert stored["recipe"]["model"].items() <= recipe.model.model_dump(mode="json").items()

    model, random = create_model(recipe), np.random.RandomState(0)
    for _, value in sorted(model.network.state_dict().items()):
        value.copy_(torch.as_tensor(random.uniform(*((-0.4, 0.4) if value.ndim == 2 else (0.2, 0.6)), value.shape)))
    model.network.size_sums.abs_().add_(1)
    save_model(model, tmp_path / "run")
    (tmp_path / "run/config.json").write_text(json.dumps(stored["config"]))
    found = load_model(tmp_path / "run", device="cpu").predict(random.uniform(0, 4, (64, 3)))
    by_x = np.column_stack([found.boxes, found.scores])[found.boxes[:, 0].argsort()]
    np.testing.assert_allclose(by_x, stored["detections"], atol=1e-4)


def test_the_stock_network_and_its_rates():
    """Its authors give 14.5 M parameters for ScanNet, with 6 layers and 256 queries."""
    model, settings = (
        create_model("groupfree3d-scannet", settings={"model.encoder_depth": 0}),
        load_recipe("groupfree3d-scannet").optimizer,
    )
    assert round(sum(value.numel() for value in model.parameters()) / 1e5) == 145
    assert [round(group["lr"], 6) for group in settings.build(model).param_groups] == [6e-3, 6e-4]
    np.testing.assert_allclose([settings.rate_factor(epoch, 400) for epoch in (279, 280, 340)], [1, 0.1, 0.01])
