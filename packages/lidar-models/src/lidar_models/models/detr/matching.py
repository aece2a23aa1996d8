"""Assigning predictions to labelled objects, and the loss of the classes that follows."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lidar_models.models.losses import sigmoid_focal


class Matches(NamedTuple):
    """A row for each match. The first three index predictions of shape (layers, B, queries, ...)."""

    layer: Tensor
    cloud: Tensor
    query: Tensor
    target: Tensor  # among the objects of the whole batch


@torch.no_grad()
def match(cost: Callable[[int, Tensor], Tensor], owners: Tensor, *, repeats: int = 1) -> Matches:
    """The Hungarian assignment for each decoder layer and cloud, with `repeats` queries for each object.

    `owners` (M,) is each object's cloud, and `cost(cloud, objects)` gives (layers, queries, len(objects)).
    """
    from scipy.optimize import linear_sum_assignment

    found = [np.zeros((4, 0), np.int64)]
    for cloud in owners.unique().tolist():
        objects = (owners == cloud).nonzero()[:, 0]
        targets = np.tile(objects.cpu().numpy(), repeats)
        # A diverged network must get as far as its loss, which then says so.
        for layer, costs in enumerate(cost(cloud, objects).float().nan_to_num(0, 0, 0).cpu().numpy()):
            queries, columns = linear_sum_assignment(np.tile(costs, repeats))
            found.append(np.stack(np.broadcast_arrays(layer, cloud, queries, targets[columns])))
    return Matches(*torch.from_numpy(np.concatenate(found, axis=1)).to(owners.device))


def set_class_loss(logits: Tensor, matches: Matches, labels: Tensor, background_weight: float) -> Tensor:
    """The weighted mean cross-entropy, summed over the layers of `logits` (layers, B, queries, classes + 1).

    An unmatched query is background, the last class. One that is matched to an object labelled -1 does not count.
    """
    background = logits.shape[3] - 1
    targets = torch.full(logits.shape[:3], background, device=logits.device)
    targets[matches[:3]] = labels[matches.target]
    weights = torch.where(targets == background, background_weight, targets >= 0).flatten(1)
    surprises = F.cross_entropy(logits.float().movedim(3, 1), targets, ignore_index=-1, reduction="none").flatten(1)
    return ((surprises * weights).sum(1) / weights.sum(1).clamp(min=1e-6)).sum()


def set_focal_loss(logits: Tensor, matches: Matches, labels: Tensor) -> Tensor:
    """The focal loss of each query and class, for logits (layers, B, queries, classes) with no background among them.

    A query that is matched to an object labelled -1 does not count.
    """
    targets = torch.full(logits.shape[:3], logits.shape[3], device=logits.device)
    targets[matches[:3]] = labels[matches.target]
    wanted = targets[..., None] == torch.arange(logits.shape[3], device=logits.device)
    return sigmoid_focal(logits.float(), wanted) * (targets >= 0)[..., None]


def rectangle_giou(a: Tensor, b: Tensor) -> Tensor:
    """The generalised IoU of rectangles (..., 4) of left, top, right and bottom, whose shapes broadcast."""
    (low_a, high_a), (low_b, high_b) = a.chunk(2, -1), b.chunk(2, -1)
    shared = (high_a.minimum(high_b) - low_a.maximum(low_b)).clamp(min=0).prod(-1)
    union = ((high_a - low_a).prod(-1) + (high_b - low_b).prod(-1) - shared).clamp(min=1e-12)
    hull = (high_a.maximum(high_b) - low_a.minimum(low_b)).prod(-1).clamp(min=1e-12)
    return shared / union - 1 + union / hull
