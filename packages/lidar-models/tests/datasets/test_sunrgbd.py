from dataclasses import replace

import numpy as np
import pytest
from shapely import affinity, box

from lidar_models.datasets.sunrgbd import EXTRACTION, PREPARED, SUNRGBD
from lidar_models.files.clouds import list_folder, read_cloud
from lidar_models.metrics.indoor import average_precisions
from lidar_models.simulator import simulate
from lidar_models.simulator.street import rotation
from lidar_models.structures.boxes import Boxes


def footprint(x, y, z, length, width, height, yaw):
    return affinity.rotate(box(x - length / 2, y - width / 2, x + length / 2, y + width / 2), yaw, use_radians=True)


def plain_iou(a, b):
    height = min(a[2] + a[5] / 2, b[2] + b[5] / 2) - max(a[2] - a[5] / 2, b[2] - b[5] / 2)
    shared = footprint(*a).intersection(footprint(*b)).area * max(height, 0)
    return shared / (a[3:6].prod() + b[3:6].prod() - shared)


def plain_ap(detections, labels, label, threshold):
    total = sum((frame.box_labels == label).sum() for frame in labels)
    frames = [frame[frame.box_labels == label] for frame in detections]
    found = [(s, index, b) for index, f in enumerate(frames) for s, b in zip(f.scores, f.boxes, strict=True)]
    taken, curve = set(), []
    for rank, (_, index, detection) in enumerate(sorted(found, key=lambda row: -row[0]), 1):
        ious = [plain_iou(detection, true) for true in labels[index].boxes[labels[index].box_labels == label]]
        if ious and max(ious) > threshold:
            taken.add((index, np.argmax(ious)))
        curve.append((len(taken), len(taken) / rank))
    return 100 * sum(max((p for hits, p in curve if hits > step), default=0) for step in range(total)) / total


@pytest.mark.parametrize("seed", range(3))
def test_ap_equals_a_plain_loop(seed):
    rng, labels, detections = np.random.default_rng(seed), [], []
    for true_count, found_count in [(8, 25), (0, 4), (3, 0), (12, 40)]:
        pool = rng.uniform([0, 0, 0, 0.8, 0.8, 0.8, -3], [1.5, 1.5, 0.3, 2, 2, 2, 3], (true_count or 2, 7))
        kinds, rows = rng.integers(2, size=len(pool)), rng.integers(len(pool), size=found_count)
        labels.append(Boxes(pool, kinds)[:true_count])
        guesses = np.where(rng.random(found_count) < 0.7, kinds[rows], rng.integers(3, size=found_count))
        detections.append(Boxes(pool[rows] + rng.uniform(-0.3, 0.3, (len(rows), 7)), guesses, rng.random(len(rows))))
    expected = {}
    for key, threshold in (("ap25", 0.25), ("ap50", 0.5)):
        a, b = (plain_ap(detections, labels, label, threshold) for label in range(2))
        expected |= {key: (a + b) / 2, f"{key}/a": a, f"{key}/b": b}
    assert 0 < expected["ap50"] < expected["ap25"] < 100
    assert average_precisions(detections, labels, "abc") == pytest.approx(expected)


def test_an_iou_at_the_threshold_misses_and_nothing_scores_zero():
    truth = Boxes(np.array([[0, 0, 0, 2, 2, 2, 0.0]]), np.array([0]))
    half = Boxes(np.array([[0, 0, 0, 2, 2, 1, 0.0]]), np.array([0]), np.ones(1))
    assert average_precisions([half], [truth], "a") == {"ap25": 100, "ap50": 0, "ap25/a": 100, "ap50/a": 0}
    assert average_precisions([half[:0]], [truth], "a")["ap25"] == average_precisions([], [], "a")["ap25"] == 0


def test_real_boxes_hug_their_points_and_score_fully(samples):
    data = SUNRGBD(samples / "data/sunrgbd")
    scenes = list(data.scenes("trainval"))

    def gap(change):
        """The mean distance from a box's sides to the outermost points in or just beyond it, above its lowest fifth."""
        gaps = []
        for cloud, objects in scenes:
            for row in objects.boxes * change:
                own, half = (cloud.xyz - row[:3]) @ rotation(2, row[6]), row[3:6] / 2
                own = own[(np.abs(own) < half + 0.15).all(1) & (own[:, 2] > -0.6 * half[2]), :2]
                ends = np.quantile(own, [0.02, 0.98], axis=0) if len(own) else 0
                gaps.append(np.abs(ends - [-half[:2], half[:2]]).mean())
        return np.mean(gaps)

    gaps = [gap(change) for change in (1, (1, 1, 1, 1, 1, 1, -1), (1, 1, 1, 0.5, 0.5, 0.5, 1), (1, 1, 1, 2, 2, 2, 1))]
    print(gaps)
    assert gaps[0] < 0.9 * min(gaps[1:])
    scores = data.score("trainval", [replace(objects, scores=np.ones(len(objects))) for _, objects in scenes])
    print(scores, sum(len(s.objects) for s in scenes))
    assert set(scores.values()) == {100}


def test_the_real_extraction_equals_the_prepared_files(samples, tmp_path):
    (tmp_path / EXTRACTION).symlink_to(samples / "data/sunrgbd" / EXTRACTION)
    ((cloud, objects),), expected = SUNRGBD(tmp_path).scenes("val"), SUNRGBD(samples / "data/sunrgbd").scenes("val")[2]
    np.testing.assert_allclose(objects.boxes, expected.objects.boxes, atol=1e-6)
    np.testing.assert_array_equal(objects.box_labels, expected.objects.box_labels)
    np.testing.assert_allclose(cloud.colors.mean(0), expected.cloud.colors.mean(0), atol=1)
    np.testing.assert_allclose(cloud.xyz.mean(0), expected.cloud.xyz.mean(0), atol=0.02)
    assert SUNRGBD(tmp_path / EXTRACTION).frames("train") == []


def test_files_are_found_and_faults_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="as SUN RGB-D does"):
        SUNRGBD(tmp_path)
    simulate(tmp_path, format="sunrgbd", train_scenes=0, val_scenes=1, frames=1)
    (path,) = list_folder(tmp_path).clouds
    data, frame = SUNRGBD.locate(path)
    assert data.frames("val") == [frame] == [tmp_path / PREPARED["val"] / "000001_pc.npz"]
    assert SUNRGBD.locate(tmp_path / "000001_pc.npz") is None
    np.save(data.label_file(frame), np.ones((8, 7)))
    with pytest.raises(ValueError, match=r"000001_bbox.npy.*\(M, 8\)"):
        data.objects(frame)
    data.label_file(frame).unlink()
    with pytest.raises(FileNotFoundError, match="lack labels"):
        data.scenes("val")
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(ValueError, match=r"000001_pc\.npz"):
        read_cloud(path)
