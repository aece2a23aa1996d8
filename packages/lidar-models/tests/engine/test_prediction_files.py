"""What `predict` wrote is never taken for data, and what a user made is never replaced."""

import errno
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from lidar_models import create_model, evaluate, save_model, train
from lidar_models.datasets import OwnData, OwnScans, OwnScenes, SemanticKITTI
from lidar_models.tasks.segment.predictor import Segmenter
from lidar_models_fixtures import QUICK, QUICK_RECIPE, random_scan, write_scan, write_scans


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """A run of the classes 0 and 1, on x, y and z."""
    folder = tmp_path_factory.mktemp("own-run")
    train(QUICK_RECIPE, write_scans(folder / "data", 2, first=50), out=folder / "run", settings=QUICK)
    return folder / "run"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


def labels_of(data, split="all"):
    return {data.name(frame.path): data.scan(frame).labels.tolist() for frame in data.frames(split)}


def correct(path, field="prediction"):
    rows = np.load(path)
    rows[field] = np.arange(len(rows)) % 3 == 0
    np.save(path, rows)
    return rows[field].tolist()


@pytest.mark.parametrize("options", [["--label-files"], ["labelled"], ["labelled", "--field", "label"]])
def test_results_are_neither_labels_nor_clouds(command, model, tmp_path, options):
    data = write_scans(tmp_path, 5)
    np.save(data / "bare.npy", random_scan(9))
    before, scores = labels_of(OwnScans(data)), evaluate(model, data)
    out = data / "labelled" if options[0] == "labelled" else data
    for again in [], ["--overwrite"]:
        assert "6 of 6" in command("predict", model, data, "--out", out, *options[options[0] == "labelled" :], *again)
    assert (labels_of(OwnScans(data)), OwnScans(data).unlabelled) == (before, [data / "bare.npy"])
    assert evaluate(model, data) == scores
    assert "6 of 6" in command("predict", model, data, "--out", tmp_path.with_name(f"{tmp_path.name}-out"))


def test_results_stay_results_when_they_are_moved_or_copied(command, model, tmp_path):
    data = write_scans(tmp_path / "data", 3)
    before = labels_of(OwnScans(data))
    command("predict", model, data, "--out", tmp_path / "out", "--label-files")
    shutil.move(tmp_path / "out", data / "labels")
    shutil.copy(data / "labels/s00.label", data)
    assert labels_of(OwnScans(data)) == before


def test_results_count_when_the_user_names_them(command, model, tmp_path):
    data = write_scans(tmp_path / "data", 3)
    command("predict", model, data, "--out", data / "out")
    command("predict", model, data, "--out", tmp_path / "over", "--field", "label")
    assert evaluate(model, data / "out", split="all") == evaluate(model, data, split="all")
    pseudo = labels_of(OwnScans(data, OwnData(label_field="prediction"), stored=True))
    assert pseudo.keys() == {f"out/s0{number}.npy" for number in range(3)}
    with pytest.raises(ValueError, match="none of the 3 clouds"):
        evaluate(model, tmp_path / "over", split="all")


def test_a_correction_trains_in_its_originals_place_and_is_never_replaced(command, model, tmp_path):
    data = write_scans(tmp_path, 5)
    np.save(data / "bare.npy", np.rec.fromarrays(random_scan(9).T, names="x,y,z"))
    command("predict", model, data, "--out", data / "labelled")
    corrected = {f"labelled/{name}.npy": correct(data / f"labelled/{name}.npy") for name in ("bare", "s04")}
    resaved = np.load(data / "labelled/s00.npy")
    resaved["label"] = 1 - resaved["label"]  # the prediction stays ours
    np.save(data / "labelled/s00.npy", resaved)

    opened = OwnScans(data)
    assert labels_of(opened, "val") == {"labelled/s04.npy": corrected["labelled/s04.npy"]}
    assert labels_of(opened)["labelled/bare.npy"] == corrected["labelled/bare.npy"]
    assert labels_of(opened)["labelled/s00.npy"] == resaved["label"].tolist()
    before = contents(data)
    assert "3 of 3" in command("predict", model, data, "--out", data / "labelled", "--overwrite")
    assert contents(data) == before


