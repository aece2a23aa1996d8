"""Each data set's recipe through the commands, on small trees in the official layouts."""

import json
import zipfile

import numpy as np
import pytest

import synthetic_datasets
from lidar_models import load_model, read_cloud
from lidar_models_fixtures import TINY_PTV3

SETTINGS = TINY_PTV3 | {"steps": 2, "batch_size": 2, "validations": 1, "precision": "32-true"}
OPTIONS = [f"--set={key}={json.dumps(value)}" for key, value in SETTINGS.items()]


@pytest.mark.parametrize(
    ("recipe", "benchmark", "write"),
    [
        ("ptv3-nuscenes", "nuscenes-lidarseg", synthetic_datasets.write_nuscenes),
        ("ptv3-waymo", "waymo", lambda folder: synthetic_datasets.write_waymo(folder, prepared=True)),
        ("ptv3-extreme-waymo", "waymo", synthetic_datasets.write_waymo),
        ("ptv3-scannet", "scannet", synthetic_datasets.write_scannet),
        ("ptv3-scannet200", "scannet200", synthetic_datasets.write_scannet),
    ],
)
def test_a_submission_scores_what_eval_does(command, tmp_path, recipe, benchmark, write):
    data, run, results = tmp_path / "data", tmp_path / "run", tmp_path / "results"
    write(data)
    entry = {"account_name": "a@example.com", "unique_method_name": "A", "number_past_frames_exclude_current": 2}
    (data / "waymo-submission.json").write_text(json.dumps(entry))
    command("train", recipe, "--data", data, "--out", run, *OPTIONS)
    scores = json.loads(command("eval", run, "--data", data, "--json"))
    assert scores.pop("scans")
    assert scores["miou"] == json.loads((run / "log.jsonl").read_text())["miou"]
    command("submit", run, "--ensemble", run, "--data", data, "--split", "val", "--out", tmp_path / "entry.bin")
    if benchmark == "waymo":
        results = tmp_path / "entry.bin"
    else:
        zipfile.ZipFile(tmp_path / "entry.bin").extractall(results)
    assert json.loads(command("score", benchmark, data, results, "--json")) == scores
    assert "mIoU" in command("eval", run, "--data", data)


def test_rooms_without_normals_train_vote_and_predict(command, tmp_path):
    synthetic_datasets.write_s3dis(tmp_path / "raw")
    synthetic_datasets.write_s3dis(tmp_path / "prepared", prepared=True)
    command("train", "ptv3-s3dis", "--data", tmp_path / "raw", "--out", tmp_path / "run", *OPTIONS)
    rooms, model = sorted((tmp_path / "prepared/Area_5").iterdir()), load_model(tmp_path / "run")
    command("predict", tmp_path / "run", tmp_path / "prepared/Area_5", "--out", tmp_path / "labels")
    assert sorted(path.stem for path in (tmp_path / "labels").glob("[!.]*")) == [room.name for room in rooms]
    cloud = read_cloud(rooms[0])
    np.save(tmp_path / "room.npy", rows := np.hstack([cloud.xyz, cloud.colors])[::20])
    command("predict", tmp_path / "run", rooms[0], "--out", tmp_path / "one")
    command("predict", tmp_path / "run", tmp_path / "room.npy", "--out", tmp_path / "one", "--tta")
    stored = np.fromfile(tmp_path / f"one/{rooms[0].name}.label", "<u4")
    np.testing.assert_array_equal(stored, model.predict(cloud).labels + 1)
    np.testing.assert_array_equal(np.load(tmp_path / "one/room.npy")[:, -1], model.predict(rows, tta=True).labels + 1)
