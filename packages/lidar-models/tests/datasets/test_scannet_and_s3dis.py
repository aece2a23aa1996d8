"""ScanNet's and S3DIS's readers, and Pointcept's scene folders."""

import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lidar_models.datasets.nuscenes.lidarseg import NuScenesLidarseg
from lidar_models.datasets.s3dis import S3DIS, read_object
from lidar_models.datasets.scannet.scannet200 import ScanNet200
from lidar_models.datasets.scannet.scene import vertex_normals
from lidar_models.datasets.scannet.segmentation import ScanNet
from lidar_models.datasets.scannet.splits import VAL_SCENES
from lidar_models.datasets.waymo.dataset import Waymo
from lidar_models.files.clouds.pointcept import read_scene_folder, read_scene_labels
from synthetic_datasets import SCANNET_SCENES, ply, save, save_fields, write_s3dis, write_scannet


def assert_scan(scan, truth, normals=True):
    np.testing.assert_array_equal(scan.cloud.xyz, truth.xyz)
    np.testing.assert_array_equal(scan.cloud.colors, truth.colors)
    np.testing.assert_array_equal(scan.labels, truth.labels)
    if normals:
        np.testing.assert_allclose(scan.cloud.normals, truth.normals, atol=1e-4)
    else:
        assert scan.cloud.normals is None


@pytest.mark.parametrize(
    ("layout", "count", "absent"), [(NuScenesLidarseg, 16, None), (Waymo, 22, 1), (ScanNet, 20, None), (S3DIS, 13, 0)]
)
def test_classes_and_ids(layout, count, absent, tmp_path):
    assert (len(set(layout.classes)), len(set(layout.label_ids)), layout.absent_iou) == (count, count, absent)
    assert 0 < min(layout.label_ids) < max(layout.label_ids) < 2**16
    with pytest.raises(FileNotFoundError, match="absent does not exist"):
        layout(tmp_path / "absent")


