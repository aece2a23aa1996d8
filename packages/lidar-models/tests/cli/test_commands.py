import json
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

from lidar_models import load_model, read_cloud
from lidar_models.datasets.semantickitti import CLASSES, label_file, read_label_file
from lidar_models.engine.demo import run_demo
from lidar_models.pictures.clouds import COLOURS, draw_cloud
from lidar_models.recipes import RECIPES
from lidar_models_fixtures import first_scan


def test_list_and_info(command):
    assert [line.split()[0] for line in command("list").splitlines()] == list(RECIPES)
    assert "Numba kernels" in command("info")


def test_help_imports_nothing_heavy():
    code = "import sys, lidar_models.cli; assert not {'torch', 'numpy', 'pydantic'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_simulate_then_train(command, tmp_path):
    command(
        "simulate",
        tmp_path / "data",
        "--format",
        "SemanticKITTI",
        "--train-scenes=1",
        "--val-scenes=0",
        "--frames=1",
        "--sensor=vlp16",
    )
    changes = ["--set", "steps=1", "--set", "model.kernel = sin", "--set", "sampling.max_points=None"]
    command("train", "link-semantickitti-small", "--data", tmp_path / "data", "--out", tmp_path / "run", *changes)
    assert load_model(tmp_path / "run").config.model.kernel == "sin"


@pytest.mark.parametrize("options", [[], ["--tta"]])
def test_eval_scores_what_predict_writes(command, run, streets, tmp_path, options):
    scores = json.loads(command("eval", run, "--data", streets, "--json", *options))
    assert command("predict", run, streets, "--out", tmp_path, *options).startswith("Labelled 8 of 8")
    assert json.loads(command("score", "semantickitti", streets, tmp_path, "--json")) | {"scans": 3} == scores
    assert f"{scores['miou']:.1f}" in command("eval", run, "--data", streets, *options).splitlines()[-2]


def test_submission_has_the_official_layout(command, run, streets, tmp_path):
    shutil.copytree(streets / "sequences/08/velodyne", tmp_path / "sequences/11/velodyne")
    command("submit", run, "--data", tmp_path, "--out", tmp_path / "a.zip")
    archive, folders = zipfile.ZipFile(tmp_path / "a.zip"), ["sequences/", "sequences/11/", "sequences/11/predictions/"]
    assert archive.namelist() == folders + [f"{folders[2]}00000{index}.label" for index in range(3)]
    labels = load_model(run).predict(read_cloud(first_scan(streets))).labels
    official = np.array([10, 11, 15, 18, 20, 30, 31, 32, 40, 44, 48, 49, 50, 51, 70, 71, 72, 80, 81], "<u4")
    assert archive.read(archive.namelist()[3]) == official[labels].tobytes()
    assert "already exists" in command("submit", run, "--data", tmp_path, "--out", tmp_path / "a.zip", fails=True)


def test_predict_finishes_the_good_files_and_overwrites_nothing(command, run, streets, tmp_path):
    for folder in "ab":
        (tmp_path / folder).mkdir()
        shutil.copy(first_scan(streets), tmp_path / folder / "scan.bin")
    (tmp_path / "a/cut.bin").write_bytes(first_scan(streets).read_bytes()[:-5])
    arguments = "predict", run, tmp_path / "a", tmp_path / "b/scan.bin", "--out", tmp_path / "out"
    assert "cut.bin" in command(*arguments, fails=True)
    written = sorted((tmp_path / "out").rglob("*.label"))
    assert written == [tmp_path / "out/a/scan.label", tmp_path / "out/b/scan.label"]

    (tmp_path / "a/cut.bin").unlink()
    written[1].write_bytes(b"mine")
    assert "--overwrite" in command(*arguments, fails=True)
    assert "1 of 1" in command(*arguments, "--overwrite")
    assert written[1].read_bytes() == b"mine"
    np.save(tmp_path / "a/scan.npy", np.ones((1, 4)))
    assert "would both be written" in command(*arguments, "--overwrite", "--label-files", fails=True)


