"""Whether a user's own files train as well as a benchmark's, and what tiling costs."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from integration.reproduce.claims import LINK, UNVALIDATED, scores_of
from integration.reproduce.runs import Run, Workshop
from lidar_models import load_model
from lidar_models.datasets import OwnScans
from lidar_models.datasets.tiles import centre_of
from lidar_models.metrics.segmentation import confusion_matrix, segmentation_scores
from lidar_models.predictors.base import evaluating

OUSTER = Run("ouster-0", "link-semantickitti-small", "ouster", UNVALIDATED | {"data.val": "08"})
SURVEY = Run("survey-0", "link-semantickitti-small", "survey", UNVALIDATED | {"steps": 500})


def report(shop: Workshop) -> Iterator[str]:
    for name, run in ("SemanticKITTI's own layout", LINK[0]), ("Ouster-style PCDs", OUSTER):
        scores = scores_of(shop, [run], {})
        every = np.mean([value or 0 for value in scores["iou"].values()])
        yield f"{name}: mIoU {every:.1f} over all {len(scores['iou'])} classes; eval prints {scores['miou']:.1f}"

    model = load_model(shop.make(SURVEY), device=shop.device).requires_grad_(False)
    ((cloud, labels),) = OwnScans(shop.folder("survey"), model.config.data).scans("val")
    with evaluating(model):
        whole = model.result(replace(cloud, xyz=cloud.xyz - centre_of(cloud.xyz), from_sensor=False), (), False)
    for name, result in (f"in {len(model.config.tiles(cloud))} tiles", model.predict(cloud)), ("whole", whole):
        scores = segmentation_scores(
            confusion_matrix([(result.labels, labels)], len(model.classes)), model.classes, None
        )
        yield f"A simulated survey of {len(cloud):,} points, {name}: mIoU {scores['miou']:.2f}"
