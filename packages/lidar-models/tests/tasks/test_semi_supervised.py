import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from lidar_models import Cloud, create_model, evaluate, load_model, load_recipe, read_cloud, train
from lidar_models.datasets import ScribbleKITTI, SemanticKITTI
from lidar_models.datasets.clips import Clip
from lidar_models.metrics.prior import partition_priors
from lidar_models.models.cylinder3d import Cylinder3D
from lidar_models.models.fidnet import FIDNet
from lidar_models.tasks.segment.learner import SegmentationBatches
from lidar_models_fixtures import TINY, PointNetwork, narrow

FIDNET, CYLINDER, LINK = (
    *(f"lasermix-{name}-semantickitti-small" for name in ("fidnet", "cylinder3d")),
    "link-semantickitti-small",
)


def settings(recipe, method, **changes):
    semi = {"method": method, "label_share": 0.4, "threshold": 0.1, "rounds": 4}
    return (TINY if recipe == LINK else narrow(recipe)) | {"steps": 4, "validations": 1, "semi": semi} | changes


def weights(run):
    return load_file(run / "model.safetensors")


@pytest.mark.parametrize(
    ("recipe", "method"),
    [
        (FIDNET, "lasermix"),
        (CYLINDER, "lasermix"),
        (LINK, "mean-teacher"),
        (FIDNET, "cutmix-seg"),
        (LINK, "cps"),
        (CYLINDER, "cbst"),
    ],
)
def test_a_resume_restores_the_teacher(streets, tmp_path, recipe, method):
    options = {"data": streets, "settings": settings(recipe, method), "device": "cpu"}
    model = train(recipe, out=tmp_path / "whole", **options)
    train(recipe, out=tmp_path / "parts", stop_after=2, **options)
    train(recipe, out=tmp_path / "parts", resume=True, **options)
    whole, parts = (torch.load(tmp_path / run / "checkpoint.ckpt")["state_dict"] for run in ("whole", "parts"))
    torch.testing.assert_close(whole, parts, rtol=0, atol=0)
    kept, other = {"cps": ("student", "partner"), "cbst": ("student", "teacher")}.get(method, ("teacher", "student"))
    saved = weights(tmp_path / "parts")
    assert all(torch.equal(value, whole[f"method.{kept}.network.{name}"]) for name, value in saved.items())
    assert not all(torch.equal(value, whole[f"method.{other}.network.{name}"]) for name, value in saved.items())
    assert evaluate(model, streets)["miou"] == json.loads((tmp_path / "whole/log.jsonl").read_text())["miou"]


