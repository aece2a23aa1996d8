"""Whole detectors, through training, the commands and the Python functions."""

import json
import shutil
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from torch import nn

from lidar_models import Cloud, create_model, evaluate, load_model, load_recipe, read_cloud, train
from lidar_models.datasets import KITTI, Boxes, Scene
from lidar_models.models.detection import BoxBatch
from lidar_models.recipes import RECIPES
from lidar_models.simulator import simulate
from lidar_models_fixtures import PointNetwork, predict_file

DETECTORS = [name for name, recipe in RECIPES.items() if recipe.task == "detect"]
SMALL = [name for name in DETECTORS if name.endswith("-small")]


def quick(recipe, **settings):
    lasernet = {
        "channels": [8, 8],
        "blocks": 1,
        "width": 96,
        "sensor": "hdl32e",
        "class_threshold": 0.1,
        "min_score": 0,
    }
    centerpoint = {"voxel_edges": [0.8, 0.8, 0.5], "min_score": 0.01, "max_kept": 20}
    detr = {"points": 256, "tokens": 32, "queries": 16, "width": 16, "min_points": 0}
    groupfree = {"points": 256, "centres": [64, 32, 8], "queries": 8, "min_points": 0}
    networks = {"lasernet": lasernet, "3detr": detr, "groupfree3d": groupfree}
    network = networks.get(recipe.split("-")[0], centerpoint)
    return {"model": network, "steps": 4, "validations": 1} | settings


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folders = {layout: tmp_path_factory.mktemp(layout) for layout in ("kitti", "nuscenes", "sunrgbd")}
    simulate(folders["kitti"], format="kitti", train_scenes=4, val_scenes=3, frames=1, sensor="hdl32e")
    simulate(folders["nuscenes"], format="nuscenes", train_scenes=1, val_scenes=1, frames=2)
    simulate(folders["sunrgbd"], format="sunrgbd", train_scenes=3, val_scenes=2, frames=1)
    return folders | {"simulated": folders["kitti"]}


@pytest.fixture(scope="module")
def kitti_run(data, tmp_path_factory):
    """A LaserNet that has half learnt four frames."""
    out, settings = tmp_path_factory.mktemp("lasernet"), quick("lasernet", steps=150, validations=0)
    train("lasernet-kitti-small", data["kitti"], out=out, settings=settings | {"optimizer.learning_rate": 0.02})
    return out


@pytest.mark.parametrize("recipe", DETECTORS)
def test_every_recipe_builds_and_survives_a_file(recipe, tmp_path):
    (tmp_path / "recipe.json").write_text(RECIPES[recipe].model_dump_json())
    assert load_recipe(tmp_path / "recipe.json") == RECIPES[recipe]
    assert create_model(recipe).config.task == "detect"


@pytest.mark.parametrize("recipe", SMALL)
def test_resuming_is_exact_and_eval_scores_what_training_logged(recipe, data, tmp_path):
    options = {"data": data[RECIPES[recipe].dataset], "settings": quick(recipe), "device": "cpu"}
    model = train(recipe, out=tmp_path / "whole", **options)
    train(recipe, out=tmp_path / "parts", stop_after=2, **options)
    train(recipe, out=tmp_path / "parts", resume=True, **options)
    weights = (load_file(tmp_path / run / "model.safetensors") for run in ("whole", "parts"))
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    logged, scores = json.loads((tmp_path / "whole/log.jsonl").read_text()), evaluate(model, options["data"])
    assert "mean/bev@0.5" in logged
    assert all(logged[name] == scores[name] for name in logged.keys() & scores.keys())
    channels = len(model.config.input_channels)
    for rows in np.zeros((0, 4)), np.zeros((3, 4)), np.full((2, 4), np.nan):
        assert model.predict(rows, past=[], tta=True).boxes.shape == (0, 7)
    output = model.train()(torch.zeros(0, channels))
    nothing = BoxBatch(torch.zeros(0, 7), torch.zeros(0).long(), torch.zeros(0).long())
    assert sum(model.network.loss(output, nothing).values()).isfinite()


