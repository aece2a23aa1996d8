"""Whether a user's own files train as well as a benchmark's, and what tiling costs."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from integration.reproduce.claims import LINK, UNVALIDATED, scores_of
from integration.reproduce.runs import Run, Workshop
from lidar_models import load_model
from lidar_models.datasets import OwnScans
from lidar_models.metrics.segmentation import confusion_matrix, segmentation_scores
from lidar_models.structures.tiles import centre_of

OUSTER = Run("ouster-0", "link-semantickitti-small", "ouster", UNVALIDATED | {"data.val": "08", "data.ignore": 0})
SURVEY = Run("survey-0", "link-semantickitti-small", "survey", UNVALIDATED | {"steps": 500})


def report(shop: Workshop) -> Iterator[str]:
    for name, run in ("SemanticKITTI's own layout", LINK[0]), ("Ouster-style PCDs", OUSTER):
        scores = scores_of(shop, [run], {})
        every = np.mean([value or 0 for value in scores["iou"].values()])
        yield f"{name}: mIoU {every:.1f} over all {len(scores['iou'])} classes; eval prints {scores['miou']:.1f}"

    model = load_model(shop.make(SURVEY), device=shop.device).requires_grad_(False)
    ((cloud, labels),) = OwnScans(shop.folder("survey"), model.config.data).scans("val")
    tiles, widened = model.config.tiles(cloud), np.full(len(cloud), -1)

    def seen(rows: np.ndarray, origin: np.ndarray) -> np.ndarray:
        return model.result(replace(cloud[rows], xyz=cloud.xyz[rows] - origin, from_sensor=False), (), False).labels

    # Seen whole, a survey gets another origin than its tiles. Wider tiles on their origins show the seams alone.
    for tile in tiles:
        rows = np.flatnonzero((np.abs(cloud.xyz[:, :2] - tile.origin[:2]) < 1.5 * model.config.tile_size).all(1))
        core = tile.rows[tile.inner]
        widened[core] = seen(rows, tile.origin)[np.searchsorted(rows, core)]
    for name, predicted in (
        (f"in {len(tiles)} tiles", model.predict(cloud).labels),
        ("in tiles three times as wide", widened),
        ("whole", seen(np.arange(len(cloud)), centre_of(cloud.xyz))),
    ):
        scores = segmentation_scores(confusion_matrix([(predicted, labels)], len(model.classes)), model.classes, None)
        yield f"A simulated survey of {len(cloud):,} points, {name}: mIoU {scores['miou']:.2f}"