def test_readers_import_nothing_heavy_or_optional():
    code = (
        "import sys; from lidar_models.datasets import ScanNet200, nuscenes, s3dis, scannet, waymo;"
        "assert not {'torch', 'pyarrow', 'trimesh', 'google.protobuf'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_scannets_official_list():
    assert (len(VAL_SCENES), min(VAL_SCENES), max(VAL_SCENES)) == (312, "scene0011_00", "scene0704_01")


@pytest.mark.parametrize("layout", ["labelled meshes", "annotations", "prepared"])
def test_scannet(tmp_path, layout):
    truths = write_scannet(tmp_path, prepared=layout == "prepared")
    for path in tmp_path.rglob("*.labels.ply" if layout == "annotations" else "*.json"):
        path.unlink()
    dataset = pickle.loads(pickle.dumps(ScanNet(tmp_path)))
    assert {split: [scene.name for scene in dataset.frames(split)] for split in SCANNET_SCENES} == SCANNET_SCENES
    for scene, scan in zip(dataset.frames("trainval"), dataset.scans("trainval"), strict=True):
        assert_scan(scan, truths[scene.name])
    assert len(dataset.cloud(dataset.frames("test")[0])) == 720
    with pytest.raises(FileNotFoundError, match="1 of the 1 test scans lack labels"):
        dataset.scans("test")


def test_scannet_keeps_repeated_and_lone_vertices_and_ignores_other_ids(tmp_path):
    xyz, faces = np.array([[5, 5, 5], [0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 0]]), np.array([[1, 2, 3], [4, 3, 2]])
    for suffix, ids in [("ply", None), ("labels.ply", np.array([39, 0, 13, 149, 1]))]:
        save(tmp_path / f"scans/scene0000_00/scene0000_00_vh_clean_2.{suffix}", ply(xyz, 0 * xyz, faces, ids))
    cloud, labels = ScanNet(tmp_path / "scans").scans("train")[0]
    assert (cloud.xyz.tolist(), labels.tolist()) == (xyz.tolist(), [19, -1, -1, -1, 0])
    np.testing.assert_allclose(cloud.normals[[0, 1, 4]], [[0, 0, 0], [0, 0, 1], [0, 0, -1]], atol=1e-6)


def test_normals_are_weighted_by_area():
    xyz = np.array([[0, 0, 0], [1, 0, 0], [0, 3, 0], [0, 0, 4]], np.float32)
    normals = vertex_normals(xyz, np.array([[0, 1, 2], [0, 3, 1]]))
    np.testing.assert_allclose(normals, [[0, 0.8, 0.6], [0, 0.8, 0.6], [0, 0, 1], [0, 1, 0]], atol=1e-6)


def test_scannet_submission_and_results(tmp_path):
    truths, labels = write_scannet(tmp_path, prepared=True), np.arange(720) % 21 - 1
    dataset = ScanNet(tmp_path)
    dataset.write_submission(tmp_path / "out.zip", "val", ((scene, labels) for scene in dataset.frames("val")))
    with zipfile.ZipFile(tmp_path / "out.zip") as archive:
        assert archive.namelist() == ["scene0011_01.txt", "scene0568_00.txt"]
        archive.extractall(tmp_path / "out")
    path = tmp_path / "out/scene0011_01.txt"
    assert list(map(int, path.read_text().splitlines()[:21])) == [*range(13), 14, 16, 24, 28, 33, 34, 36, 39]
    for (predicted, truth), name in zip(dataset.results(tmp_path / "out", "val"), SCANNET_SCENES["val"], strict=True):
        assert (predicted.tolist(), truth.tolist()) == (labels.tolist(), truths[name].labels.tolist())
    for content, cause in [("1\n", "holds 1 labels"), ("41\n" * 720, "label id 41"), ("wall\n", "invalid literal")]:
        path.write_text(content)
        with pytest.raises(ValueError, match=f"{path.name}: {cause}"):
            list(dataset.results(tmp_path / "out", "val"))


def test_scannet_faults_are_named(tmp_path, monkeypatch):
    write_scannet(tmp_path)
    dataset = ScanNet(tmp_path)
    scene = dataset.frames("val")[0]
    mesh, labelled = (scene / f"{scene.name}_vh_clean_2.{suffix}" for suffix in ("ply", "labels.ply"))
    with pytest.raises(ValueError, match=r"labels\.ply: holds 720 labels; its scan has 5"):
        dataset.labels(scene, 5)
    labelled.write_bytes(whole := mesh.read_bytes())
    with pytest.raises(ValueError, match=r"labels\.ply: no field of name label"):
        dataset.labels(scene)
    labelled.unlink()
    (tmp_path / "scannetv2-labels.combined.tsv").unlink()
    with pytest.raises(FileNotFoundError, match=r"combined\.tsv is missing"):
        dataset.labels(scene)
    for size in (0, 60, 1000, len(whole) - 1):
        mesh.write_bytes(whole[:size])
        with pytest.raises(ValueError, match=mesh.name):
            dataset.cloud(scene)
    monkeypatch.setitem(sys.modules, "trimesh.exchange.ply", None)
    with pytest.raises(ImportError, match=r"extra `ply`: pip install .trimesh"):
        dataset.cloud(scene)
    save(tmp_path / "train/scene0000_00.pth", b"")
    with pytest.raises(ValueError, match=r"Pointcept v1\.5\.1"):
        dataset.frames("train")


@pytest.mark.parametrize("prepared", [False, True])
def test_s3dis(tmp_path, prepared):
    truths = write_s3dis(tmp_path / ("." if prepared else "Stanford3dDataset_v1.2_Aligned_Version"), prepared)
    dataset = pickle.loads(pickle.dumps(S3DIS(tmp_path)))
    areas = {"train": "12346", "val": "55", "test": "55", "trainval": "1234556", "Area2": "2", "not-area2": "134556"}
    assert {split: "".join(room.parent.name[-1] for room in dataset.frames(split)) for split in areas} == areas
    for room, scan in zip(dataset.frames("trainval"), dataset.scans("trainval"), strict=True):
        assert_scan(scan, truths[f"{room.parent.name}/{room.name}"], normals=prepared)
        np.testing.assert_array_equal(dataset.labels(room, len(dataset.cloud(room))), scan.labels)


@pytest.mark.parametrize(
    "line",
    [b"-9.100 2 3 185 187 103.0\x100000", b"-9.100 2 3 185\x00187 103", b"-9.1\x160 2 3 185 187 103"],
)
def test_s3dis_stray_characters_lose_no_point(tmp_path, line):
    save(tmp_path / "ceiling_1.txt", b"0 0 0 1 2 3\n" + line + b"\n")
    np.testing.assert_allclose(read_object(tmp_path / "ceiling_1.txt")[1], [-9.1, 2, 3, 185, 187, 103])


@given(
    st.lists(st.tuples(*[st.floats(-64, 64, width=32)] * 3, *[st.integers(0, 255)] * 3), max_size=5),
    st.sampled_from([" ", "\t", "  "]),
    st.sampled_from(["\n", "\r\n", " \n\n"]),
)
def test_s3dis_text_as_it_is_saved(tmp_path_factory, rows, separator, ending):
    path = tmp_path_factory.getbasetemp() / "wall_1.txt"
    save(path, "".join(separator.join(map(str, row)) + ending for row in rows))
    np.testing.assert_array_equal(read_object(path), np.reshape(rows, (-1, 6)))


@pytest.mark.parametrize(
    ("name", "content"),
    [("wall_1", "1 2 3 4 5 6\n1 2"), ("wall_1", "1 2 3"), ("wall_1", "1 2 3 4 5 256"), ("piano_1", "1 2 3 4 5 6")],
)
def test_s3dis_faults_are_named(tmp_path, name, content):
    save(tmp_path / f"Area_5/office_1/Annotations/{name}.txt", content)
    with pytest.raises(ValueError, match=rf"{name}\.txt"):
        S3DIS(tmp_path).scans("val")[0]


def test_scene_folders(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"no coord\.npy"):
        read_scene_folder(tmp_path)
    save_fields(tmp_path, coord=np.eye(3), strength=np.array([[0.1], [0.2], [0.3]]), segment=np.array([0, -1, 13]))
    cloud = read_scene_folder(tmp_path)
    assert (cloud.xyz.dtype, cloud.intensity.tolist(), cloud.intensity_scale) == (np.float64, [0.1, 0.2, 0.3], 1)
    assert (cloud.colors, cloud.normals) == (None, None)
    with pytest.raises(ValueError, match=r"segment\.npy: label id 13"):
        read_scene_labels(tmp_path / "segment.npy", 13)
    for color in (np.eye(3)[:2], np.eye(3)[:, :2], np.eye(3).astype(object)):
        save_fields(tmp_path, color=color)
        with pytest.raises(ValueError, match=r"color\.npy"):
            read_scene_folder(tmp_path)


def test_scannet200_has_its_own_ids(tmp_path):
    truths, data = write_scannet(tmp_path), ScanNet200(tmp_path)
    assert (len(data.classes), len(data.label_ids), data.classes[-1], data.label_ids[-1]) == (
        200,
        200,
        "mattress",
        1191,
    )
    scene = data.frames("val")[0]
    names = np.array([*data.classes, None])[data.labels(scene)]
    np.testing.assert_array_equal(names, np.array([*ScanNet.classes, None])[truths[scene.name].labels])
