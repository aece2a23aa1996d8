"""nuScenes' readers, on written trees, on the simulator's output and on real scans."""

import json
import os
import pickle
import shutil
import zipfile

import numpy as np
import pytest
from scipy.spatial import KDTree

from lidar_models.datasets.nuscenes import index as nuscenes_index
from lidar_models.datasets.nuscenes.lidarseg import NuScenesLidarseg
from lidar_models.datasets.nuscenes.splits import SCENE_NAMES
from lidar_models.datasets.nuscenes.tables import NuScenesTables
from lidar_models.simulator import simulate
from lidar_models_fixtures import TINY_SENSOR
from synthetic_datasets import move, write_nuscenes


@pytest.fixture
def root(tmp_path, truths):
    return tmp_path / "raw"


@pytest.fixture
def truths(tmp_path):
    return write_nuscenes(tmp_path / "raw")


def scenes(dataset, split):
    return sorted({frame.scene for frame in dataset.frames(split)})


def test_official_lists():
    train, val = SCENE_NAMES["v1.0-trainval"].values()
    assert (len(train), len(val), len({*train, *val})) == (700, 150, 850)


def test_splits_follow_the_version(root):
    dataset = NuScenesLidarseg(root)
    assert [frame.token for frame in dataset.frames("train")] == [
        f"scene-{number}-{step}" for number in ("0061", "0553") for step in (0, 2, 4)
    ]
    assert (scenes(dataset, "val"), scenes(dataset, "test")) == (["scene-0916"], ["scene-0077"])
    assert dataset.frames("trainval") == dataset.frames("train") + dataset.frames("val")
    # Scene 0553 trains in the mini version, but validates in the full one.
    write_nuscenes(root, {"v1.0-trainval": ["scene-0001", "scene-0553"]})
    shutil.rmtree(root / "v1.0-test")
    dataset = NuScenesLidarseg(root)
    assert [scenes(dataset, split) for split in ("train", "val", "test")] == [["scene-0001"], ["scene-0553"], []]
    with pytest.raises(ValueError, match="did you mean 'val'"):
        dataset.frames("vall")


def test_points_labels_and_poses_from_pointcepts_folder(root, truths):
    dataset = pickle.loads(pickle.dumps(NuScenesLidarseg(root.parent)))
    for frame, (cloud, labels) in zip(dataset.frames("trainval"), dataset.scans("trainval"), strict=True):
        truth = truths[frame.token]
        np.testing.assert_array_equal(np.c_[cloud.xyz, cloud.intensity], np.c_[truth.xyz, truth.intensity])
        np.testing.assert_array_equal(labels, truth.labels)
        np.testing.assert_allclose(dataset.pose(frame), truth.pose, atol=1e-9)
        assert cloud.intensity_scale == 255


def test_every_raw_id(root):
    dataset = NuScenesLidarseg(root)
    (root / "lidarseg/v1.0-mini/scene-0916-0_lidarseg.bin").write_bytes(bytes(range(32)))
    official = [0, 0, 7, 7, 7, 0, 7, 0, 0, 1, 0, 0, 8, 0, 2, 3, 3, 4, 5, 0, 0, 6, 9, 10, 11, 12, 13, 14, 15, 0, 16, 0]
    assert (dataset.labels(dataset.frames("val")[0]) + 1).tolist() == official


def test_sweeps_and_earlier_key_frames(root):
    dataset = NuScenesLidarseg(root)
    first, second, third = dataset.frames("train")[3:]
    assert [sweep.token[-1] for sweep in dataset.tables.before(third)] == ["3", "2", "1", "0"]
    assert [dataset.earlier(frame, 2) for frame in (first, second, third)] == [[], [first], [second, first]]
    assert dataset.earlier(third, 1) == [second]
    assert (third.sample_token, third.timestamp - second.timestamp) == ("sample-scene-0553-2", 500_000)


def test_locate(root, tmp_path, monkeypatch):
    frame = NuScenesLidarseg(root).frames("test")[1]
    monkeypatch.chdir(frame.path.parent)
    assert NuScenesLidarseg.locate(frame.path.relative_to(frame.path.parent))[1] == frame
    for path in (frame.path.with_name("other.pcd.bin"), tmp_path / "a.bin", tmp_path / "a/b/LIDAR_TOP/c.pcd.bin"):
        assert NuScenesLidarseg.locate(path) is None


@pytest.mark.parametrize(("split", "name"), [("test", "test"), ("val", "mini_val")])
def test_submission(root, tmp_path, split, name):
    dataset, labels = NuScenesLidarseg(root), np.arange(800) % 17 - 1
    frames = dataset.frames(split)
    dataset.write_submission(tmp_path / "out.zip", split, ((frame, labels) for frame in frames))
    with zipfile.ZipFile(tmp_path / "out.zip") as archive:
        meta = json.loads(archive.read(f"{name}/submission.json"))["meta"]
        assert meta == {f"use_{what}": what == "lidar" for what in ("camera", "lidar", "radar", "map", "external")}
        assert len(archive.namelist()) == 4
        for frame in frames:
            assert list(archive.read(f"lidarseg/{name}/{frame.token}_lidarseg.bin")[:17]) == [11, *range(1, 17)]