def test_a_corrected_label_file_has_the_datas_own_words(command, tmp_path):
    for seed in range(3):
        xyz = random_scan(seed)
        write_scan(tmp_path / f"data/{seed}.npy", xyz, label=np.where(xyz[:, 2] > 0, "tree", "road"))
    train(QUICK_RECIPE, tmp_path / "data", out=tmp_path / "run", settings=QUICK)
    command("predict", tmp_path / "run", tmp_path / "data", "--out", tmp_path / "data/out", "--label-files")
    np.resize(np.array([2, 1, 1], "<u4"), 200).tofile(tmp_path / "data/out/0.label")
    data = OwnScans(tmp_path / "data")
    assert (data.classes, labels_of(data)["0.npy"][:4]) == (("road", "tree"), [1, 0, 0, 1])


def test_a_users_files_are_never_replaced(command, model, tmp_path):
    data, other = write_scans(tmp_path / "data", 2), write_scans(tmp_path / "other", 2)
    np.ones(200, "<u4").tofile(data / "s01.label")
    before = contents(tmp_path)
    for options in ("--out", data, "--label-files"), ("--out", other):
        assert "never replaced" in command("predict", model, data, *options, "--overwrite", fails=True)
    assert contents(tmp_path) == before


def test_a_detectors_results_are_no_boxes_until_they_are_corrected(command, tmp_path):
    for name in "points", "labels":
        (tmp_path / "data" / name).mkdir(parents=True)
    for seed in range(3):
        np.save(tmp_path / f"data/points/{seed}.npy", random_scan(seed))
        (tmp_path / f"data/labels/{seed}.txt").write_text(f"{seed} 2 0 4 2 1.5 0.3 car")
    settings = {"dataset": "own-boxes", "input_channels": list("xyz"), "model.min_score": 0, "model.input_gains": None}
    save_model(create_model("link-centerpoint-kitti-small", classes=["car"], settings=settings), tmp_path / "run")
    command("predict", tmp_path / "run", tmp_path / "data", "--out", tmp_path / "data")
    assert [len(objects) for _, objects in OwnScenes(tmp_path / "data").scenes("all")] == [1, 1, 1]
    path = tmp_path / "data/points/1.json"
    path.write_text(json.dumps(json.loads(path.read_text())[:2]))
    assert [len(objects) for _, objects in OwnScenes(tmp_path / "data").scenes("all")] == [1, 2, 1]


def test_results_do_not_pass_for_a_benchmarks_labels(command, run, streets, tmp_path):
    scans = shutil.copytree(streets / "sequences/08/velodyne", tmp_path / "sequences/08/velodyne")
    command("predict", run, scans, "--out", scans.with_name("labels"))
    with pytest.raises(ValueError, match="is a result of predict"):
        SemanticKITTI(tmp_path).scans("val")


def test_a_killed_predict_goes_on(command, model, tmp_path, monkeypatch):
    arguments, seen = ("predict", model, write_scans(tmp_path / "data", 4), "--out", tmp_path / "out"), []
    result = Segmenter.result

    def killed_at_the_third(self, cloud, *rest):
        seen.append(cloud)
        if len(seen) == 3:
            raise KeyboardInterrupt
        return result(self, cloud, *rest)

    monkeypatch.setattr(Segmenter, "result", killed_at_the_third)
    command(*arguments, fails=True)
    assert "--overwrite" in command(*arguments, "--tta", fails=True)
    assert "4 of 4" in command(*arguments)
    assert len(seen) == 5
    assert "already exists" in command(*arguments, fails=True)


def test_a_full_disk_names_the_file(command, model, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    data = write_scans(tmp_path / "data", 1)
    monkeypatch.setattr(Path, "write_bytes", full)
    error = command("predict", model, data, "--out", tmp_path / "out", "--label-files", fails=True)
    assert error.endswith(f"No space left on device: {str(tmp_path / 'out/s00.label')!r}")
    assert not list((tmp_path / "out").iterdir())


def test_files_that_are_passed_over_are_counted(command, model, tmp_path, capsys):
    data = write_scans(tmp_path / "data", 3)
    (data / "notes.csv").write_text("tile,surveyor\ns00,north crew\n")
    (data / "scan.e57").write_bytes(b"ASTM-E57")
    assert len(OwnScans(data).files) == 3
    assert "Passed over 2 files, such as notes.csv" in capsys.readouterr().err