def test_a_nuscenes_scan_is_rescaled_for_a_kitti_model(command, run, streets, tmp_path):
    cloud = read_cloud(first_scan(streets))
    np.column_stack([cloud.xyz, cloud.intensity * 255, np.zeros(len(cloud))]).astype("<f4").tofile(
        tmp_path / "a.pcd.bin"
    )
    command("predict", run, tmp_path / "a.pcd.bin", "--out", tmp_path)
    assert (read_label_file(tmp_path / "a.pcd.label") == load_model(run).predict(cloud).labels).mean() > 0.999


def test_show_draws_labels_with_a_legend(command, run, streets, tmp_path, monkeypatch):
    legends, save = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda f, *a, **k: legends.extend(f.legends) or save(f, *a, **k))
    monkeypatch.chdir(tmp_path)
    command("show", first_scan(streets))
    present = [[*CLASSES, "unlabelled"][label] for label in np.unique(read_label_file(label_file(first_scan(streets))))]
    assert [text.get_text() for text in legends[0].get_texts()] == present
    colours = {f"#{bytes(colour).hex()}" for _, colour in Image.open("000000.png").convert("RGB").getcolors(2**24)}
    assert {COLOURS[name] for name in present if name in COLOURS} <= colours
    assert "already exists" in command("show", first_scan(streets), fails=True)
    command("show", first_scan(streets), "--model", run, "--out", "both.png")
    assert Image.open("both.png").width > Image.open("000000.png").width


@pytest.mark.parametrize("count", [0, 1, 50])
def test_pictures_of_tiny_clouds_and_odd_names(tmp_path, count):
    np.save(tmp_path / "a.npy", np.random.default_rng(0).normal(size=(count, 3)))
    for panels in ({}, {"labels": np.zeros(count, int)}):
        draw_cloud(read_cloud(tmp_path / "a.npy"), tmp_path / "a.png", title=r"$\x$", panels=panels, classes=["$_$"])
        assert Image.open(tmp_path / "a.png").width > 500


def test_mistakes_get_one_line(command, run, streets, tmp_path):
    train = "train", "link-semantickitti", "--out", tmp_path / "new", "--data"
    for arguments, cause in [
        ((*train, tmp_path / "typo"), "does not exist"),
        ((*train, streets, "--set", "epoch=1"), "did you mean 'epochs'"),
        ((*train, streets, "--set", "epochs"), "KEY=VALUE"),
        ((*train, streets, "--device", "tpu"), "not available"),
        (("eval", tmp_path, "--data", streets), "not a model folder"),
        (("eval", run, "--data", streets, "--split", "test"), "no scans"),
        (("predict", run, tmp_path, "--out", tmp_path), "holds no point clouds"),
        (("import", "link-semantickitti", tmp_path / "typo.pt", "--out", tmp_path / "new"), "typo.pt"),
        (("simulate", streets), "not an empty folder"),
    ]:
        error = command(*arguments, fails=True)
        assert cause in error
        assert "\n" not in error
    assert not (tmp_path / "new").exists()


@pytest.mark.usefixtures("one_thread")
def test_demo_in_brief(tmp_path):
    scores, detector_scores = run_demo(tmp_path, steps=30)
    assert scores["scans"] == 6
    assert scores["accuracy"] > 30
    assert detector_scores["scans"] == 20
    assert all(Image.open(tmp_path / f"{name}.png").width > 1000 for name in ("prediction", "detections"))


def test_receptive_fields_of_a_run_and_a_recipe(command, run, streets, tmp_path):
    printed = command(
        "receptive-field", first_scan(streets), run, "minkunet-semantickitti", "--out", tmp_path / "a.png"
    )
    link, baseline = (int(line.split(": ")[1].split()[0].replace(",", "")) for line in printed.splitlines()[:2])
    assert link > baseline > 0
    assert Image.open(tmp_path / "a.png").width > 1000
