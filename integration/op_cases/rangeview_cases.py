import torch

import rangeview
from integration.op_cases import Case, as_function, randn

PUBLIC = ["rangeview"]


def boxes(count, device):
    """They all overlap."""
    return torch.tensor([0.0, 0, 0, 4, 2, 2, 0.5], device=device) + 0.3 * randn(count, 7, device=device)


def positive(count, device):
    return (torch.arange(count, device=device) + 2) / 10


def on_boxes(function, count=2, **options):
    return Case(lambda device: (function, [boxes(3, device) for _ in range(count)]), **options)


def on_points_and_boxes(function):
    return Case(lambda device: (function, [randn(6, 3, device=device), boxes(2, device)]))


def on_boxes_and_scores(function):
    return Case(lambda device: (function, [boxes(3, device), positive(3, device)]))


def on_scores(function):
    def build(device):
        fixed = boxes(3, device)
        return lambda scores: function(fixed, scores), [positive(3, device)]

    return Case(build)


def projection(device):
    view = rangeview.project(randn(9, 3, device=device), sensor=[20, -20], width=3, azimuth_degrees=(-120, 120))

    def function(values, image):
        return view.to_image(values, fill=2), view.to_points(image, fill=3), view.vote((image[:, 0] > 0).long())

    return function, [randn(9, 2, device=device), randn(1, 2, 2, 3, device=device)]


def fuse(device):
    cluster = torch.tensor([0, 1, 0, 0, 1], device=device)
    return lambda *inputs: rangeview.fuse(*inputs, cluster), [randn(5, 2, device=device), positive(5, device)]


def calibration(device):
    return rangeview.calibration_values, [boxes(3, device), positive(3, device), boxes(3, device)]


def on_points(function, columns=3):
    return Case(lambda device: (function, [randn(6, columns, device=device)]))


def on_errors(function, scales):
    return Case(
        lambda device: (function, [randn(4, device=device), *(positive(4, device) for _ in range(scales))]),
        kernels=False,
    )


def network(device):
    module = rangeview.AggregationNetwork(2, channels=(2, 2), blocks=1, aggregator_blocks=1).eval()
    for name, value in module.named_parameters():
        if name.endswith("bias"):  # or a pixel of zeros would lie on the kink of a ReLU
            value.data.uniform_(0.1, 0.5)
    return as_function(module, lambda layer, image: layer(image), randn(1, 2, 2, 4, device=device))


CASES = {
    "AggregationNetwork": Case(network, kernels=False),
    "Projection": Case(projection),
    # These two forms of NMS raise for a derivative in anything but the scores, as their own tests show.
    "adaptive_nms": on_scores(
        lambda boxes, weights: rangeview.adaptive_nms(
            boxes, boxes.new_full((3,), 0.1, dtype=weights.dtype), weights=weights
        )
    ),
    "box_corners": on_boxes(rangeview.box_corners, 1, kernels=False),
    "box_giou_3d": on_boxes(lambda a, b: rangeview.box_giou_3d(a, b, paired=True)),
    "box_iou_3d": on_boxes(rangeview.box_iou_3d),
    "box_iou_bev": on_boxes(rangeview.box_iou_bev, kernels=False),
    "calibration_values": Case(calibration, may_raise=("vmap",), kernels=False),
    "count_points_in_boxes": on_points_and_boxes(rangeview.count_points_in_boxes),
    "fuse": Case(fuse),
    "laplace_kl": on_errors(rangeview.laplace_kl, 2),
    "laplace_nll": on_errors(rangeview.laplace_nll, 1),
    "laser_ids": on_points(
        lambda points: rangeview.laser_ids(points * points.new_tensor([1, 1, 0]), sensor=[1, 0, -1])
    ),
    "mean_shift": on_points(rangeview.mean_shift, 2),
    "nms_rotated": on_boxes_and_scores(rangeview.nms_rotated),
    "points_in_boxes": on_points_and_boxes(rangeview.points_in_boxes),
    "project": on_points(lambda points: rangeview.project(points, sensor=[20, -20], width=3).to_image(points)),
    "soft_nms_rotated": on_scores(rangeview.soft_nms_rotated),
}
EXCUSED = {
    "Detections": "a named tuple",
    "LaserNet": "float32 throughout, too coarse for finite differences; its own tests compare forward and reverse mode",
    "LaserNetOutput": "a named tuple",
    "SENSORS": "a table",
    "uniform_beams": "takes no tensor",
}
