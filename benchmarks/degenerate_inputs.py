"""Each op on synthetic input with many equal points, one far point or one huge box, beside itself on ordinary input."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from benchmarks.harness import Bench, Row
from benchmarks.nms_rotated import proposals
from lasermix import laser_mix
from mmae3d import ball_query, chamfer_distance, farthest_point_sample, knn
from rangeview import adaptive_nms, box_iou_3d, mean_shift, nms_rotated, points_in_boxes, project, soft_nms_rotated

WITHIN_TWICE = 0.5  # the least ratio of the ordinary input's time to the degenerate one's
MEGABYTES = 300  # the most for the backward pass of an IoU matrix


def run(bench: Bench) -> Iterator[Row]:
    yield from _clouds(bench)
    yield from _boxes(bench)
    for objects, kind in ((100, "on 100 objects"), (4, "on 4 objects")):
        a, b = (part.requires_grad_() for part in proposals(6000, objects).to(bench.device).split(3000))
        box_iou_3d(a[:2], b[:2]).sum().backward()  # compiles the kernel
        used = bench.peak_megabytes(lambda a=a, b=b: box_iou_3d(a, b).sum().backward())
        yield Row(f"3D IoU with backward, 3,000 × 3,000 boxes {kind}", used, "the limit", MEGABYTES, 1, "MB")


def _clouds(bench: Bench) -> Iterator[Row]:
    cloud = (torch.randn(1, 60_000, 3) * torch.tensor([20, 20, 1])).to(bench.device)
    other, cars = cloud.flip(1) + 0.1, proposals(200, 200).to(bench.device)
    half_equal, one_far = cloud.clone(), cloud.clone()
    half_equal[:, ::2] = 0
    one_far[:, 0] = 1e7
    kinds = {"half at the origin": half_equal, "one 10,000 km away": one_far}
    ops = {
        "16 nearest to each": lambda points: knn(points, points, 16),
        "32 within 1 m of each": lambda points: ball_query(points, points, 1.0, 32),
        "farthest point sampling of 2,048": lambda points: farthest_point_sample(points, 2048),
        "Chamfer distance": lambda points: chamfer_distance(points, other),
        "mean shift": lambda points: mean_shift(points[0, :, :2]),
        "points in 200 boxes": lambda points: points_in_boxes(points[0], cars),
        "projection": lambda points: project(points[0]),
        "LaserMix": lambda points: laser_mix(points[0], other[0])(points[0], other[0]),
    }
    for name, op in ops.items():
        yield from _compare(bench, f"{name}, 60,000 points", op, cloud, kinds)


def _boxes(bench: Bench) -> Iterator[Row]:
    boxes = proposals(50_000, 10_000).to(bench.device)
    scores = torch.rand(50_000, device=bench.device)
    one_huge, one_far, padded = boxes.clone(), boxes.clone(), boxes.clone()
    one_huge[0, 3:5] = 2000
    one_far[0, 0] = 1e20
    padded[::2] = 0
    kinds = {
        "one of 2 km": one_huge,
        "one far away": one_far,
        "half of them zeros": padded,
        "all equal": boxes[:1].repeat(50_000, 1),
    }
    ops = {
        "rotated NMS": lambda boxes: nms_rotated(boxes, scores),
        "soft NMS": lambda boxes: soft_nms_rotated(boxes, scores),
        "adaptive NMS": lambda boxes: adaptive_nms(boxes, 0.3 * scores + 0.05),
    }
    for name, op in ops.items():
        yield from _compare(bench, f"{name}, 50,000 boxes", op, boxes, kinds)


def _compare(bench: Bench, work: str, op: Callable, ordinary: Tensor, kinds: dict[str, Tensor]) -> Iterator[Row]:
    times = bench.race({kind: lambda given=given: op(given) for kind, given in {"": ordinary, **kinds}.items()})
    for kind in kinds:
        yield Row(f"{work}, {kind}", times[kind], "ourselves, on ordinary input", times[""], WITHIN_TWICE)
