"""Ground-truth sampling, its database, and class-balanced sampling (CBGS)."""

import numpy as np
import pytest
import torch

from lidar_models import Cloud, load_recipe
from lidar_models.datasets import KITTI, Boxes, OwnScenes
from lidar_models.datasets.clips import Clip
from lidar_models.simulator import simulate, simulate_sequence
from lidar_models.tasks.detect import gt_database
from lidar_models.tasks.detect.learner import DetectionBatches, balanced
from lidar_models.transforms.gt_sampling import GTSampler, GTSampling
from lidar_models_fixtures import TINY_SENSOR
from rangeview import box_iou_bev, count_points_in_boxes, points_in_boxes


def cars(xs, labels=None, scores=None, sigmas=None, z=0.0):
    boxes = np.array([[x, 0, z, 4, 2, 1.5, 0] for x in xs], float).reshape(-1, 7)
    columns = (None if column is None else np.array(column, float) for column in (scores, sigmas))
    return Boxes(boxes, np.array([0] * len(xs) if labels is None else labels, np.int64), *columns)


@pytest.fixture(scope="module")
def clips():
    frames = [next(simulate_sequence(seed, sensor=TINY_SENSOR)) for seed in range(10)]
    return [
        Clip(Cloud.from_rows(frame.points), (), Boxes(frame.boxes, np.minimum(frame.box_labels, 1).astype(np.int64)))
        for frame in frames
    ]


PASTING = GTSampling(up_to={"CAR": 40, "other": 1})


def recipe_and_config():
    recipe = load_recipe("link-centerpoint-kitti-small")
    return recipe, recipe.config(["car", "other"])


def test_sampled_objects_fill_a_frame_without_collisions(clips):
    _, config = recipe_and_config()
    gt_sampler = GTSampler(
        PASTING, gt_database.load_gt_database(clips[1:], [], PASTING, config, 0, None), config.classes
    )
    points, own = config.network_input(clips[0].cloud)[0], clips[0].labels
    fuller, objects = gt_sampler(points, own, np.random.default_rng(0))
    new, added = torch.from_numpy(objects.boxes[len(own) :]), fuller[: -len(points)]
    assert torch.equal(fuller[-len(points) :], points)
    assert (own.box_labels == 0).sum() + 3 < (objects.box_labels == 0).sum() <= 40
    assert (objects.box_labels == 1).sum() == (own.box_labels == 1).sum() > 0
    assert (box_iou_bev(new, torch.from_numpy(objects.boxes)) > 0).sum(1).eq(1).all()
    assert (points_in_boxes(added, new) >= 0).all()
    assert count_points_in_boxes(added, new).min() >= 5


def test_sampling_switches_itself_off(clips):
    recipe, config = recipe_and_config()
    gt_sampler = GTSampler(
        PASTING, gt_database.load_gt_database(clips[1:], [], PASTING, config, 0, None), config.classes
    )
    batches = DetectionBatches(clips[:1], recipe, config, 0, 1, gt_sampler=gt_sampler, gt_sampling_draws=2)
    assert [len(batches[step].labels.boxes) > len(clips[0].labels) for step in range(4)] == [True, True, False, False]


def test_a_large_database_is_cached_until_the_data_changes(clips, tmp_path, monkeypatch):
    monkeypatch.setattr(gt_database, "CACHED_FROM_FRAMES", 8)
    monkeypatch.setattr("lidar_models.files.cache.user_cache_path", lambda name: tmp_path)
    config, labels = recipe_and_config()[1], [clip.labels for clip in clips]
    first, second = (gt_database.load_gt_database(clips, labels, PASTING, config, workers, "a") for workers in (2, 0))
    assert first.points.tobytes() == second.points.tobytes()
    assert not second.points.flags.writeable
    dimmer = gt_database.load_gt_database(
        clips, labels, PASTING, config.model_copy(update={"input_channels": tuple("xyz")}), 0, "a"
    )
    assert dimmer.points.shape == (len(first.points), 3)
    points = GTSampler(PASTING, second, config.classes)(torch.zeros(0, 4), cars([]), np.random.default_rng(0))[0]
    assert len(points) > 50


@pytest.mark.parametrize("layout", [KITTI, OwnScenes])
def test_the_databases_key_changes_with_the_points_of_any_frame(tmp_path, layout):
    simulate(tmp_path, format="kitti", train_scenes=3, val_scenes=0, frames=1, sensor=TINY_SENSOR)
    scans = sorted(tmp_path.glob("training/velodyne/*"))
    for scan in scans:
        scan.with_suffix(".txt").write_text("5 0 0 4 2 1.5 0 car")
    root = tmp_path if layout is KITTI else scans[0].parent
    before = gt_database.points_fingerprint(layout(root), "train")
    assert before == gt_database.points_fingerprint(layout(root), "train")
    (np.fromfile(scans[1], "<f4") * np.float32(0.9)).tofile(scans[1])
    assert before != gt_database.points_fingerprint(layout(root), "train")


def test_balanced_sampling_draws_each_class_as_often():
    labels = [cars([0, 9], [0, -1])] * 95 + [cars([0], [2])] * 5 + [cars([])] * 10
    draws = np.array(balanced(labels, 3, seed=0))
    assert np.histogram(draws, [0, 95, 100, 110])[0].tolist() == [50, 50, 0]
    assert balanced([cars([])] * 2, 3, seed=0) == [0, 1]
