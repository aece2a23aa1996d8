"""KITTI's object layout and its text files."""

import pickle
import shutil
import subprocess
import sys
import zipfile
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from lidar_models import read_cloud
from lidar_models.datasets.kitti.dataset import KITTI
from lidar_models.datasets.kitti.results import score_folders
from lidar_models.datasets.kitti.splits import split_names
from lidar_models.files.kitti_objects import parse_objects, read_objects
from lidar_models.simulator import simulate
from lidar_models.structures.boxes import Boxes
from lidar_models_fixtures import TINY_SENSOR
from rangeview import count_points_in_boxes

# A camera at the LiDAR with a focal length of 100 pixels: a point (10, y, z) falls on (100 - 10 y, 50 - 10 z).
CALIBRATION = (
    "P2: 100 0 100 0 0 100 50 0 0 0 1 0\nR0_rect: 1 0 0 0 1 0 0 0 1\nTr_velo_to_cam: 0 -1 0 0 0 0 -1 0 1 0 0 0\n"
)
LABEL = "Car 0.00 0 0 10 20 30 40 1.5 2 4 -3 1 10 0.5"


@pytest.fixture
def frame(tmp_path):
    """One frame, with a picture of 200 × 100."""
    for folder in ("velodyne", "calib", "image_2", "label_2"):
        (tmp_path / "training" / folder).mkdir(parents=True)
    (tmp_path / "training/calib/000000.txt").write_text(CALIBRATION)
    Image.new("L", (200, 100)).save(tmp_path / "training/image_2/000000.png")
    points = [(10, 9.9, 0), (10, 10.1, 0), (-10, 0, 0), (10, -10.1, 0), (np.nan, 0, 0), (10, 0, 5.1), (10, 0, -4.9)]
    path = tmp_path / "training/velodyne/000000.bin"
    np.column_stack([points, np.arange(7) / 8]).astype("<f4").tofile(path)
    return path


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    root = tmp_path_factory.mktemp("kitti")
    simulate(root, format="kitti", train_scenes=2, val_scenes=4, frames=2, sensor=TINY_SENSOR)
    return root


def with_scores(objects):
    return replace(objects, scores=np.linspace(0.9, 0.1, len(objects)))


def test_points_are_cropped_to_the_picture_in_order(frame):
    dataset, found = KITTI.locate(frame)
    assert (8 * dataset.cloud(found).intensity).tolist() == [0, 6]
    (frame.parents[1] / "image_2/000000.png").unlink()  # the principal point then gives the size
    assert (8 * dataset.cloud(found).intensity).tolist() == [0, 6]
    real = CALIBRATION.replace("100 0 100 0 0 100 50", "718.9 0 607.2 0 0 718.9 185.2")
    (frame.parents[1] / "calib/000000.txt").write_text(real)
    assert dataset.camera(found).image_size == (1242, 375)
    (frame.parents[1] / "calib/000000.txt").unlink()
    assert KITTI.locate(frame) is None


def test_a_subclass_keeps_long_types_apart_and_is_not_ranked_by_cars(frame):
    names = "human.pedestrian.construction_worker", "human.pedestrian.construction_visitor"

    class People(KITTI):
        classes, type_labels = names, {name: label for label, name in enumerate(names)}

    (frame.parents[1] / "label_2/000000.txt").write_text("\n".join(LABEL.replace("Car", name) for name in names))
    dataset = People(str(frame.parents[2]))
    assert dataset.objects(frame).box_labels.tolist() == [0, 1]
    assert (dataset.headline, dataset.score("trainval", [with_scores(dataset.objects(frame))])) == (None, {})
    assert KITTI(frame.parents[2]).headline == "Car/3d/moderate"


