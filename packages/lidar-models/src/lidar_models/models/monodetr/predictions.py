"""What MonoDETR predicts, its losses, and the objects that come of it."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from lidar_models.models.detr import match, rectangle_giou, set_focal_loss
from lidar_models.models.headings import from_bins, to_bins
from lidar_models.models.losses import sigmoid_focal
from lidar_models.models.monodetr.depth import depth_map_loss
from lidar_models.models.monodetr.settings import MonoDETRSettings

CLASS_WEIGHT, CENTRE_WEIGHT, SIDES_WEIGHT, GIOU_WEIGHT = 2, 10, 5, 2  # in matching and in the loss


class Mono3DTargets(NamedTuple):
    """Objects as a camera sees them, as flat rows. Places are shares of the image."""

    centres: Tensor  # (M, 2) where the box's centre projects to
    rectangles: Tensor  # (M, 4) left, top, right and bottom
    sizes: Tensor  # (M, 3) height, width and length
    depths: Tensor
    alphas: Tensor  # the heading against the line of sight
    labels: Tensor
    batch: Tensor
    scores: Tensor | None = None


class Predictions(NamedTuple):
    """MonoDETR's output. All but the first are (layers, B, queries, ...)."""

    depth_logits: Tensor  # (B, bins + 1, H, W)
    logits: Tensor
    boxes: Tensor  # the projected centre, and from it to the left, top, right and bottom
    sizes: Tensor
    depths: Tensor
    log_scales: Tensor  # of the depth's Laplace distribution
    bin_logits: Tensor
    residuals: Tensor

    @property
    def rectangles(self) -> Tensor:
        centres = self.boxes[..., :2]
        return torch.cat([centres - self.boxes[..., 2:4], centres + self.boxes[..., 4:]], dim=3)


def set_losses(settings: MonoDETRSettings, out: Predictions, objects: Mono3DTargets) -> dict[str, Tensor]:
    """The set loss, and the depth map's. Every decoder layer is matched anew, and their losses add up."""
    centres, rectangles = objects.centres, out.rectangles
    truth = torch.cat([centres, centres - objects.rectangles[:, :2], objects.rectangles[:, 2:] - centres], dim=1)
    weights = truth.new_tensor([CENTRE_WEIGHT] * 2 + [SIDES_WEIGHT] * 4)

    def cost(image: int, rows: Tensor) -> Tensor:
        logits = out.logits[:, image][..., objects.labels[rows]]
        class_term = sigmoid_focal(logits, torch.ones_like(logits)) - sigmoid_focal(logits, torch.zeros_like(logits))
        distances = ((out.boxes[:, image, :, None] - truth[rows]).abs() * weights).sum(3)
        giou = rectangle_giou(rectangles[:, image, :, None], objects.rectangles[rows])
        return CLASS_WEIGHT * class_term + distances - GIOU_WEIGHT * giou

    matches, known = match(cost, objects.batch), objects.labels >= 0
    *places, target = (column[known[matches.target]] for column in matches)
    at, (bins, residuals) = tuple(places), to_bins(objects.alphas[target], settings.heading_bins)
    size_errors = (out.sizes[at] - objects.sizes[target]).abs()
    relative = size_errors / objects.sizes[target]  # these, scaled to the sum of the plain errors
    terms = {
        "classes": CLASS_WEIGHT * set_focal_loss(out.logits, matches, objects.labels),
        "box": (out.boxes[at] - truth[target]).abs() * weights,
        "giou": GIOU_WEIGHT * (1 - rectangle_giou(rectangles[at], objects.rectangles[target])),
        "size": relative * (size_errors.sum() / relative.sum().clamp(min=1e-9)).detach(),
        "heading_bin": F.cross_entropy(out.bin_logits[at], bins, reduction="none"),
        "heading_rest": (out.residuals[(*at, bins)] - residuals).abs() * math.pi / settings.heading_bins,
        "depth": 2**0.5 * (-out.log_scales[at]).exp() * (out.depths[at] - objects.depths[target]).abs()
        + out.log_scales[at],
    }
    on_map = (column[known] for column in (objects.rectangles, objects.depths, objects.batch))
    losses = {name: term.sum() / known.sum().clamp(min=1) for name, term in terms.items()}
    return losses | {"depth_map": depth_map_loss(settings, out.depth_logits, *on_map)}


def detections(settings: MonoDETRSettings, out: Predictions) -> Mono3DTargets:
    """Each image's best pairs of query and class. A score is the class's times the depth's confidence."""
    class_scores, pairs = out.logits[-1].sigmoid().flatten(1).sort(descending=True, stable=True)
    image, rank = (class_scores[:, : settings.queries] > settings.min_score).nonzero().unbind(1)
    chosen, classes = pairs[image, rank], out.logits.shape[3]
    at, labels = (-1, image, chosen // classes), chosen % classes
    scores = class_scores[image, rank] * (-out.log_scales[at]).sigmoid()
    alphas = from_bins(out.bin_logits[at], out.residuals[at])[:, 0]
    centres, sizes = out.boxes[at][:, :2], out.sizes[at].clamp(min=0)
    return Mono3DTargets(centres, out.rectangles[at], sizes, out.depths[at], alphas, labels, image, scores)
