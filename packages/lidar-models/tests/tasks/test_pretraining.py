import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from safetensors.torch import load_file
from torch.testing import assert_close

from lidar_models import create_model, import_checkpoint, load_model, load_recipe, train
from lidar_models.metrics.reconstruction import Errors, frame_errors, reconstruction_scores
from lidar_models.simulator import simulate
from lidar_models.structures.images import RGBD
from lidar_models.transfer import transfer_weights
from lidar_models.transforms.rgbd import augmented, fitted
from mmae3d import PiMAEOutput, chamfer_distance, points_to_pixels

PIMAE, DETR = "pimae-rgbd-small", "3detr-sunrgbd-small"
QUICK = {"steps": 4, "batch_size": 2, "validations": 1}


@pytest.fixture(scope="module")
def rooms(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rooms")
    simulate(folder, format="sunrgbd", train_scenes=4, val_scenes=1, frames=1)
    return folder


@pytest.fixture(scope="module")
def pretrained(rooms, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pimae")
    train(PIMAE, rooms, out=folder, settings=QUICK, device="cpu")
    return folder


@given(seed=st.integers(0, 999))
def test_points_stay_on_their_pixels_through_every_change(seed):
    """One point, seen in the one bright spot of the image."""
    random, image = np.random.default_rng(seed), np.zeros((90, 120, 3), np.uint8)
    image[40:45, 68:73] = 255
    frame = RGBD(
        np.array([[0.2, 2, 0.06]], np.float32), image, np.array([[100, 60, 0, 0], [0, 45, -100, 0], [0, 1, 0, 0.0]])
    )
    pair = augmented(fitted(frame, 3, (48, 64), random, 0.7), load_recipe(PIMAE).augmentation, random)
    spot = (pair.image - pair.image.amin((1, 2), keepdim=True)).sum(0)
    middle = torch.stack([spot.sum(0) @ torch.arange(64.0), spot.sum(1) @ torch.arange(48.0)]) / spot.sum()
    assert_close(
        points_to_pixels(pair.points[None], pair.projection[None], (48, 64))[0][0, 0], middle, rtol=0, atol=0.06
    )
    assert (pair.points[0] - torch.from_numpy(frame.xyz[0])).norm() > 0.01


def test_the_two_plain_predictors():
    image = torch.tensor([0.2, 0.6]).repeat_interleave(2).expand(1, 3, 2, 4)
    errors = frame_errors(PiMAEOutput({}, None, torch.tensor([[False, True]]), None, None, None, image, image - 0.1))
    assert reconstruction_scores([errors]) == pytest.approx(
        {"gain": 93.75, "image_error": 0.01, "mean_color_error": 0.16}
    )
    groups = torch.randn(200, 16, 3) * torch.tensor([0.1, 0.1, 0])
    fitted_shape = reconstruction_scores([Errors(None, None, 1.0, groups)])["mean_shape_chamfer"]
    for other in groups.mean(0), groups[0]:
        assert 0 < fitted_shape < 0.85 * chamfer_distance(other.expand_as(groups), groups).mean()


def test_resuming_is_exact_and_eval_scores_what_training_logged(command, pretrained, rooms, tmp_path):
    train(PIMAE, rooms, out=tmp_path, settings=QUICK, stop_after=2, device="cpu")
    train(PIMAE, rooms, out=tmp_path, settings=QUICK, resume=True, device="cpu")
    assert_close(*(load_file(run / "model.safetensors") for run in (pretrained, tmp_path)), rtol=0, atol=0)
    scores = json.loads(command("eval", pretrained, "--data", rooms, "--json"))
    assert scores.pop("scans") == 1
    assert scores.items() <= json.loads((pretrained / "log.jsonl").read_text()).items()
    assert "--init" in command("predict", pretrained, rooms, "--out", tmp_path / "labels", fails=True)


@pytest.mark.parametrize(("modalities", "rows"), [("both", 3), ("points", 1), ("images", 1)])
def test_the_picture_has_a_row_for_each_modality(command, rooms, tmp_path, modalities, rows):
    train(PIMAE, rooms, out=tmp_path / "run", settings=QUICK | {"steps": 1, "model.modalities": modalities})
    command("show", next(rooms.glob("*/image/*.jpg")), "--model", tmp_path / "run", "--out", tmp_path / "a.png")
    assert Image.open(tmp_path / "a.png").height // 400 == rows


def test_a_transfer_moves_the_point_layers_and_nothing_else(pretrained):
    source, target = load_model(pretrained, device="cpu"), create_model(DETR).eval()
    before = {name: value.clone() for name, value in target.network.state_dict().items()}
    moved = transfer_weights(source, target)
    changed = [name for name, value in target.network.state_dict().items() if not torch.equal(value, before[name])]
    assert moved == changed == [name for name in before if name.startswith("encoder.")]
    tokens = torch.randn(2, 9, 64)
    assert torch.equal(
        target.network.encoder(tokens), source.network.shared_encoder(source.network.point_encoder(tokens))
    )
    assert len(transfer_weights(create_model("pimae-sunrgbd"), create_model("3detr-scannet"))) == 6 * 12


@pytest.mark.parametrize(
    ("source", "recipe", "changes", "message"),
    [
        ({}, DETR, {"encoder_depth": 3}, "12 weights .* is absent in the trained pimae"),
        ({}, DETR, {"encoder_depth": 1}, "absent in the new 3detr"),
        ({}, DETR, {"encoder_hidden": 64}, r"\(128, 64\) in the trained pimae and \(64, 64\)"),
        ({}, DETR, {"heads": 2}, "4 heads, and the 3detr's 2"),
        ({"modalities": "images"}, DETR, {}, "on images alone"),
        ({}, "lasernet-kitti-small", {}, "a lasernet cannot start from a pimae"),
    ],
)
def test_a_transfer_that_does_not_fit_fails(source, recipe, changes, message):
    with pytest.raises(ValueError, match=message):
        transfer_weights(
            create_model(PIMAE, settings={"model": source}), create_model(recipe, settings={"model": changes})
        )


def test_init_starts_a_detector_on_a_share_of_the_labels(command, pretrained, rooms, tmp_path):
    frozen = "--set", "steps=1", "--set", "validations=0", "--set", "optimizer.learning_rate=1e-30"
    command(
        "train",
        DETR,
        "--data",
        rooms,
        "--out",
        tmp_path / "a",
        "--init",
        pretrained,
        "--set",
        "semi.label_share=0.5",
        *frozen,
    )
    command(
        "train", DETR, "--data", rooms, "--out", tmp_path / "b", "--init", tmp_path / "a", "--set", "seed=1", *frozen
    )
    source, first, second = (load_model(run).network for run in (pretrained, tmp_path / "a", tmp_path / "b"))
    assert_close(first.encoder[1].state_dict(), source.shared_encoder[0].state_dict())
    assert_close(dict(second.named_parameters()), dict(first.named_parameters()))
    assert len(json.loads((tmp_path / "a/split.json").read_text())["labelled"]) == 2
    assert "not a model folder" in command(
        "train", DETR, "--data", rooms, "--out", tmp_path / "c", "--init", rooms, fails=True
    )
    assert not (tmp_path / "c").exists()


def test_only_matrices_decay_in_the_published_recipe():
    matrices, vectors = load_recipe("pimae-sunrgbd").optimizer.build(create_model(PIMAE)).param_groups
    assert (matrices["weight_decay"], vectors["weight_decay"]) == (0.05, 0)
    assert [{value.ndim for value in group["params"]} for group in (matrices, vectors)] == [{2}, {1}]


def test_another_networks_checkpoint_is_refused(tmp_path):
    torch.save({"base_model": {"module.weight": torch.ones(1)}}, tmp_path / "a.pth")
    with pytest.raises(ValueError, match=r"a\.pth: 'weight' is not a weight of the authors' PiMAE"):
        import_checkpoint("pimae-sunrgbd", tmp_path / "a.pth", out=tmp_path / "run")