def test_labels_become_lidar_boxes(frame):
    class Vehicles(KITTI):
        classes, type_labels = ("vehicle",), {"Car": 0, "Van": 0}

    types = ["Car", "VAN", "Truck", "Tram", "Misc", "Person_sitting", "pedestrian", "Cyclist"]
    lines = [LABEL.replace("Car", name) for name in types] + [
        "DontCare -1 -1 -10 1 2 3 4 -1 -1 -1 -1000 -1000 -1000 -10"
    ]
    (file := frame.parents[1] / "label_2/000000.txt").write_text("\n".join(lines))
    objects = KITTI(frame.parents[2]).objects(frame)
    assert objects.box_labels.tolist() == [0, -1, -1, -1, -1, -1, 1, 2]
    np.testing.assert_allclose(objects.boxes[0], [10, 3, -0.25, 4, 2, 1.5, -0.5 - np.pi / 2], 1e-6)
    vehicles = Vehicles(frame.parents[2])
    assert vehicles.objects(frame).box_labels.tolist() == [0, 0] + [-1] * 6
    assert vehicles.result_text(frame, with_scores(vehicles.objects(frame))).count("Car ") == 2
    file.write_text("")
    assert vehicles.objects(frame).boxes.shape == (0, 7)
    file.write_text(LABEL.replace("1.5", "-1"))
    with pytest.raises(ValueError, match=r"000000\.txt: .*height"):
        vehicles.objects(frame)


def test_results_have_real_image_boxes(frame):
    centers = [(11, 0, 0), (11, 10, 0), (-11, 0, 0), (11, 30, 0), (0.5, 0, -2), (0.5, -1.5, 0)]
    boxes = np.column_stack([centers, np.tile([2, 2, 2, 0], (6, 1))])
    dataset = KITTI(frame.parents[1])
    results = parse_objects(
        [("", dataset.result_text(frame, with_scores(Boxes(boxes, np.zeros(6, int)))))], scored=True
    )
    # Inside, cut by the picture's edge, and cut by the camera's plane. The others are out of view.
    np.testing.assert_allclose(results.image_boxes, [(90, 40, 110, 60), (0, 40, 25, 60), (133.33, 0, 199, 99)])
    np.testing.assert_allclose(results.boxes[0], [2, 2, 2, 0, 1, 11, -np.pi / 2], atol=1e-4)
    np.testing.assert_allclose(results.alphas[1], -np.pi / 2 + np.arctan2(10, 11), atol=1e-4)
    assert dataset.result_text(frame, Boxes(boxes[:0], np.zeros(0, int), np.zeros(0))) == ""


def test_splits(simulated, tmp_path):
    def numbers(root, split):
        return [int(frame.stem) for frame in pickle.loads(pickle.dumps(KITTI(root))).frames(split)]

    root = shutil.copytree(simulated, tmp_path / "kitti")
    assert numbers(root, "train") == numbers(root / "training", "TRAIN") == [0, 1, 2, 3]
    (root / "training/velodyne/000005.bin").unlink()
    assert numbers(root, "val") == [4, 6, 7, 8, 9, 10, 11]
    (root / "ImageSets/train.txt").write_bytes(b"\xef\xbb\xbf3\r\n\r\n000010 \r\n")
    assert numbers(root, "trainval") == [3, 4, 6, 7, 8, 9, 10, 11]
    (root / "ImageSets/val.txt").unlink()
    assert numbers(root, "val") == [0, 1, 2, 4, 6, 7, 8, 9, 11]
    shutil.rmtree(root / "ImageSets")
    assert (numbers(root, "val"), numbers(root, "test")) == ([1, 2, 4, 6, 8], [])
    (root / "training/label_2/000002.txt").unlink()
    with pytest.raises(FileNotFoundError, match="1 of the 5 val scans lack labels"):
        KITTI(root).scenes("val")
    (root / "training").rename(root / "testing")
    assert (len(numbers(root / "testing", "test")), numbers(root, "trainval")) == (11, [])
    with pytest.raises(FileNotFoundError, match="training/velodyne"):
        KITTI(tmp_path)


def test_the_customary_lists_are_the_published_ones(samples, tmp_path):
    splits = split_names([f"{number:06d}" for number in range(7481)], tmp_path)
    for split in ("train", "val"):
        assert splits[split] == (samples / f"data/evaluators/kitti_object/ImageSets/{split}.txt").read_text().split()


def test_simulated_boxes_hold_their_points(simulated):
    counts = [
        count_points_in_boxes(torch.from_numpy(cloud.xyz), torch.from_numpy(objects.boxes))
        for cloud, objects in KITTI(simulated).scenes("trainval")
    ]
    assert (torch.cat(counts) >= 3).float().mean() > 0.8  # the picture's edge cuts some


