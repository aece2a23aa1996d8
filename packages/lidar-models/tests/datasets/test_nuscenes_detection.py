"""nuScenes' detection reader, its submissions and the edges of its metric."""

import json
import pickle
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lidar_models.datasets.nuscenes import annotations as nuscenes_annotations
from lidar_models.datasets.nuscenes import index as nuscenes_index
from lidar_models.datasets.nuscenes.detection import NuScenesDetection
from lidar_models.files.nuscenes_results import (
    ATTRIBUTES,
    BICYCLE_RACK,
    BOX,
    CLASSES,
    pose_matrix,
    read_results,
    write_results,
)
from lidar_models.metrics.nuscenes import detection_scores
from lidar_models.simulator import simulate
from lidar_models.structures.boxes import Boxes
from lidar_models_fixtures import TINY_SENSOR
from rangeview import count_points_in_boxes


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    root = tmp_path_factory.mktemp("nuscenes")
    simulate(root, format="nuscenes", train_scenes=1, val_scenes=1, frames=4, sensor=TINY_SENSOR)
    return root


@pytest.fixture
def root(simulated, tmp_path):
    return shutil.copytree(simulated, tmp_path / "nuscenes")


def perfect(dataset, split):
    return [replace(objects, scores=np.linspace(0.9, 0.1, len(objects))) for _, objects in dataset.scenes(split)]


def annotations(root):
    return json.loads((root / "v1.0-mini/sample_annotation.json").read_text())


def points_inside(cloud, objects):
    return count_points_in_boxes(torch.from_numpy(cloud.xyz), torch.from_numpy(objects.boxes)).numpy()


def test_simulated_boxes_hold_their_points(simulated):
    dataset = pickle.loads(pickle.dumps(NuScenesDetection(simulated)))
    frame = dataset.frames("val")[1]
    listed = [row["num_lidar_pts"] for row in annotations(simulated) if row["sample_token"] == frame.sample_token]
    assert np.mean(points_inside(*dataset.scene(frame)) == [count for count in listed if count]) > 0.9


def test_real_boxes_hold_their_points(samples):
    root = samples / "data/nuscenes"
    dataset, rows = NuScenesDetection(root), annotations(root)
    index, upright = nuscenes_annotations.load_annotations(root / "v1.0-mini"), []
    for frame in dataset.frames("trainval"):
        cloud, objects = dataset.scene(frame)
        counts = np.array([row["num_lidar_pts"] for row in rows if row["sample_token"] == frame.sample_token])
        boxes = nuscenes_annotations.of_sample(index, frame.sample_token)["box"]
        points = np.vstack([cloud.xyz.T, np.ones(len(cloud))])
        for box, count in zip(boxes, counts, strict=True):
            to_box = np.linalg.solve(pose_matrix(np.r_[box["translation"], box["rotation"]]), dataset.pose(frame))
            assert (np.abs(to_box[:3] @ points) <= box["size"][[1, 0, 2], None] / 2).all(0).sum() == count
        upright += list(points_inside(cloud, objects) == counts[(boxes["label"] >= 0) & (boxes["empty"] == 0)])
    assert 0.75 < np.mean(upright) < 0.85


def test_the_real_lone_scene_runs_as_it_is(samples):
    dataset = NuScenesDetection(samples / "data/nuscenes")
    assert [len(dataset.frames(split)) for split in ("train", "val", "trainval", "test")] == [30, 11, 41, 0]
    scores = dataset.score("val", perfect(dataset, "val"))
    assert (scores["ap/car"], scores["maae"]) == pytest.approx((100, 1))


def test_a_lone_scene_is_split_by_time_and_says_so_once(root, capsys):
    whole = NuScenesDetection(root)
    scene = whole.frames("val")
    assert not capsys.readouterr().err
    for frame in whole.frames("train"):
        frame.path.unlink()
    assert [NuScenesDetection(root).frames(split) for split in ("train", "VAL")] == [scene[:3], scene[3:]]
    assert capsys.readouterr().err.count("the first 3 frames train and the last 1 validate") == 1


