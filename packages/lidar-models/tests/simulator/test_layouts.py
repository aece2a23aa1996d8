"""Reads the written trees back by the data sets' own rules, with none of the simulator's code."""

import json

import numpy as np
import pytest
from PIL import Image

from lidar_models import read_cloud
from lidar_models.datasets.semantickitti import CLASSES, RAW_IDS
from lidar_models.simulator import FORMATS, KINDS, Sensor, simulate, simulate_sequence

TINY = Sensor(elevations=(-15, -5), columns=60, rate=4, max_range=20)


def read_scan(path, columns=4):
    return np.fromfile(path, "<f4").reshape(-1, columns)


def homogeneous(numbers):
    matrix, rows = np.eye(4), np.array(numbers, float).reshape(3, -1)
    matrix[:3, : rows.shape[1]] = rows
    return matrix


def read_calibration(path):
    return {line.split(":")[0]: homogeneous(line.split()[1:]) for line in path.read_text().splitlines()}


def move(matrix, points):
    return points[..., :3] @ matrix[:3, :3].T + matrix[:3, 3]


def inside(points, box_to_sensor, size):
    return (abs(move(np.linalg.inv(box_to_sensor), points)) <= np.array(size) / 2).all(1)


def median_gap(points, others):
    queries = points[:: len(points) // 100 + 1]
    return np.median([np.linalg.norm(others - query, axis=1).min() for query in queries])


def files(root):
    return {path.relative_to(root): path.read_bytes() for path in root.rglob("*") if path.is_file()}


def lidar_poses(sequence):
    to_camera = read_calibration(sequence / "calib.txt")["Tr"]
    return [np.linalg.inv(to_camera) @ homogeneous(row) @ to_camera for row in np.loadtxt(sequence / "poses.txt")]


def test_semantickitti_static_points_agree_through_the_poses_and_moving_ones_do_not(tmp_path):
    simulate(tmp_path, train_scenes=1, val_scenes=0, frames=5)
    sequence = tmp_path / "sequences/00"
    poses = lidar_poses(sequence)
    np.testing.assert_allclose(poses[0], np.eye(4), atol=1e-9)
    np.testing.assert_allclose(np.loadtxt(sequence / "times.txt"), [0, 0.1, 0.2, 0.3, 0.4])
    first, last = (move(poses[i], read_scan(sequence / f"velodyne/00000{i}.bin")) for i in (0, 4))
    first_raw, last_raw = (np.fromfile(sequence / f"labels/00000{i}.label", "<u4") for i in (0, 4))
    for raw_id in (10, 50, 80):
        assert median_gap(first[first_raw & 0xFFFF == raw_id], last[last_raw & 0xFFFF == raw_id]) < 0.15
    cyclists = first_raw & 0xFFFF == 253
    assert median_gap(first[cyclists], last[np.isin(last_raw, first_raw[cyclists])]) > 0.5

    frame = next(simulate_sequence((0, 0, 1)))
    label_of = {raw: CLASSES.index(name) for name, ids in RAW_IDS.items() for raw in ids} | {99: -1}
    assert [label_of[raw] for raw in (first_raw & 0xFFFF).tolist()] == frame.labels.tolist()
    is_thing = np.isin(frame.labels, range(8))
    np.testing.assert_array_equal(first_raw >> 16, frame.instances * is_thing)


def test_semantickitti_puts_extra_scenes_far_apart_in_the_official_sequences(tmp_path):
    simulate(tmp_path, train_scenes=11, val_scenes=2, frames=2, sensor=TINY)
    scans = {path.name: len(list(path.glob("velodyne/*.bin"))) for path in (tmp_path / "sequences").iterdir()}
    assert scans == {f"{number:02d}": 4 if number in (0, 8) else 2 for number in range(11)}
    assert len({path.read_bytes() for path in tmp_path.rglob("*.bin")}) == 26
    steps = np.linalg.norm(np.diff(np.array(lidar_poses(tmp_path / "sequences/08"))[:, :3, 3], axis=0), axis=1)
    assert max(steps[0], steps[2]) < 5 < 1000 < steps[1]
    np.testing.assert_allclose(np.diff(np.loadtxt(tmp_path / "sequences/08/times.txt")), [0.25, 100, 0.25])


def test_kitti_labels_enclose_their_points_in_space_and_in_the_picture(tmp_path):
    simulate(tmp_path, format="kitti", train_scenes=4, val_scenes=1, frames=1)
    assert (tmp_path / "ImageSets/train.txt").read_text().split() == ["000000", "000001", "000002", "000003"]
    assert (tmp_path / "ImageSets/val.txt").read_text() == "000004\n"
    folder, seen = tmp_path / "training", []
    for index in range(4):
        frame, points = next(simulate_sequence((0, index, 1))), read_scan(folder / f"velodyne/{index:06d}.bin")
        calibration = read_calibration(folder / f"calib/{index:06d}.txt")
        to_camera = calibration["R0_rect"] @ calibration["Tr_velo_to_cam"]
        with Image.open(folder / f"image_2/{index:06d}.png") as picture:
            assert picture.size == (1242, 375)
        for name, *fields in map(str.split, (folder / f"label_2/{index:06d}.txt").read_text().splitlines()):
            cut, occlusion, alpha, left, top, right, bottom, height, width, length, *place, turn = map(float, fields)
            assert 0 <= left < right <= 1241
            assert 0 <= top < bottom <= 374
            if name == "DontCare":
                continue
            x, y, z = move(np.linalg.inv(to_camera), np.array(place)) + np.array([0, 0, height / 2])
            cos, sin = np.cos(-turn - np.pi / 2), np.sin(-turn - np.pi / 2)
            box = np.linalg.norm(frame.boxes[:, :3] - (x, y, z), axis=1).argmin()
            own = points[frame.instances == frame.box_instances[box]]
            assert inside(
                own, homogeneous([cos, -sin, 0, x, sin, cos, 0, y, 0, 0, 1, z]), (length, width, height)
            ).all()
            assert np.cos(-turn - np.pi / 2 - frame.boxes[box, 6]) > 0.999
            assert np.cos(alpha - turn + np.arctan2(place[0], place[2])) > 0.999
            assert (name == "Car") == (KINDS[frame.box_kinds[box]] == "car")
            if left > 0 and top > 0 and right < 1241 and bottom < 374:
                pixels = move(calibration["P2"] @ to_camera, own)
                pixels = pixels[:, :2] / pixels[:, 2:]
                assert ((pixels > (left - 1, top - 1)) & (pixels < (right + 1, bottom + 1))).all()
                assert cut == 0
            seen.append((name, occlusion, cut))
    names, occlusions, cuts = zip(*seen, strict=True)
    assert {"Car", "Pedestrian", "Cyclist"} <= set(names)
    assert set(occlusions) == {0, 1, 2, 3}
    assert 0.2 < max(cuts) <= 1


def placement(row):
    w, *axis = row["rotation"]
    cross, matrix = np.cross(np.eye(3), axis), np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = np.eye(3) + 2 * w * cross + 2 * cross @ cross, row["translation"]
    return matrix


def test_nuscenes_tables_link_up_and_boxes_hold_their_points(tmp_path):
    simulate(tmp_path, format="nuscenes", train_scenes=1, val_scenes=1, frames=2)
    tables = {
        path.stem: {row["token"]: row for row in json.loads(path.read_text())} for path in tmp_path.glob("v1.0-mini/*")
    }
    assert len(tables) == 14
    assert [scene["name"] for scene in tables["scene"].values()] == ["scene-0061", "scene-0103"]
    for name, rows in tables.items():
        for token, row in rows.items():
            assert all(row[f"{other}_token"] in tables[other] for other in tables if f"{other}_token" in row)
            assert not row.get("next") or rows[row["next"]]["prev"] == token, name
    assert [scan["is_key_frame"] for scan in tables["sample_data"].values()] == [True, *[False] * 9, True] * 2

    walls = []
    for lidarseg in tables["lidarseg"].values():
        scan = tables["sample_data"][lidarseg["sample_data_token"]]
        points, labels = read_scan(tmp_path / scan["filename"], 5), np.fromfile(tmp_path / lidarseg["filename"], "u1")
        assert (points[:, 3] == points[:, 3].round()).all()
        assert 100 < points[:, 3].max() <= 255
        assert (np.diff(np.unwrap(np.arctan2(points[:, 1], points[:, 0]))) < 1e-5).all()
        to_world = placement(tables["ego_pose"][scan["ego_pose_token"]])
        to_world = to_world @ placement(tables["calibrated_sensor"][scan["calibrated_sensor_token"]])
        world, boxed = move(to_world, points), np.zeros(len(points), bool)
        walls.append((world[labels == 28], to_world))
        assert abs(np.median(world[labels == 24, 2])) < 0.01
        for box in tables["sample_annotation"].values():
            if box["sample_token"] == scan["sample_token"]:
                within = inside(world, placement(box), np.array(box["size"])[[1, 0, 2]])
                assert within.sum() == box["num_lidar_pts"] > 0
                category = tables["category"][tables["instance"][box["instance_token"]]["category_token"]]
                assert len(box["attribute_tokens"]) == (not category["name"].startswith("movable"))
                boxed |= within & (labels == category["index"])
        np.testing.assert_array_equal(boxed, labels < 24)
    (first, start), (second, end) = walls[:2]
    assert median_gap(first, second) < 0.2
    assert move(np.linalg.inv(start), end[:3, 3])[1] > 1.5  # y is forward


def test_nuscenes_grows_from_mini_to_trainval(tmp_path):
    simulate(tmp_path, format="nuscenes", train_scenes=1, val_scenes=3, frames=1, sensor=TINY)
    scenes = json.loads((tmp_path / "v1.0-trainval/scene.json").read_text())
    assert [scene["name"] for scene in scenes] == ["scene-0001", "scene-0003", "scene-0012", "scene-0013"]


@pytest.mark.parametrize("layout", FORMATS)
def test_trees_repeat_by_seed_and_report_progress(tmp_path, layout):
    options, calls = {"format": layout, "train_scenes": 1, "val_scenes": 1, "frames": 2, "sensor": TINY}, []
    simulate(tmp_path / "a", progress=lambda *call: calls.append(call), **options)
    simulate(str(tmp_path / "b"), **options)
    simulate(tmp_path / "c", seed=1, **options)
    assert files(tmp_path / "a") == files(tmp_path / "b") != files(tmp_path / "c")
    total = 6 if layout == "nuscenes" else 4
    assert calls == [(done + 1, total) for done in range(total)]


@pytest.mark.parametrize("layout", FORMATS)
def test_scans_without_a_return_are_written(tmp_path, layout):
    blind = Sensor(elevations=(80,), columns=4, max_range=1)
    simulate(tmp_path, format=layout, train_scenes=0, val_scenes=1, frames=1, sensor=blind)
    assert {len(read_cloud(path)) for path in tmp_path.rglob("*") if path.suffix in (".bin", ".laz")} == {0}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"format": "waymo"}, "semantickitti, kitti, nuscenes"),
        ({"sensor": ""}, "unknown sensor"),
        ({"train_scenes": -1}, "train_scenes"),
        ({"train_scenes": 0, "val_scenes": 0}, "nothing to write"),
        ({"format": "nuscenes", "val_scenes": 151}, "only 150"),
        ({"format": "nuscenes", "train_scenes": 701}, "only 700"),
        ({"frames": 1.5}, "frames"),
        ({"seed": -1}, "seed"),
    ],
)
def test_bad_arguments_leave_nothing_behind(tmp_path, options, cause):
    with pytest.raises(ValueError, match=cause):
        simulate(tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_nothing_is_overwritten(tmp_path):
    (tmp_path / "mine").write_text("keep")
    for out in (tmp_path, tmp_path / "mine"):
        with pytest.raises(FileExistsError, match="not an empty folder"):
            simulate(out)
    assert list(files(tmp_path).values()) == [b"keep"]