def test_predict_and_score_kitti_give_what_eval_does(command, kitti_run, data, tmp_path):
    run, folder = shutil.copytree(kitti_run, tmp_path / "run"), data["kitti"]
    scores = json.loads(command("eval", run, "--data", folder, "--split", "trainval", "--iou", "0.1", "--json"))
    assert scores["Car/bev@0.1"] > 10
    command("predict", run, folder / "training/velodyne", "--out", tmp_path / "results")
    official = json.loads(command("score", "kitti", folder / "training/label_2", tmp_path / "results", "--json"))
    assert official.items() <= scores.items()
    assert "moderate" in command("score", "kitti", folder / "training/label_2", tmp_path / "results")
    assert "already exists" in command(
        "predict", run, folder / "training/velodyne", "--out", tmp_path / "results", fails=True
    )

    frame = folder / "training/velodyne/000000.bin"
    found, written = (
        load_model(run).predict(KITTI(folder).cloud(frame)),
        json.loads((tmp_path / "results/000000.json").read_text()),
    )
    rows = [[*box["center"], *box["size"], box["yaw"], box["score"], box["sigma"]] for box in written]
    np.testing.assert_allclose(rows, np.column_stack([found.boxes, found.scores, found.sigmas]), atol=1e-5)
    command("submit", run, "--data", folder, "--split", "train", "--out", tmp_path / "entry.zip")
    assert zipfile.ZipFile(tmp_path / "entry.zip").read("000000.txt") == (tmp_path / "results/000000.txt").read_bytes()
    command("predict", run, shutil.copy(frame, tmp_path / "lone.bin"), "--out", tmp_path / "lone")
    assert [path.name for path in (tmp_path / "lone").glob("[!.]*")] == ["lone.json"]


def test_pictures_of_boxes_and_calibration(command, kitti_run, data, tmp_path):
    run, frame = shutil.copytree(kitti_run, tmp_path / "run"), data["kitti"] / "training/velodyne/000000.bin"
    assert "calibration_error" in command("eval", run, "--data", data["kitti"], "--split", "train")
    assert Image.open(run / "calibration-train.png").width > 500
    command("show", frame, "--out", tmp_path / "labels.png")
    command("show", frame, "--model", run, "--min-score", "0", "--out", tmp_path / "both.png")
    for name, has_detections in ("labels", False), ("both", True):
        red, green, blue = np.array(Image.open(tmp_path / f"{name}.png").convert("RGB"), int).T
        assert ((green > red + 80) & (green > blue + 80)).sum() > 100
        assert (((red > green + 80) & (red > blue + 80)).sum() > 100) == has_detections


def test_settings_change_a_stored_model_for_one_use(kitti_run, data):
    cloud = read_cloud(data["kitti"] / "training/velodyne/000000.bin")
    assert len(load_model(kitti_run, settings={"model.max_boxes": 2}).predict(cloud)) == 2
    assert len(load_model(kitti_run).predict(cloud)) > 2
    with pytest.raises(ValueError, match="did you mean 'mean_shift'"):
        load_model(kitti_run, settings={"model.meanshift": False})
    with pytest.raises(ValueError, match="only segmenters"):
        load_model([kitti_run, kitti_run])


def test_rings_come_from_the_file_or_its_order(data):
    config, frame = (
        load_recipe("lasernet-nuscenes").config(),
        read_cloud(next(data["nuscenes"].glob("samples/*/*.bin"))),
    )
    np.testing.assert_array_equal(config.network_input(frame)[0][:, 4], frame.rings)
    by_ring = frame[np.lexsort([np.arctan2(frame.xyz[:, 1], frame.xyz[:, 0]) % (2 * np.pi), -frame.rings])]
    assert (config.network_input(replace(by_ring, rings=None))[0][:, 4].numpy() == by_ring.rings).mean() > 0.99
    for sensor in "vlp16", "hdl64e":
        with pytest.raises(ValueError, match=f"rings do not fit the model's sensor, {sensor}"):
            create_model("lasernet-nuscenes-small", settings={"model.sensor": sensor}).predict(frame)


def test_a_nuscenes_submission_scores_what_eval_does(command, data, tmp_path):
    recipe, folder = "link-centerpoint-nuscenes-small", data["nuscenes"]
    model = train(recipe, folder, out=tmp_path / "run", settings=quick(recipe, validations=0))
    command("submit", tmp_path / "run", "--data", folder, "--split", "val", "--out", tmp_path / "entry.json")
    official = json.loads(command("score", "nuscenes", folder, tmp_path / "entry.json", "--json"))
    scores = evaluate(model, folder)
    assert official == pytest.approx({name: scores[name] for name in official})
    command("predict", tmp_path / "run", folder / "samples", "--out", tmp_path / "results")
    assert len(json.loads(next(tmp_path.glob("results/*/*.json")).read_text())[0]["velocity"]) == 2