def test_sweeps(root):
    dataset = NuScenesDetection(root)
    first, *_, last = dataset.frames("val")
    earlier, step = dataset.earlier(last, 99), 1 / TINY_SENSOR.rate
    ages = [dataset.cloud(last).time - dataset.cloud(sweep).time for sweep in earlier]
    np.testing.assert_allclose(ages, np.arange(step, 1.001, step), atol=1e-5)
    assert dataset.earlier(first, 9) == []
    earlier[1].path.unlink()
    assert dataset.earlier(last, 3) == [earlier[0], *earlier[2:4]]
    found, sweep = NuScenesDetection.locate(earlier[0].path)
    assert sweep == earlier[0]
    with pytest.raises(ValueError, match="not a key frame"):
        found.objects(sweep)

    np.array([[0.9, -0.9, 0, 10, 1], [1, 0, 0, 20, 2], [0, -1.5, 0, 30, 31]], "<f4").tofile(sweep.path)
    past = dataset.past_cloud(sweep)
    assert (len(dataset.cloud(sweep)), past.intensity.tolist(), past.rings.tolist()) == (3, [20, 30], [2, 31])


def test_velocities_follow_the_track_and_empty_boxes_are_dropped(root):
    rows = annotations(root)
    frames = (dataset := NuScenesDetection(root)).frames("val")
    by_token = {row["token"]: row for row in rows}
    track = [next(row for row in rows if row["sample_token"] == frames[0].sample_token and row["next"])]
    track.append(by_token[track[0]["next"]])
    for row, x in zip(track, (0, 2), strict=True):
        row.update(translation=[x, 0, 0], num_lidar_pts=0, num_radar_pts=1)

    def velocity():
        (root / "v1.0-mini/sample_annotation.json").write_text(json.dumps(track))
        return dataset.objects(frames[0]).velocities[0]

    track[1]["next"] = ""
    np.testing.assert_allclose(velocity(), 4 * dataset.pose(frames[0])[0, :2], atol=1e-5)
    track[0].update(next="", prev="gone")  # another size, as two writes may share a time
    assert np.isnan(velocity()).all()
    assert dataset.objects(frames[2]).boxes.shape == (0, 7)
    track[0]["num_radar_pts"] = 0
    (root / "v1.0-mini/sample_annotation.json").write_text(json.dumps(track[:1]))
    assert not len(dataset.objects(frames[0]))


def test_annotations_are_cached(simulated, tmp_path, monkeypatch):
    monkeypatch.setattr(nuscenes_index, "CACHED_FROM_BYTES", 0)
    monkeypatch.setattr("lidar_models.files.cache.user_cache_path", lambda name: tmp_path)

    def boxes():
        nuscenes_index._load.cache_clear()  # as in a new process
        return NuScenesDetection(simulated).scenes("val")[1].objects.boxes

    built = boxes()
    monkeypatch.setattr(nuscenes_annotations, "read_table", None)
    np.testing.assert_array_equal(boxes(), built)


def test_a_submission_has_attributes_and_the_best_500(simulated, tmp_path):
    dataset, out = NuScenesDetection(simulated), tmp_path / "out.json"
    frame = dataset.frames("val")[0]

    def submit(labels, **fields):
        found = Boxes(np.ones((len(labels), 7)), np.array(labels, int), np.arange(len(labels)) / 1000, **fields)
        dataset.write_submission(out, "val", [(frame, found)])
        return json.loads(out.read_text())["results"][frame.sample_token]

    def attributes(**fields):
        return [box["attribute_name"].partition(".")[2] for box in submit(range(10), **fields)]

    still = ["parked", "parked", "parked", "stopped", "parked", "", "without_rider", "without_rider", "standing", ""]
    assert attributes() == attributes(velocities=np.full((10, 2), 0.13)) == still
    assert attributes(velocities=np.full((10, 2), 0.15)) == [*["moving"] * 5, "", *["with_rider"] * 2, "moving", ""]
    assert (submit([0])[0]["velocity"], submit([])) == ([0, 0], [])
    assert [box["detection_score"] for box in submit([0] * 600)] == (np.arange(100, 600) / 1000).tolist()


