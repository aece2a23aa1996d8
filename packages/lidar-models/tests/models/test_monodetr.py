import json
import shutil
import zipfile

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from torch.testing import assert_close
from transformers import DeformableDetrConfig
from transformers.models.deformable_detr.modeling_deformable_detr import DeformableDetrMultiscaleDeformableAttention

from lidar_models import create_model, evaluate, train
from lidar_models.datasets import KITTIImages
from lidar_models.files.kitti_objects import read_objects
from lidar_models.models.headings import to_bins
from lidar_models.models.monodetr import MonoDETR
from lidar_models.models.monodetr.deformable import DeformableAttention
from lidar_models.models.monodetr.depth import depth_map_loss
from lidar_models.models.monodetr.predictions import Predictions, detections, set_losses
from lidar_models.simulator import simulate
from lidar_models.tasks.detect_mono.targets import decode_targets, encode_targets, focal_length
from lidar_models.transforms.images import ImageAugmentation, framed

SMALL = "monodetr-kitti-small"


@pytest.fixture(scope="module")
def kitti(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kitti")
    simulate(folder, format="kitti", train_scenes=3, val_scenes=2, frames=1, sensor="hdl32e")
    shutil.rmtree(folder / "training/velodyne")
    return folder


@pytest.mark.parametrize("size", [2, 4])
def test_deformable_attention_equals_the_librarys(size):
    ours, shapes = DeformableAttention(32, 4, 2, 3), [(5, 7), (3, 4)]
    theirs = DeformableDetrMultiscaleDeformableAttention(
        DeformableDetrConfig(d_model=32, num_feature_levels=2, backbone_config={"model_type": "resnet"}), 4, 3
    )
    for value in ours.parameters():
        value.data.normal_(0, 0.3)
    theirs.sampling_offsets, theirs.attention_weights = ours.offsets, ours.weights
    theirs.value_proj, theirs.output_proj = ours.value, ours.out
    queries, values, places = torch.randn(2, 6, 32), torch.randn(2, 47, 32), torch.rand(2, 6, size)
    layout = {"spatial_shapes": torch.tensor(shapes), "spatial_shapes_list": shapes}
    expected = theirs(
        queries, encoder_hidden_states=values, reference_points=places[:, :, None].expand(-1, -1, 2, -1), **layout
    )
    assert_close(ours(queries, None, values, places, shapes), expected[0])


def test_sights_agree_with_kittis_own_labels(samples):
    data = KITTIImages(samples / "data/kitti")
    for frame in data.frames("trainval"):
        (image, camera), objects = data.labelled_image(frame)
        lines, view = read_objects([frame.parent.parent / "label_2" / f"{frame.stem}.txt"]), framed(image, (96, 320))
        sights, lines = encode_targets(objects, camera, view), lines[lines.types != "dontcare"]
        cars = (sights.labels == 0).numpy() & (lines.truncations == 0)
        np.testing.assert_allclose(sights.depths[cars], lines.boxes[cars, 5], atol=1e-3)
        np.testing.assert_allclose(np.sin(sights.alphas.numpy() - lines.alphas)[cars], 0, atol=0.05)
        np.testing.assert_allclose(sights.rectangles[cars], view.rectangles(lines.image_boxes[cars]), atol=0.012)
        by_height = (
            focal_length(camera, view) * sights.sizes[:, 0] / (sights.rectangles[:, 3] - sights.rectangles[:, 1])
        )
        np.testing.assert_allclose(by_height[cars], sights.depths[cars], rtol=0.3)


@pytest.mark.parametrize("seed", range(4))
def test_the_labels_themselves_cost_little_and_decode_back(kitti, seed):
    (image, camera), objects = KITTIImages(kitti).images("trainval")[seed]
    view, settings = ImageAugmentation(zoom=0.1, shift=0.05)(image, (96, 320), np.random.default_rng(seed)), MonoDETR()
    sights = encode_targets(objects, camera, view)
    (bins, rests), known = to_bins(sights.alphas, 12), sights.labels >= 0
    boxes = torch.cat([sights.centres, (sights.rectangles - sights.centres.repeat(1, 2)).abs()], dim=1)
    logits = 60.0 * (sights.labels[:, None] == torch.arange(3)) - 30
    parts = (
        logits,
        boxes,
        sights.sizes,
        sights.depths,
        0 * sights.depths,
        30.0 * F.one_hot(bins, 12),
        rests[:, None].expand(-1, 12),
    )
    output = Predictions(torch.zeros(1, 81, 6, 20), *(part[None, None] for part in parts))
    terms = set_losses(settings, output, sights)
    assert known.any()
    assert all(abs(term) < 1e-4 for name, term in terms.items() if name != "depth_map")
    found, wanted = decode_targets(detections(settings, output), camera, view), objects[known.numpy()]
    np.testing.assert_allclose(found.boxes[:, :6], wanted.boxes[:, :6], atol=2e-3)
    np.testing.assert_allclose(np.cos(found.boxes[:, 6] - wanted.boxes[:, 6]), 1, atol=1e-5)


def test_the_depth_map_has_the_nearest_object_in_the_published_bins():
    rectangles, depths = torch.tensor([[0.1, 0, 0.45, 0.5], [0.3, 0, 0.7, 0.5]]), torch.tensor([10.0, 40])
    near, far = (int(-0.5 + 0.5 * (1 + 8 * depth / (2 * 60 / (80 * 81))) ** 0.5) for depth in depths)
    logits, targets = torch.randn(1, 81, 2, 4), torch.tensor([[[near, near, far, 80], [80] * 4]])
    chances = logits.softmax(1).gather(1, targets[None])
    expected = (-0.25 * (1 - chances) ** 2 * chances.log() * torch.where(targets < 80, 13, 1)).mean()
    assert_close(depth_map_loss(MonoDETR(), logits, rectangles, depths, torch.zeros(2, dtype=torch.int64)), expected)


def test_a_frame_with_no_objects_reaches_every_weight(kitti):
    model, ((image, camera), objects) = (
        create_model(SMALL, settings={"model.encoder_depth": 1}),
        KITTIImages(kitti).images("val")[0],
    )
    view = framed(image, (128, 416))
    with torch.autocast("cpu", torch.bfloat16):
        terms = model.network.loss(model(view.image[None], torch.ones(1)), encode_targets(objects[:0], camera, view))
    sum(terms.values()).backward()
    assert all(value.grad.isfinite().all() for value in model.parameters())
    with pytest.raises(ValueError, match="needs the image's camera"):
        model.predict(image)


def test_the_commands_agree(command, kitti, tmp_path):
    run, picture = tmp_path / "run", kitti / "training/image_2/000000.png"
    train(SMALL, kitti, out=run, settings={"steps": 4, "validations": 1, "model.min_score": 0})
    command("predict", run, kitti / "training/image_2", "--out", tmp_path / "out")
    official = json.loads(command("score", "kitti", kitti / "training/label_2", tmp_path / "out", "--json"))
    assert "Car/3d/moderate" in official
    assert official.items() <= evaluate(run, kitti, split="trainval").items()
    command("submit", run, "--data", kitti, "--split", "train", "--out", tmp_path / "a.zip")
    assert zipfile.ZipFile(tmp_path / "a.zip").read("000000.txt") == (tmp_path / "out/000000.txt").read_bytes() != b""
    command("show", picture, "--model", run, "--min-score", 0, "--out", tmp_path / "a.png")
    assert Image.open(tmp_path / "a.png").width > 1000
    assert "needs its camera" in command(
        "predict", run, shutil.copy(picture, tmp_path), "--out", tmp_path / "b", fails=True
    )