def test_a_kitti_scan_is_not_misread_by_a_nuscenes_model(data):
    model, scan = create_model("link-centerpoint-nuscenes-small"), data["kitti"] / "training/velodyne/000000.bin"
    with pytest.raises(ValueError, match=r"000000\.bin: the model takes 2 past frames.*--no-past"):
        predict_file(model, scan)
    with pytest.raises(ValueError, match="the model takes 0 to 255"):
        predict_file(model, scan, alone=True)
    assert predict_file(model, scan, alone=True, intensity_scale=1).velocities.shape[1] == 2


def test_sweeps_carry_their_age():
    config, rows = load_recipe("link-centerpoint-nuscenes").config(), np.array([[5, 0, 0, 100.0]])
    now, before = (replace(Cloud.from_rows(rows), pose=np.eye(4), time=1.6e9 + time) for time in (0.05, 0))
    torch.testing.assert_close(config.network_input(now, [before])[0][:, 3:], torch.tensor([[100, 0], [100, 0.05]]))
    with pytest.raises(ValueError, match="need a `time`"):
        config.network_input(now, [replace(before, time=None)])


class Centroid(nn.Module):
    """A user's own detector: one box on the mean point, with a size to learn."""

    def __init__(self):
        super().__init__()
        self.size = nn.Parameter(torch.ones(3))

    def forward(self, points, batch):
        means = torch.stack([points[batch == cloud, :3].mean(0) for cloud in batch.unique()])
        return torch.cat([means, self.size.expand_as(means), torch.zeros(len(means), 1)], dim=1)

    def loss(self, output, objects):
        return {"size": (output[objects.batch] - objects.boxes)[:, 3:6].abs().sum()}

    def decode(self, output):
        return BoxBatch(output, torch.zeros(len(output)).long(), torch.arange(len(output)), torch.ones(len(output)))


def test_own_detector_on_own_data_with_voting(tmp_path):
    box = np.array([[9, 4, 0, 2, 2, 2, 0]], float)
    rows = np.random.default_rng(0).uniform([8, 3, -1, 0], [10, 5, 1, 1], (300, 4))
    data = SimpleNamespace(
        classes=["crate"], scenes=lambda _: [Scene(Cloud.from_rows(rows), Boxes(box, np.array([0])))]
    )
    model = train(Centroid(), data, out=tmp_path / "run", settings={"steps": 60, "optimizer.learning_rate": 0.1})
    assert evaluate(model, data)["crate/3d@0.7"] == 100
    voted, plain = model.predict(rows, tta=True), model.predict(rows)
    assert len(model.config.tta.views) == 7
    np.testing.assert_allclose(voted.boxes, plain.boxes, atol=1e-5)  # only if every view's box was turned back


def test_tasks_are_not_mixed_up(data, tmp_path):
    with pytest.raises(ValueError, match="lasernet is a 3D detector, but semantickitti has point labels"):
        load_recipe("lasernet-kitti", {"dataset": "semantickitti"})
    with pytest.raises(ValueError, match=r"augmentation\.tilt .* for segmenters"):
        load_recipe("lasernet-kitti", {"augmentation.tilt": 2})
    with pytest.raises(ValueError, match="must be a DetectionNetwork"):
        train(PointNetwork(), data["kitti"], out=tmp_path, recipe="lasernet-kitti")
    with pytest.raises(ValueError, match=r"classes are \['car'\], but the data's are \['Car'"):
        train("lasernet-kitti-small", data["kitti"], out=tmp_path, settings={"classes": ["car"]})


@pytest.mark.parametrize("recipe", ["lasernet-kitti-small", "link-centerpoint-kitti-small"])
def test_two_ranks_with_an_empty_frame_score_each_frame_once(recipe, data, tmp_path):
    folder = shutil.copytree(data["kitti"], tmp_path / "data")
    (folder / "training/label_2/000000.txt").write_text("")
    (folder / "training/velodyne/000001.bin").write_bytes(b"")
    settings = quick(recipe, batch_size=2, scans_per_pass=1, steps=2)
    command = [
        Path(sys.executable).with_name("lidar-models"),
        "train",
        recipe,
        "--data",
        folder,
        "--out",
        tmp_path / "two",
    ]
    command += ["--devices=2", "--device=cpu", *(f"--set={key}={json.dumps(value)}" for key, value in settings.items())]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    train(recipe, folder, out=tmp_path / "one", settings=settings, device="cpu")
    one, two = (json.loads((tmp_path / run / "log.jsonl").read_text()) for run in ("one", "two"))
    assert two["loss"] == pytest.approx(one["loss"], rel=0.02)
    assert two["mean/bev@0.5"] == pytest.approx(evaluate(tmp_path / "two", folder)["mean/bev@0.5"], abs=0.01)