def test_score_is_that_of_the_submitted_files(simulated, tmp_path):
    dataset, random = KITTI(simulated), np.random.default_rng(0)
    truth = [with_scores(dataset.objects(frame)) for frame in dataset.frames("val")]
    found = [replace(objects, boxes=objects.boxes + random.normal(0, 0.15, (len(objects), 7))) for objects in truth]
    dataset.write_submission(tmp_path / "out.zip", "val", zip(dataset.frames("val"), found, strict=True))
    with zipfile.ZipFile(tmp_path / "out.zip") as archive:
        assert archive.namelist() == [f"{number:06d}.txt" for number in range(4, 12)]
        archive.extractall(tmp_path / "results")
    scores = dataset.score("val", found)
    assert scores == score_folders(simulated / "training/label_2", tmp_path / "results")
    assert 0 < scores[dataset.headline] < dataset.score("val", truth)[dataset.headline]
    with pytest.raises(ValueError, match="8 frames"):
        dataset.score("val", found[1:])


def test_real_labels_survive_a_round_trip(samples):
    dataset = KITTI(samples / "data/kitti")
    frames = dataset.frames("trainval")
    assert (len(frames), dataset.camera(frames[0]).image_size) == (16, (1224, 370))
    assert 0.1 < len(dataset.cloud(frames[0])) / len(read_cloud(frames[0])) < 0.2
    texts = [(frame, dataset.result_text(frame, with_scores(dataset.objects(frame)))) for frame in frames]
    written, labels = parse_objects(texts, scored=True), read_objects(sorted(dataset.training.glob("label_2/*")))
    labels = labels[np.isin(labels.types, ["car", "pedestrian", "cyclist"])]
    assert written.types.tolist() == labels.types.tolist()
    np.testing.assert_allclose(written.boxes, labels.boxes, atol=1e-4)
    cars = labels.types == "car"
    assert np.abs(written.image_boxes - labels.image_boxes)[cars].max() < 4  # KITTI's own projections


NUMBER = st.floats(-1e4, 1e4)


@given(
    files=st.lists(
        st.lists(
            st.tuples(st.sampled_from(["Car", "Person_sitting", "DontCare"]), st.tuples(*[NUMBER] * 15)), max_size=3
        ),
        max_size=3,
    ),
    scored=st.booleans(),
    gap=st.sampled_from([" ", "\t", "  ", ", "]),
    end=st.sampled_from(["\n", "\r\n", "\r", " \n\n", "\n \t\n"]),
    case=st.sampled_from([str, str.upper, str.lower]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
)
def test_files_are_read_however_they_were_saved(tmp_path, files, scored, gap, end, case, encoding):
    paths = [tmp_path / f"{number}.txt" for number in range(len(files))]
    for path, rows in zip(paths, files, strict=True):
        text = end.join(gap.join([name, *map(repr, numbers[: 14 + scored])]) for name, numbers in rows)
        path.write_bytes(case(text).encode(encoding))
    read = read_objects(paths, scored=scored)
    table = np.column_stack([read.truncations, read.occlusions, read.alphas, read.image_boxes, read.boxes, read.scores])
    assert list(zip(read.frames, read.types, table.tolist(), strict=True)) == [
        (frame, name.lower(), [*numbers[:14], numbers[14] * scored])
        for frame, rows in enumerate(files)
        for name, numbers in rows
    ]


@given(
    field=st.integers(1, 14),
    fault=st.sampled_from(["", "1 2", "nan", "-inf", "1,5", "x", "1e999"]),
    scored=st.booleans(),
)
def test_a_faulty_line_is_named(field, fault, scored):
    fields = (good := LABEL + " 0.5" * scored).split()
    fields[field] = fault
    with pytest.raises(ValueError, match="second, line 3: expected a type"):
        parse_objects([("first", good), ("second", f"{good}\n\n{' '.join(fields)}")], scored=scored)


def test_readers_import_no_torch():
    modules = "lidar_models.datasets.kitti, lidar_models.datasets.nuscenes.detection"
    subprocess.run([sys.executable, "-c", f"import sys, {modules}; assert 'torch' not in sys.modules"], check=True)