def test_results(root, truths, tmp_path):
    dataset, folder = NuScenesLidarseg(root), tmp_path / "lidarseg/mini_val"
    folder.mkdir(parents=True)
    for frame in dataset.frames("val"):
        (folder / f"{frame.token}_lidarseg.bin").write_bytes(bytes(range(1, 17)) * 50)
    for (predicted, truth), frame in zip(dataset.results(tmp_path, "val"), dataset.frames("val"), strict=True):
        assert (predicted.tolist(), truth.tolist()) == ([*range(16)] * 50, truths[frame.token].labels.tolist())
    (folder / "scene-0916-0_lidarseg.bin").write_bytes(bytes(800))
    with pytest.raises(ValueError, match=r"0916-0_lidarseg\.bin: label id 0"):
        list(dataset.results(tmp_path, "val"))


def test_faults_are_named(root):
    dataset, labels = NuScenesLidarseg(root), root / "lidarseg/v1.0-mini/scene-0916-0_lidarseg.bin"
    for content, cause in [(bytes(799), "holds 799 labels"), (bytes([32]) * 800, "label id 32")]:
        labels.write_bytes(content)
        with pytest.raises(ValueError, match=f"{labels.name}: {cause}"):
            dataset.scans("val")[0]
    labels.unlink()
    with pytest.raises(FileNotFoundError, match="1 of the 3 val scans lack labels"):
        dataset.scans("val")
    for split in ("val", "test"):
        dataset.frames(split)[0].path.unlink()
    assert len(dataset.scans("val")) == 2
    with pytest.raises(FileNotFoundError, match="1 of the 3 test scans are missing"):
        dataset.frames("test")
    for content in ("[]", '[{"token": "at-'):
        (root / "v1.0-mini/ego_pose.json").write_text(content)
        with pytest.raises(ValueError, match=r"ego_pose\.json"):
            NuScenesLidarseg(root).frames("val")
    with pytest.raises(FileNotFoundError, match="has no tables"):
        NuScenesLidarseg(root / "samples")


def test_the_index_is_cached_until_a_table_changes(root, tmp_path, monkeypatch):
    cache, builds, build = tmp_path / "cache", [], nuscenes_index._build
    monkeypatch.setattr(nuscenes_index, "CACHED_FROM_BYTES", 0)
    monkeypatch.setattr("lidar_models.files.cache.user_cache_path", lambda name: cache)
    monkeypatch.setattr(nuscenes_index, "_build", lambda folder: builds.append(folder) or build(folder))

    def reopen():
        nuscenes_index._load.cache_clear()  # as in a new process
        tables = NuScenesTables(root)
        return [(frame, tables.pose(frame).tolist()) for frame in tables.key_frames("val")], len(builds)

    frames, _ = reopen()
    assert reopen() == (frames, 1)
    (saved,) = cache.iterdir()
    saved.write_bytes(saved.read_bytes()[:-5])
    assert [reopen(), reopen()] == [(frames, 2)] * 2
    os.utime(root / "v1.0-mini/scene.json", (1, 1))
    assert reopen() == (frames, 3)
    cache = root / "v1.0-mini/scene.json/cache"  # nobody can write there
    assert reopen() == (frames, 4)


def test_the_simulators_tree(tmp_path):
    simulate(tmp_path, format="nuscenes", train_scenes=1, val_scenes=1, frames=2, sensor=TINY_SENSOR)
    dataset = NuScenesLidarseg(tmp_path)
    assert [len(dataset.scans(split)) for split in ("train", "val", "test")] == [2, 2, 0]
    first, second = dataset.frames("val")
    assert dataset.earlier(second, 3) == [first]
    cloud, labels = dataset.scan(second)
    road = cloud.xyz[labels == dataset.classes.index("driveable_surface")]
    assert np.median(road[:, 2]) == pytest.approx(-TINY_SENSOR.height, abs=0.15)


def test_real_consecutive_scans_align(samples):
    dataset = NuScenesLidarseg(samples / "data/nuscenes")
    frames = dataset.frames("val")
    assert (len(frames), dataset.frames("train")) == (41, [])
    for frame in frames[1::13]:
        (past,) = dataset.earlier(frame, 1)
        now, then = (dataset.cloud(each).xyz for each in (frame, past))
        upright = then[(then[:, 2] > -1) & (np.abs(then[:, :2]).max(1) > 3) & (np.abs(then).max(1) < 25)][::5]
        aligned = move(np.linalg.inv(dataset.pose(frame)) @ dataset.pose(past), upright)
        gap, unaligned_gap = np.median(KDTree(now).query([aligned, upright])[0], axis=1)
        assert gap < min(0.29, unaligned_gap / 2)  # the beams are 0.58 m apart at 25 m
    with pytest.raises(FileNotFoundError, match="41 of the 41 val scans lack labels"):
        dataset.scans("val")
