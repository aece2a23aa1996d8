"""COCO's AP, through pycocotools."""

import contextlib
import io
from collections.abc import Sequence
from typing import Any

from lidar_models.files.errors import import_extra

KEYS = "ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large"


def coco_scores(labels: dict[str, Any], results: Sequence[dict[str, Any]]) -> dict[str, float | None]:
    """COCO's APs in percent, for a label file's content and a list of results. None for a size with no labels."""
    coco, cocoeval = (import_extra(f"pycocotools.{name}", "images") for name in ("coco", "cocoeval"))
    with contextlib.redirect_stdout(io.StringIO()):
        truth, found = coco.COCO(), coco.COCO()
        for side, rows in (truth, labels["annotations"]), (found, results):
            # The kit takes an id of 0 for "unmatched", so they are numbered anew.
            rows = [
                {"iscrowd": 0, "area": row["bbox"][2] * row["bbox"][3], **row, "id": n} for n, row in enumerate(rows, 1)
            ]
            side.dataset = labels | {"annotations": rows}
            side.createIndex()
        scorer = cocoeval.COCOeval(truth, found, "bbox")
        scorer.evaluate()
        scorer.accumulate()
        scorer.summarize()
    scores = {key: None if value < 0 else 100 * float(value) for key, value in zip(KEYS, scorer.stats, strict=False)}
    return scores | {"ap": scores["ap"] or 0.0}
