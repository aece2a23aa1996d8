"""Rotated NMS beside OpenCV's, and IoU beside shapely's, on synthetic boxes."""

import importlib.util
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

from benchmarks.harness import INSTALLED, Bench, Peer, Row
from rangeview import adaptive_nms, box_corners, box_iou_bev, nms_rotated


def proposals(count: int, objects: int) -> Tensor:
    """Jittered copies of cars that stand about as densely as 100 in a square of 100 m."""
    cars = torch.tensor([0, 0, -1, 4.2, 1.8, 1.6, 0]).repeat(objects, 1)
    cars[:, :2], cars[:, 6] = (torch.rand(objects, 2) - 0.5) * 10 * objects**0.5, torch.rand(objects) * 6.28
    return cars[torch.arange(count) % objects] + torch.randn(count, 7) * torch.tensor([0.2, 0.2] + [0.1] * 5)


def run(bench: Bench) -> Iterator[Row]:
    yield from headline(bench)
    yield _nms(bench, 200, 20)
    yield _nms(bench, 20_000, 400)

    boxes, sigmas = proposals(4000, 100).to(bench.device), torch.rand(4000, device=bench.device) + 0.05
    for soft in (False, True):
        work = f"adaptive {'soft' if soft else 'hard'} NMS, 4,000 boxes on 100 objects"
        yield bench.versus(work, lambda soft=soft: adaptive_nms(boxes, sigmas, soft=soft))

    a, b = proposals(20_000, 10_000).to(bench.device).split(10_000)
    peers = [shapely_iou(a, b)] if not bench.on_gpu and importlib.util.find_spec("shapely") else []
    yield bench.versus("BEV IoU, 10,000 overlapping pairs", lambda: box_iou_bev(a, b, paired=True), peers)


def headline(bench: Bench) -> Iterator[Row]:
    yield _nms(bench, 4000, 100, target=15)


def _nms(bench, count, objects, target=None) -> Row:
    boxes, scores = proposals(count, objects).to(bench.device), torch.rand(count, device=bench.device)
    peers = [opencv_nms(boxes, scores)] if not bench.on_gpu and importlib.util.find_spec("cv2") else []
    work = f"rotated NMS, {count:,} boxes on {objects} objects"
    return bench.versus(work, lambda: nms_rotated(boxes, scores, iou_threshold=0.2), peers, target)


def opencv_nms(boxes: Tensor, scores: Tensor) -> Peer:
    import cv2

    rectangles = [((x, y), (length, width), np.degrees(yaw)) for x, y, _, length, width, _, yaw in boxes.tolist()]
    work = partial(cv2.dnn.NMSBoxesRotated, rectangles, scores.tolist(), 0, 0.2)
    return Peer("OpenCV's `NMSBoxesRotated`", INSTALLED, work)


def shapely_iou(a: Tensor, b: Tensor, *, volumes: bool = False, generalised: bool = False) -> Peer:
    """The IoU of pairs of footprints, or of the boxes on them. The polygons are made outside the timing."""
    import shapely

    one, other = (shapely.polygons(box_corners(boxes.double())[:, :4, :2].numpy()) for boxes in (a, b))
    both = np.stack([one, other])
    z, heights = torch.stack([a, b]).double().numpy()[..., [2, 5]].transpose(2, 0, 1)

    def work():
        shared, sizes = shapely.area(shapely.intersection(one, other)), shapely.area(both)
        if not volumes:
            return shared / (sizes.sum(0) - shared)
        bottoms, tops = z - heights / 2, z + heights / 2
        shared = shared * (tops.min(0) - bottoms.max(0)).clip(min=0)
        union = (sizes * heights).sum(0) - shared
        if not generalised:
            return shared / union
        hulls = shapely.convex_hull(shapely.geometrycollections(both.T))
        return shared / union - 1 + union / (shapely.area(hulls) * (tops.max(0) - bottoms.min(0)))

    return Peer("shapely, on ready polygons", INSTALLED, work)
