"""Box-aware augmentation, pasting, class balance and the general AP."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lidar_models import Cloud, load_recipe
from lidar_models.datasets import KITTI, Boxes, OwnScenes
from lidar_models.datasets.clips import Clip
from lidar_models.metrics.detection import detection_scores
from lidar_models.simulator import simulate, simulate_sequence
from lidar_models.tasks.detect import gt_database
from lidar_models.tasks.detect.learner import DetectionBatches, balanced
from lidar_models.transforms import Augmentation
from lidar_models.transforms.gt_sampling import GTSampler, GTSampling
from lidar_models_fixtures import TINY_SENSOR
from rangeview import box_iou_bev, count_points_in_boxes, points_in_boxes


def cars(xs, labels=None, scores=None, sigmas=None, z=0.0):
    boxes = np.array([[x, 0, z, 4, 2, 1.5, 0] for x in xs], float).reshape(-1, 7)
    columns = (None if column is None else np.array(column, float) for column in (scores, sigmas))
    return Boxes(boxes, np.array([0] * len(xs) if labels is None else labels, np.int64), *columns)


@given(seed=st.integers(0, 999), flip=st.sampled_from([True, "y", False]))
def test_boxes_keep_their_points_and_velocities(seed, flip):
    box = Boxes(np.array([[5, -3, 1, 4, 2, 1.5, 0.3]], np.float32), np.array([0]), velocities=np.array([[1.0, 2.0]]))
    points = torch.tensor([5.0, -3, 1, 0]) + 3 * torch.rand(500, 4, generator=torch.Generator().manual_seed(0)) - 1.5
    points[0, :3], points[1, :3] = torch.tensor([6, -1, 1]), torch.tensor([5 + np.cos(0.3), -3 + np.sin(0.3), 1])
    change = Augmentation(flip=flip, scale=(0.5, 2), shift=3, max_turn=100)
    after, moved = change.with_boxes(points, box, np.random.default_rng(seed))
    inside = [points_in_boxes(p, torch.from_numpy(b.boxes)) for p, b in ((points, box), (after, moved))]
    assert torch.equal(*inside)
    assert 50 < (inside[0] == 0).sum() < 450
    (in_a_second, ahead), (*_, length, _, _, yaw) = after[:2, :2].numpy() - moved.boxes[0, :2], moved.boxes[0]
    np.testing.assert_allclose(in_a_second, moved.velocities[0], atol=1e-4)
    np.testing.assert_allclose(ahead, length / 4 * np.array([np.cos(yaw), np.sin(yaw)]), atol=1e-4)


def test_a_front_view_stays_in_front():
    change, random = load_recipe("lasernet-kitti").augmentation, np.random.default_rng(0)
    x, y = torch.cat([change(torch.tensor([[1.0, 1, 0, 0]]), random) for _ in range(200)])[:, :2].T
    angles = torch.atan2(y, x).rad2deg()
    assert 3.5 < (angles.abs() - 45).abs().max() <= 4.001
    assert 70 < (angles < 0).sum() < 130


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


def test_pasting_tops_a_frame_up_without_collisions(clips):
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


def test_pasting_switches_itself_off(clips):
    recipe, config = recipe_and_config()
    gt_sampler = GTSampler(
        PASTING, gt_database.load_gt_database(clips[1:], [], PASTING, config, 0, None), config.classes
    )
    batches = DetectionBatches(clips[:1], recipe, config, 0, 1, gt_sampler=gt_sampler, pasting_draws=2)
    assert [len(batches[step].labels.boxes) > len(clips[0].labels) for step in range(4)] == [True, True, False, False]


def test_a_large_stock_is_cached_until_the_data_changes(clips, tmp_path, monkeypatch):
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
def test_the_stocks_key_changes_with_the_points_of_any_frame(tmp_path, layout):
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


def test_ap_by_hand():
    labels = [cars([0, 10, 20, 30], [0, 0, -1, 1]), cars([0]), cars([])]
    # By score: a hit at IoU 0.6, its duplicate, one on the ignored object, a hit in frame 2, and two false ones.
    detections = [
        cars([0.1, 1, 20, 30], scores=[0.8, 0.9, 0.7, 0.2]),
        cars([0], scores=[0.6], z=1),
        cars([0], scores=[0.5]),
    ]
    scores = detection_scores(detections, labels, ["car", "bus", "tram"])
    assert scores["car/bev@0.5"] == pytest.approx(100 * (1 + 2 / 3) / 3)
    assert scores["car/bev@0.7"] == pytest.approx(100 * (2 / 3 + 2 / 3) / 3)
    assert scores["car/3d@0.5"] == pytest.approx(100 / 3)
    assert (scores["bus/bev@0.5"], scores["tram/bev@0.5"]) == (0, None)
    assert scores["mean/bev@0.5"] == scores["car/bev@0.5"] / 2
    assert "calibration" not in scores
    assert detection_scores([cars([], scores=[])], [cars([])], ["car"])["mean/3d@0.7"] == 0
    with pytest.raises(ValueError, match="at most 1"):
        detection_scores(detections, labels, ["car", "bus"], [70])


@pytest.mark.parametrize(("claimed", "error"), [(0.05, 0), (0.025, 0.125)])
def test_calibration_notices_overconfidence(claimed, error):
    """Halving σ moves the curve by at most (√(2p) − 2p) / 2, which is 1/8."""
    random, truth = np.random.default_rng(0), cars(np.arange(100) * 10)
    found = [cars(np.arange(100) * 10, scores=[1] * 100, sigmas=[claimed] * 100) for _ in range(40)]
    for frame in found:
        frame.boxes[:, :2] += random.laplace(0, 0.05, (100, 2))
    assert detection_scores(found, [truth] * 40, ["car"])["calibration_error"] == pytest.approx(error, abs=0.015)
