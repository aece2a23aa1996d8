"""Rotated NMS beside OpenCV's, and IoU beside shapely's, on synthetic boxes."""

import importlib.util
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from benchmarks.harness import Bench, Row
from rangeview import adaptive_nms, box_corners, box_iou_bev, nms_rotated


def proposals(count: int, objects: int) -> Tensor:
    """Jittered copies of cars that stand about as densely as 100 in a square of 100 m."""
    cars = torch.tensor([0, 0, -1, 4.2, 1.8, 1.6, 0]).repeat(objects, 1)
    cars[:, :2], cars[:, 6] = (torch.rand(objects, 2) - 0.5) * 10 * objects**0.5, torch.rand(objects) * 6.28
    return cars[torch.arange(count) % objects] + torch.randn(count, 7) * torch.tensor([0.2, 0.2] + [0.1] * 5)


def run(bench: Bench) -> Iterator[Row]:
    for count, objects, target in ((4000, 100, 15), (200, 20, None), (20_000, 400, None)):
        boxes, scores = proposals(count, objects).to(bench.device), torch.rand(count, device=bench.device)

        def ours(boxes=boxes, scores=scores):
            return nms_rotated(boxes, scores, iou_threshold=0.2)

        peers = _opencv(boxes, scores, ours()) if not bench.on_gpu and importlib.util.find_spec("cv2") else {}
        yield bench.versus(f"rotated NMS, {count:,} boxes on {objects} objects", ours, peers, target)

    boxes, sigmas = proposals(4000, 100).to(bench.device), torch.rand(4000, device=bench.device) + 0.05
    for soft in (False, True):
        work = f"adaptive {'soft' if soft else 'hard'} NMS, 4,000 boxes on 100 objects"
        yield bench.versus(work, lambda soft=soft: adaptive_nms(boxes, sigmas, soft=soft), {})

    a, b = proposals(20_000, 10_000).to(bench.device).split(10_000)
    peers = _shapely(a, b) if not bench.on_gpu and importlib.util.find_spec("shapely") else {}
    yield bench.versus("BEV IoU, 10,000 overlapping pairs", lambda: box_iou_bev(a, b, paired=True), peers)


def _opencv(boxes, scores, kept):
    import cv2

    rectangles = [((x, y), (length, width), np.degrees(yaw)) for x, y, _, length, width, _, yaw in boxes.tolist()]
    scores = scores.tolist()

    def theirs():
        return cv2.dnn.NMSBoxesRotated(rectangles, scores, 0, 0.2)

    assert theirs().tolist() == kept.tolist()
    return {"OpenCV's `NMSBoxesRotated`": theirs}


def _shapely(a, b):
    import shapely

    one, other = (shapely.polygons(box_corners(boxes.double())[:, :4, :2].numpy()) for boxes in (a, b))

    def theirs():
        shared = shapely.area(shapely.intersection(one, other))
        return shared / (shapely.area(one) + shapely.area(other) - shared)

    np.testing.assert_allclose(box_iou_bev(a, b, paired=True), theirs(), atol=1e-5)
    return {"shapely, on ready polygons": theirs}