def test_withheld_labels_have_no_effect_and_the_split_is_kept(streets, tmp_path):
    data, options = shutil.copytree(streets, tmp_path / "data"), {"settings": settings(FIDNET, "lasermix")}
    train(FIDNET, data, out=tmp_path / "first", **options)
    split, frames = json.loads((tmp_path / "first/split.json").read_text()), SemanticKITTI(data).frames("train")
    assert (split["scans"], len(split["labelled"])) == (5, 2)
    for number in set(range(5)) - set(split["labelled"]):
        labels = SemanticKITTI(data).label_file(frames[number])
        np.full(labels.stat().st_size // 4, 10, "<u4").tofile(labels)
    train(FIDNET, data, out=tmp_path / "second", **options)
    torch.testing.assert_close(weights(tmp_path / "first"), weights(tmp_path / "second"), rtol=0, atol=0)
    frames[0].unlink()
    with pytest.raises(ValueError, match=r"no longer gives the split\.json"):
        train(FIDNET, data, out=tmp_path / "first", resume=True, **options)


def test_a_folder_of_unlabelled_scans_and_an_own_network(command, streets, tmp_path):
    training_scan = np.fromfile(streets / "sequences/00/velodyne/000000.bin", "<f4").reshape(-1, 4)
    for name, gain in ("near", 1), ("far", 2):
        (tmp_path / name).mkdir()
        np.save(tmp_path / name / "scan.npy", training_scan * [gain, gain, 1, 1])
        torch.manual_seed(0)
        semi = {"method": "lasermix", "unlabelled": str(tmp_path / name)}
        train(PointNetwork(), streets, out=tmp_path / f"{name}-run", settings={"steps": 3, "semi": semi}, workers=1)
    assert not torch.equal(*(weights(tmp_path / f"{name}-run")["layers.0.weight"] for name in ("near", "far")))
    start = "train", LINK, "--data", streets, "--out", tmp_path / "run"
    assert "set semi.method" in command(*start, "--unlabelled", tmp_path / "near", fails=True)
    assert "needs unlabelled scans" in command(*start, "--set", "semi.method=cps", fails=True)
    assert "does not exist" in command(
        *start, "--set", "semi.method=cps", "--unlabelled", tmp_path / "typo", fails=True
    )


def test_two_ranks_equal_one_process(streets, tmp_path):
    changes = settings(FIDNET, "lasermix", batch_size=2, scans_per_pass=1, steps=2)
    changes |= {"optimizer.name": "sgd", "mixing.areas": [4], "semi.decay": 0.5}
    command = [
        Path(sys.executable).with_name("lidar-models"),
        "train",
        FIDNET,
        "--data",
        streets,
        "--out",
        tmp_path / "two",
    ]
    command += ["--devices=2", "--device=cpu", *(f"--set={key}={json.dumps(value)}" for key, value in changes.items())]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    one, two = train(FIDNET, streets, out=tmp_path / "one", settings=changes, device="cpu"), weights(tmp_path / "two")
    for name, value in one.network.named_parameters():
        torch.testing.assert_close(two[name], value, rtol=0, atol=1e-4)


@pytest.mark.parametrize("kind", ["laser", "cutmix", "mixup", "cutout"])
def test_mixing_as_an_augmentation_keeps_labels_with_their_points(kind):
    rows = np.random.default_rng(0).normal(size=(2, 400, 4)) * [9, 9, 2, 0] + np.array([0.25, 0.75])[:, None, None]
    clips = [Clip(Cloud.from_rows(scan), (), np.full(400, label)) for label, scan in enumerate(rows)]
    recipe = load_recipe("link-semantickitti", {"mix_probability": 1, "mixing.kind": kind, "scans_per_pass": 8})
    points, batch, labels, _ = SegmentationBatches(clips, recipe, recipe.config(), 0, 1)[0]
    assert torch.equal(labels, points[:, 3].round().long())
    assert max(len(labels[batch == cloud].unique()) for cloud in range(8)) == (1 if kind == "cutout" else 2)
    assert (len(points) < 8 * 300) == (kind == "cutout")


def test_scribbles_train_and_dense_labels_validate(streets, tmp_path):
    data = shutil.copytree(streets, tmp_path / "data")
    with pytest.raises(FileNotFoundError, match="scribbles"):
        ScribbleKITTI(data).scans("train")
    for path in data.glob("sequences/*/labels/*.label"):
        (path.parents[1] / "scribbles").mkdir(exist_ok=True)
        labels = np.fromfile(path, "<u4")
        (labels * (np.arange(len(labels)) % 12 == 0)).tofile(path.parents[1] / "scribbles" / path.name)
    shares = [(ScribbleKITTI(data).scans(split)[0].labels >= 0).mean() for split in ("train", "val")]
    assert shares == pytest.approx([1 / 12, 1], abs=0.02)


def test_cylinder3d_clamps_far_points_and_gives_the_nine_features():
    network, seen = create_model("lasermix-cylinder3d-nuscenes", settings=narrow("cylinder3d")).network.eval(), []
    for module in network.norms[0], network.backbone:
        module.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    network(torch.tensor([[3.0, 4, -1, 0.5], [0, -80, 9, 0.1]]))
    size = np.array([50 / 19, 2 * np.pi / 23, 6 / 5])
    assert seen[1].coords[:, 1:].tolist() == [[1, 14, 2], [19, 5, 5]]
    polar = np.array([5, np.arctan2(4, 3), -1])
    offset = polar - (np.array([1.5, 14.5, 2.5]) * size + [0, -np.pi, -4])
    np.testing.assert_allclose(seen[0].features[0], [*offset, *polar, 3, 4, 0.5], atol=1e-5)


def test_fidnet_gives_hidden_points_their_pixel_or_their_neighbours_vote():
    class ByRange(torch.nn.Conv2d):
        def forward(self, image):
            return torch.stack([image[:, 4] < 0.2, image[:, 4] >= 0.2], dim=1).float()

    azimuths = torch.linspace(-0.3, 0.3, 50)
    wall = 30 * torch.stack([azimuths.cos(), azimuths.sin(), -0.05 + 0 * azimuths, 0 * azimuths], dim=1)
    for rule, hidden in ("pixel", 0), ("vote", 1):
        model = create_model(FIDNET, classes=2, settings={"model.back_to_points": rule})
        model.network.network = ByRange(1, 1, 1)
        labels = model.predict(torch.cat([wall, wall[25:26] / 6])).labels
        assert (labels[0], labels[25], labels[-1]) == (1, hidden, 0)


def test_on_real_scans_inclination_tells_most_about_the_class(samples):
    priors = partition_priors(
        SemanticKITTI(samples / "data/semantickitti").scans("trainval"), 19, pitch_degrees=(-25, 3)
    )
    by_band, by_sector, at_random = (prior.conditional_entropy for prior in priors.values())
    assert by_band < by_sector < at_random == pytest.approx(priors["random"].entropy, abs=1e-3)


def test_pictures_of_a_mix_and_the_prior(command, streets, tmp_path):
    first, second = SemanticKITTI(streets).frames("val")[:2]
    command("show-mix", first, second, "--areas", 4, "--pitch", -22, 3, "--out", tmp_path / "mix.png")
    red, _, blue = np.array(Image.open(tmp_path / "mix.png").convert("RGB"), int).T
    quarters = [
        (part > 40).sum() > len(read_cloud(first)) / 20
        for tint in (blue - red, red - blue)
        for part in np.array_split(tint, 4)
    ]
    assert quarters == [True, False, True, True, False, True, True, True]
    assert "H(class | inclination)" in command("show-prior", "--data", streets, "--out", tmp_path / "prior.png")
    assert Image.open(tmp_path / "prior.png").width > 1000


def test_scoring_on_pixels_and_voxels(run, streets):
    """Four points on one ray: three close together, and one that they hide."""
    points = torch.tensor([[10.02, 0.3, -1, 0], [10.0, 0.3, -1, 0], [10.01, 0.3, -1, 0], [30, 0.9, -3, 0]])
    rows, truth = FIDNet().scored_cells(points, "xyzi", torch.tensor([4, 7, 4, 2]))
    assert (rows.tolist(), truth.tolist()) == ([1], [7])
    for labels, expected in ([4, 7, 4, 2], [4, 2]), ([-1, 7, -1, 0], [-1, 0]):
        rows, truth = Cylinder3D().scored_cells(points, "xyzi", torch.tensor(labels))
        assert (rows.tolist(), truth.tolist()) == ([0, 3], expected)
    with pytest.raises(ValueError, match="a link is scored on points"):
        evaluate(load_model(run, settings={"score_on": "cells"}), streets)
