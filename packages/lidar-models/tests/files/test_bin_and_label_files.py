import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from lidar_models import read_cloud
from lidar_models.datasets import SemanticKITTI
from lidar_models.datasets.semantickitti import read_label_file
from lidar_models.files.labels import encode_labels
from lidar_models.files.saving import atomic


@given(rows=arrays("<f4", st.tuples(st.integers(0, 15), st.just(4))), name=st.sampled_from(["a.bin", "A.BIN", "a.npy"]))
def test_every_row_comes_back(tmp_path, rows, name):
    np.save(tmp_path / name, rows) if name.endswith("npy") else rows.tofile(tmp_path / name)
    cloud = read_cloud(tmp_path / name)
    np.testing.assert_array_equal(np.column_stack([cloud.xyz, cloud.intensity]), rows)
    assert cloud.returns().tolist() == [bool(np.isfinite(row).all() and row[:3].any()) for row in rows]


def test_npy_keeps_its_precision(tmp_path):
    np.save(tmp_path / "a.npy", np.array([[4e6 + 0.001, 1, 2]]))
    cloud = read_cloud(tmp_path / "a.npy")
    assert (cloud.xyz[0, 0], cloud.intensity) == (4e6 + 0.001, None)


@pytest.mark.parametrize("name", ["scan.pcd.bin", "renamed.bin"])
def test_five_float_rows_are_never_read_as_four(tmp_path, name):
    rows = np.column_stack([np.random.default_rng(0).normal(0, 9, (64, 3)), np.arange(64) * 4, np.arange(64) % 32])
    rows.astype("<f4").tofile(tmp_path / name)
    cloud = read_cloud(tmp_path / name)
    assert (len(cloud), cloud.intensity.max(), cloud.intensity_scale) == (64, 252, 255)


def test_a_grid_of_whole_numbers_keeps_its_four_columns(tmp_path):
    np.random.default_rng(0).integers(9, size=(100, 4)).astype("<f4").tofile(tmp_path / "grid.bin")
    assert len(read_cloud(tmp_path / "grid.bin")) == 100


def test_real_files_are_told_apart(samples):
    for path in (samples / "data").rglob("*.bin"):
        if path.parent.name in ("velodyne", "LIDAR_TOP"):
            cloud, nuscenes = read_cloud(path), path.parent.name == "LIDAR_TOP"
            assert len(cloud) == path.stat().st_size // (20 if nuscenes else 16)
            assert 0 <= cloud.intensity.min() < cloud.intensity.max() <= (255 if nuscenes else 1)


def test_bad_cloud_files_are_named(tmp_path):
    (tmp_path / "cut.bin").write_bytes(bytes(30))
    (tmp_path / "empty.npy").touch()
    np.save(tmp_path / "flat.npy", np.zeros(5))
    np.save(tmp_path / "objects.npy", np.array([[{}, 1, 2]]))
    np.save(tmp_path / "short.npy", np.zeros((100, 4)))
    (tmp_path / "short.npy").write_bytes((tmp_path / "short.npy").read_bytes()[:-8])
    causes = {
        "cut.bin": "cut off",
        "flat.npy": "rows of x, y, z",
        "a.e57": "those are .bin, .npy",
        "objects.npy": "objects",
    }
    for name, cause in (causes | {"empty.npy": "EOF", "short.npy": "promises 100 points"}).items():
        with pytest.raises(ValueError, match=f"{name}: .*{cause}"):
            read_cloud(tmp_path / name)


@given(labels=st.lists(st.integers(-1, 18), max_size=30))
def test_labels_survive_a_file(tmp_path, labels):
    (tmp_path / "a.label").write_bytes(encode_labels(np.array(labels, int), SemanticKITTI.label_ids))
    assert read_label_file(tmp_path / "a.label", len(labels)).tolist() == labels


def test_label_files_follow_the_official_map(tmp_path):
    path = tmp_path / "a.label"
    np.array([0, 52, 10, 252 | 7 << 16, 13, 60, 81], "<u4").tofile(path)
    assert read_label_file(path).tolist() == [-1, -1, 0, 0, 4, 8, 18]
    with pytest.raises(ValueError, match=r"a\.label: holds 7 labels; its scan has 9 points"):
        read_label_file(path, 9)
    np.array([10, 77], "<u4").tofile(path)
    with pytest.raises(ValueError, match=r"a\.label: label id 77 belongs to no class"):
        read_label_file(path)


def test_the_data_set_is_found_at_any_level_and_checked(streets, tmp_path):
    shutil.copytree(streets, tmp_path / "dataset")
    (tmp_path / "dataset/sequences/08/velodyne/._000000.bin").touch()  # as macOS leaves in archives
    for root in (tmp_path, tmp_path / "dataset", tmp_path / "dataset/sequences"):
        assert [len(SemanticKITTI(root).scans(split)) for split in ("train", "VAL", "trainval", "test")] == [5, 3, 8, 0]
    (tmp_path / "dataset/sequences/08/labels/000001.label").unlink()
    with pytest.raises(FileNotFoundError, match=r"1 of the 3 val scans lack labels.*000001\.label"):
        SemanticKITTI(tmp_path).scans("val")
    with pytest.raises(FileNotFoundError, match="no `sequences` folder"):
        SemanticKITTI(tmp_path / "dataset/sequences/08")


def test_real_labels_lie_where_their_names_say(samples):
    data = SemanticKITTI(samples / "data/semantickitti")
    assert (len(data.scans("train")), len(data.scans("val"))) == (22, 4)
    cloud, labels = data.scans("train")[0]
    heights = {
        name: np.median(cloud.xyz[labels == data.classes.index(name), 2]) for name in ("road", "car", "building")
    }
    assert -1.9 < heights["road"] < -1.5 < heights["car"] < heights["building"]


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    (tmp_path / "a").write_text("old")

    def write():
        with atomic(tmp_path / "a") as draft:
            draft.write_text("ne")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
