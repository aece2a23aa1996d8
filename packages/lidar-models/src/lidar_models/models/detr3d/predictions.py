"""What 3DETR predicts, its losses, and the detections that come of it."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from lidar_models.models.detection import BoxBatch
from lidar_models.models.detr import match, set_class_loss
from lidar_models.models.detr3d.settings import DETR3DSettings
from lidar_models.models.headings import from_bins, to_bins
from rangeview import box_giou_3d


class Predictions(NamedTuple):
    """3DETR's output. The first five are (layers, B, queries, ...), with only the last layer outside training."""

    logits: Tensor  # the last class is background
    centers: Tensor
    sizes: Tensor
    bin_logits: Tensor  # bin k is centred on a yaw of 2πk / bins
    residuals: Tensor  # for each bin, in units of half a bin
    xyz: Tensor  # (B, N, 3) the points that the network saw
    extents: Tensor  # (B, 3) of the scenes
    size_scales: Tensor  # (B, 3)

    @property
    def boxes(self) -> Tensor:
        return torch.cat([self.centers, self.sizes, from_bins(self.bin_logits, self.residuals)], dim=3)


def set_losses(settings: DETR3DSettings, out: Predictions, objects: BoxBatch) -> dict[str, Tensor]:
    """The set loss. Every decoder layer is matched anew, and their losses add up."""
    bins, costs, weights = settings.heading_bins, settings.costs, settings.weights
    truth = settings.targets(objects)
    boxes, class_scores = out.boxes.nan_to_num(0, 0, 0), out.logits.detach().softmax(3)

    def cost(cloud: int, rows: Tensor) -> Tensor:
        distances = ((out.centers[:, cloud, :, None] - truth[rows, :3]) / out.extents[cloud]).abs().sum(3)
        giou = box_giou_3d(boxes[:, cloud].flatten(0, 1), truth[rows], enclosure="aligned").view_as(distances)
        class_term = costs.classes * class_scores[:, cloud][..., objects.labels[rows]]
        return (
            costs.center * distances
            - costs.giou * giou
            - class_term
            + costs.objectness * class_scores[:, cloud, :, -1:]
        )

    matches = match(cost, objects.batch, repeats=settings.matches)
    classes = set_class_loss(out.logits, matches, objects.labels, weights.background)
    layer, cloud, query, target = (column[objects.labels[matches.target] >= 0] for column in matches)
    at, wanted = (layer, cloud, query), truth[target]
    wanted_bins, wanted_residuals = to_bins(wanted[:, 6], bins)
    terms = {
        "center": ((out.centers[at] - wanted[:, :3]) / out.extents[cloud]).abs(),
        "size": ((out.sizes[at] - wanted[:, 3:6]) / out.size_scales[cloud]).abs(),
        "heading_bin": F.cross_entropy(out.bin_logits[at], wanted_bins, reduction="none"),
        "heading_rest": F.huber_loss(out.residuals[(*at, wanted_bins)], wanted_residuals, reduction="none"),
    }
    if weights.giou:
        terms["giou"] = 1 - box_giou_3d(boxes[at], wanted, paired=True, enclosure="aligned")
    count = settings.matches * (objects.labels >= 0).sum().clamp(min=1)
    losses = {name: getattr(weights, name) * term.sum() / count for name, term in terms.items()}
    return losses | {"classes": weights.classes * classes}


def detections(settings: DETR3DSettings, out: Predictions) -> BoxBatch:
    class_scores = out.logits[-1].softmax(2)[..., :-1]
    return settings.detections(out.xyz, out.boxes[-1], class_scores, class_scores.sum(2))