def test_scoring_a_submission(root, tmp_path):
    dataset, out = NuScenesDetection(root), tmp_path / "out.json"
    frames, found = dataset.frames("val"), perfect(dataset, "val")
    scores = dataset.score("val", found)
    assert scores["ap/car"] > 90
    assert dataset.score("val", [objects[:0] for objects in found])["nds"] == 0
    dataset.write_submission(out, "val", zip(frames[1:], found[1:], strict=True))
    with pytest.raises(ValueError, match="lacks 1 of val's 4"):
        dataset.score_submission(out)
    dataset.write_submission(out, "val", zip(frames, found, strict=True))
    shutil.rmtree(root / "samples")
    assert NuScenesDetection(root).score_submission(out) == scores


def test_far_boxes_and_cycles_in_racks_do_not_count():
    def boxes(*rows):
        return np.array([((x, 0, 0), (1, 4, 1), (1, 0, 0, 0), 0, x / 99, label, 0, 0) for x, label in rows], BOX)

    car, bicycle, rack = CLASSES.index("car"), CLASSES.index("bicycle"), BICYCLE_RACK
    labels = boxes((5, car), (5, bicycle), (20, rack), (18.5, bicycle), (51, car))

    def precision(name, *false):
        found = boxes((5, car), (5, bicycle), *false)
        return detection_scores([labels], [found], np.array([[1.0, 0]]))[f"ap/{name}"]

    assert precision("bicycle", (22, bicycle), (41, bicycle)) == precision("car", (51, car)) == pytest.approx(100)
    assert max(precision("bicycle", (22.1, bicycle)), precision("car", (20, car)), precision("car", (50.9, car))) < 30


NUMBER = st.floats(-1e4, 1e4)
BOXES = st.tuples(
    *(
        st.tuples(*[values] * count)
        for values, count in [(NUMBER, 3), (st.floats(0.01, 99), 3), (NUMBER, 4), (NUMBER, 2)]
    ),
    st.floats(0, 1),
    st.integers(0, len(CLASSES) - 1),
    st.integers(0, len(ATTRIBUTES) - 1),
    st.just(0),
)


@given(st.dictionaries(st.text("0123456789abcdef", min_size=1), st.lists(BOXES, max_size=3), max_size=3), st.booleans())
def test_result_files_round_trip(tmp_path, samples_boxes, resaved):
    write_results(
        path := tmp_path / "out.json", [(token, np.array(rows, BOX)) for token, rows in samples_boxes.items()]
    )
    if resaved:
        path.write_text(json.dumps(json.loads(path.read_text()), indent="\t"), "utf-8-sig", newline="\r\n")
    read = read_results(path)
    assert list(read) == list(samples_boxes)
    assert all(np.array_equal(read[token], np.array(rows, BOX)) for token, rows in samples_boxes.items())


@pytest.mark.parametrize(
    ("change", "count", "message"),
    [
        ({"detection_name": "van"}, 1, "'van' is a missing field or an unknown name"),
        ({"size": [1, 1]}, 1, "3 of size"),
        ({"size": [1, 0, 1]}, 1, "sample a: a box's size is not above 0"),
        ({"translation": [1, np.nan, 1]}, 1, "translation is NaN"),
        ({"rotation": None}, 1, "4 of rotation"),
        ({}, 501, "at most 500"),
    ],
)
def test_faulty_result_files_are_named(tmp_path, change, count, message):
    write_results(path := tmp_path / "out.json", [("a", np.ones(1, BOX))])
    box = json.loads(path.read_text())["results"]["a"][0] | change
    path.write_text(json.dumps({"results": {"a": [box] * count}}))
    with pytest.raises(ValueError, match=rf"out\.json.*{message}"):
        read_results(path)
    path.write_text(json.dumps([box["sample_token"]]))
    with pytest.raises(ValueError, match='has no "results"'):
        read_results(path)
