"""Past frames, and the poses that align them."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree

from lidar_models import Cloud, evaluate, load_model, load_recipe, train
from lidar_models.datasets import SemanticKITTI
from lidar_models.datasets.clips import labelled_clips
from lidar_models.files.calibration import read_calibration, read_poses
from lidar_models.simulator import simulate
from lidar_models.tasks.segment.learner import SegmentationBatches
from lidar_models_fixtures import TINY, TINY_SENSOR, predict_file

RECIPE = "link-semantickitti-small"


@pytest.fixture(scope="module")
def drives(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drives")
    simulate(folder, train_scenes=1, val_scenes=1, frames=4, sensor=TINY_SENSOR)
    return folder


@pytest.mark.parametrize("split", ["train", "val"])
def test_real_past_frames_land_on_the_present_one(samples, split):
    data = SemanticKITTI(samples / "data/semantickitti")
    clips = labelled_clips(data, split, 2)
    assert [len(clips[index].past) for index in range(4)] == [0, 1, 2, 0]  # the fourth scan comes after a gap
    present, past, everyones = clips[2]
    upright = [data.classes.index(name) for name in ("pole", "trunk", "traffic-sign")]
    points, rows = load_recipe(RECIPE).network_input(present, past)
    ends = np.cumsum([len(present), len(past[0])])
    aligned, (own, *theirs) = np.split(points[:, :3].numpy(), np.searchsorted(rows, ends)), np.split(everyones, ends)
    tree = KDTree(present.xyz[np.isin(own, upright)])
    for cloud, labels, moved in zip(past, theirs, aligned[1:], strict=True):
        chosen = np.isin(labels, upright)
        before, after = (np.median(tree.query(xyz[chosen])[0]) for xyz in (cloud.xyz, moved))
        assert after < min(0.15, before / 2)


def test_training_sees_past_frames_with_their_labels(drives):
    settings = {"past_frames": 2, "sampling.voxel_size": 1e-4, "batch_size": 4, "scans_per_pass": 4}
    recipe, data = load_recipe(RECIPE, settings), SemanticKITTI(drives)
    labels = SegmentationBatches(labelled_clips(data, "train", 2), recipe, recipe.config(), 0, 1)[0].labels
    counts = [np.bincount(scan.labels + 1, minlength=20) for scan in data.scans("train")]
    np.testing.assert_array_equal((labels + 1).bincount(minlength=20), np.dot([3, 3, 2, 1], counts))


def test_eval_and_predict_give_a_model_its_past(drives, tmp_path):
    train(RECIPE, drives, out=tmp_path / "run", settings=TINY | {"past_frames": 2, "steps": 20}, device="cpu")
    model, data = load_model(tmp_path / "run", device="cpu"), SemanticKITTI(drives)
    files = data.frames("val")
    clouds = [replace(data.cloud(file), pose=data.pose(file)) for file in files]
    labels = [predict_file(model, file).labels for file in files]
    np.testing.assert_array_equal(labels[3], model.predict(clouds[3], past=clouds[2::-1]).labels)
    truth, labels = np.concatenate([data.labels(file) for file in files]), np.concatenate(labels)
    assert evaluate(model, data)["accuracy"] == pytest.approx(100 * (labels == truth)[truth >= 0].mean())

    alone = model.predict(clouds[3], past=[])
    assert not np.array_equal(alone.scores, model.predict(clouds[3], past=clouds[2:3]).scores)
    stray = shutil.copy(files[3], tmp_path / "scan.bin")
    np.testing.assert_array_equal(predict_file(model, stray, alone=True).labels, alone.labels)
    with pytest.raises(ValueError, match="--no-past"):
        predict_file(model, stray)
    with pytest.raises(ValueError, match="takes 2 past frames"):
        model.predict(clouds[3])
    with pytest.raises(ValueError, match="need a `pose`"):
        model.predict(clouds[3], past=[data.cloud(files[2])])


def test_a_scene_gets_no_past_from_another_in_its_sequence(tmp_path):
    simulate(tmp_path, train_scenes=0, val_scenes=2, frames=3, sensor=TINY_SENSOR)
    assert [len(clip.past) for clip in labelled_clips(SemanticKITTI(tmp_path), "val", 2)] == [0, 1, 2, 0, 1, 2]


def test_a_past_frames_missing_returns_do_not_become_points():
    pose = np.eye(4)
    pose[:3, 3] = 5e5, 4e6, 0
    present, past = Cloud.from_rows([[1, 1, 1, 0]]), Cloud.from_rows([[0, 0, 0, 0], [np.inf, 0, 0, 0], [1, 0.01, 0, 1]])
    shifted = pose + np.outer([2, 0, 0, 0], [0, 0, 0, 1])
    points, rows = load_recipe(RECIPE).network_input(replace(present, pose=shifted), [replace(past, pose=pose)])
    torch.testing.assert_close(points, torch.tensor([[1, 1, 1, 0], [-1, 0.01, 0, 1]]))
    assert rows.tolist() == [0, 3]


@given(
    values=st.lists(st.floats(-1e7, 1e7), min_size=12, max_size=12),
    gap=st.sampled_from([" ", "\t", ", "]),
    end=st.sampled_from(["\n", "\r\n", " \n\n"]),
)
def test_poses_and_calibration_read_back(tmp_path, values, gap, end):
    line, expected = gap.join(map(repr, values)) + end, np.reshape([*values, 0, 0, 0, 1], (4, 4))
    (tmp_path / "poses.txt").write_bytes(2 * line.encode())
    (tmp_path / "calib.txt").write_bytes(f"calib_time: 09-Jan 13:57\nTR :{line}".encode())
    np.testing.assert_array_equal(read_poses(tmp_path / "poses.txt"), [expected, expected])
    np.testing.assert_array_equal(read_calibration(tmp_path / "calib.txt", "Tr")["Tr"], expected)


def test_bad_pose_files_are_named(drives, tmp_path):
    data = shutil.copytree(drives, tmp_path / "copy")
    poses = data / "sequences/08/poses.txt"
    first = poses.read_text().splitlines()[0]
    for text, message in [(first, "has no line for the scan 000003"), (f"{first}\n1 0 0", "line 2: expected 9 or 12")]:
        poses.write_text(text)
        with pytest.raises(ValueError, match=rf"poses\.txt.*{message}"):
            SemanticKITTI(data).pose(data / "sequences/08/velodyne/000003.bin")
