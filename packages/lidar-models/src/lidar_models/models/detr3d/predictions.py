"""What 3DETR predicts, its losses, and the detections that come of it."""

import math
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lidar_models.models.detection import BoxBatch
from lidar_models.models.detr import match, set_class_loss
from lidar_models.models.detr3d.settings import DETR3D
from rangeview import box_corners, box_giou_3d, box_iou_3d, count_points_in_boxes


class Predictions(NamedTuple):
    """The first five are (layers, B, queries, ...). Outside training there is only the last layer."""

    logits: Tensor  # the last class is background
    centers: Tensor
    sizes: Tensor
    bin_logits: Tensor  # bin k is centred on a yaw of 2πk / bins
    rests: Tensor  # for each bin, in units of half a bin
    xyz: Tensor  # (B, N, 3) the points that the network saw
    extents: Tensor  # (B, 3) of the scenes
    size_scales: Tensor  # (B, 3)

    @property
    def boxes(self) -> Tensor:
        bins, best = self.rests.shape[3], self.bin_logits.argmax(3, keepdim=True)
        yaws = ((2 * best + self.rests.gather(3, best)) * math.pi / bins + math.pi) % math.tau - math.pi
        return torch.cat([self.centers, self.sizes, yaws * (bins > 1)], dim=3)


def set_losses(settings: DETR3D, out: Predictions, objects: BoxBatch) -> dict[str, Tensor]:
    """Every layer is matched anew, and their losses add up."""
    bins, costs, weights = settings.heading_bins, settings.costs, settings.weights
    truth = objects.boxes.float() if bins > 1 else hulls(objects.boxes.float())
    boxes, chances = out.boxes.nan_to_num(0, 0, 0), out.logits.detach().softmax(3)

    def cost(cloud: int, rows: Tensor) -> Tensor:
        gaps = ((out.centers[:, cloud, :, None] - truth[rows, :3]) / out.extents[cloud]).abs().sum(3)
        giou = box_giou_3d(boxes[:, cloud].flatten(0, 1), truth[rows], enclosure="aligned").view_as(gaps)
        sureness = costs.classes * chances[:, cloud][..., objects.labels[rows]]
        return costs.center * gaps - costs.giou * giou - sureness + costs.objectness * chances[:, cloud, :, -1:]

    matches = match(cost, objects.batch, repeats=settings.matches)
    classes = set_class_loss(out.logits, matches, objects.labels, weights.background)
    *places, target = (column[objects.labels[matches.target] >= 0] for column in matches)
    at, wanted, cloud = tuple(places), truth[target], places[1]
    in_bins = wanted[:, 6] * bins / math.tau
    wanted_bins, wanted_rests = in_bins.round().long() % bins, 2 * (in_bins - in_bins.round())
    terms = {
        "center": ((out.centers[at] - wanted[:, :3]) / out.extents[cloud]).abs(),
        "size": ((out.sizes[at] - wanted[:, 3:6]) / out.size_scales[cloud]).abs(),
        "heading_bin": F.cross_entropy(out.bin_logits[at], wanted_bins, reduction="none"),
        "heading_rest": F.huber_loss(out.rests[(*at, wanted_bins)], wanted_rests, reduction="none"),
    }
    if weights.giou:
        terms["giou"] = 1 - box_giou_3d(boxes[at], wanted, paired=True, enclosure="aligned")
    count = settings.matches * (objects.labels >= 0).sum().clamp(min=1)
    losses = {name: getattr(weights, name) * term.sum() / count for name, term in terms.items()}
    return losses | {"classes": weights.classes * classes}


def detections(settings: DETR3D, out: Predictions) -> BoxBatch:
    found = []
    for cloud, (boxes, chances) in enumerate(zip(out.boxes[-1], out.logits[-1].softmax(2)[..., :-1], strict=True)):
        objectness, best = chances.sum(1), chances.argmax(1)
        filled = count_points_in_boxes(out.xyz[cloud], boxes) >= settings.min_points
        rows = objectness.argsort(descending=True, stable=True)
        rows = rows[(filled & (objectness > settings.min_objectness))[rows]]
        rows = rows[_unsuppressed(hulls(boxes[rows]), best[rows], settings.nms_iou)]
        every = torch.arange(chances.shape[1], device=rows.device).expand(len(rows), -1)
        labels = every if settings.emit == "every class" else best[rows, None]
        rows, labels = rows.repeat_interleave(labels.shape[1]), labels.flatten()
        found.append((boxes[rows], labels, torch.full_like(rows, cloud), chances[rows, labels] * objectness[rows]))
    columns = list(map(torch.cat, zip(*found, strict=True)))
    order = columns[3].argsort(descending=True, stable=True)
    return BoxBatch(*(column[order] for column in columns))


def hulls(boxes: Tensor) -> Tensor:
    """The axis-aligned box around each."""
    low, high = box_corners(boxes).aminmax(dim=1)
    return F.pad(torch.cat([(low + high) / 2, high - low], dim=1), (0, 1))


def _unsuppressed(boxes: Tensor, labels: Tensor, iou: float) -> Tensor:
    """NMS within each class by the IoU of volumes, for boxes that come best first. Returns a mask."""
    clashes = ((box_iou_3d(boxes, boxes) > iou) & (labels[:, None] == labels)).cpu().numpy()
    kept = np.zeros(len(boxes), bool)
    for row, rivals in enumerate(clashes):
        kept[row] = not (rivals & kept).any()
    return torch.from_numpy(kept).to(boxes.device)
