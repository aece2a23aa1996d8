"""mIoU and accuracy, against the official rules."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lidar_models.metrics.segmentation import confusion_matrix, segmentation_scores

LABELS = st.integers(-1, 3)


@given(scans=st.lists(st.lists(st.tuples(LABELS, LABELS), max_size=20), max_size=3))
def test_scores_follow_the_official_rules(scans):
    results = [np.array(scan, int).reshape(-1, 2).T for scan in scans]
    scores = segmentation_scores(confusion_matrix(results, 5), "abcde")
    pairs = [pair for scan in scans for pair in scan if pair[1] >= 0]
    ious = [100 * pairs.count((c, c)) / max(1, sum(c in pair for pair in pairs)) for c in range(5)]
    assert list(scores["iou"].values()) == pytest.approx(ious)
    assert scores["miou"] == pytest.approx(sum(ious) / 5)  # the absent class counts, as 0
    answered = [predicted == truth for predicted, truth in pairs if predicted >= 0]
    assert scores["accuracy"] == pytest.approx(100 * sum(answered) / max(1, len(answered)))
