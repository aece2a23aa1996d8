"""Average precision and calibration, on cases worked out by hand."""

import numpy as np
import pytest

from lidar_models.datasets import Boxes
from lidar_models.metrics.detection import detection_scores


def cars(xs, labels=None, scores=None, sigmas=None, z=0.0):
    boxes = np.array([[x, 0, z, 4, 2, 1.5, 0] for x in xs], float).reshape(-1, 7)
    columns = (None if column is None else np.array(column, float) for column in (scores, sigmas))
    return Boxes(boxes, np.array([0] * len(xs) if labels is None else labels, np.int64), *columns)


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
