"""Assigning predictions to labelled objects, and the loss of the classes that follows."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lidar_models.models.losses import sigmoid_focal


class Matches(NamedTuple):
    """Pairs of a query and a labelled object. The first three fields index predictions (layers, B, queries, ...).

    Args:
        layer: (K,) the decoder layer of each pair.
        cloud: (K,) its cloud or image.
        query: (K,) its query.
        target: (K,) its object, among those of the whole batch.

    Example:
        >>> matches = Matches(*torch.tensor([[0], [0], [2], [0]]))
        >>> torch.arange(3).view(1, 1, 3)[matches[:3]]
        tensor([2])
    """

    layer: Tensor
    cloud: Tensor
    query: Tensor
    target: Tensor


@torch.no_grad()
def match(cost: Callable[[int, Tensor], Tensor], owners: Tensor, *, repeats: int = 1) -> Matches:
    """Hungarian matching of queries to labelled objects, for each decoder layer and cloud.

    Args:
        cost: given a cloud and the rows of its objects, returns their costs (layers, queries, objects).
        owners: (M,) the cloud of each object.
        repeats: the queries that each object gets.

    Returns:
        The pairs of least total cost.

    Example:
        >>> costs = torch.tensor([[[5.0, 1], [1, 5], [3, 3]]])
        >>> matches = match(lambda cloud, objects: costs, owners=torch.tensor([0, 0]))
        >>> matches.query, matches.target
        (tensor([0, 1]), tensor([1, 0]))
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
    """The classification part of DETR's set loss. An unmatched query is background.

    Args:
        logits: (layers, B, queries, classes + 1), where the last class is background.
        matches: from `match`.
        labels: (M,) the objects' classes. A query that is matched to an object labelled -1 does not count.
        background_weight: of an unmatched query, beside 1 for a matched one.

    Returns:
        A scalar: the weighted mean cross-entropy, summed over the layers.

    Example:
        >>> matches = Matches(*torch.tensor([[0], [0], [2], [0]]))
        >>> set_class_loss(torch.zeros(1, 1, 3, 2), matches, torch.tensor([0]), background_weight=0.1)
        tensor(0.6931)
    """
    background = logits.shape[3] - 1
    targets = torch.full(logits.shape[:3], background, device=logits.device)
    targets[matches[:3]] = labels[matches.target]
    weights = torch.where(targets == background, background_weight, targets >= 0).flatten(1)
    losses = F.cross_entropy(logits.float().movedim(3, 1), targets, ignore_index=-1, reduction="none").flatten(1)
    return ((losses * weights).sum(1) / weights.sum(1).clamp(min=1e-6)).sum()


def set_focal_loss(logits: Tensor, matches: Matches, labels: Tensor) -> Tensor:
    """The classification part of Deformable DETR's set loss: the sigmoid focal loss, with no background class.

    Args:
        logits: (layers, B, queries, classes).
        matches: from `match`.
        labels: (M,) the objects' classes. A query that is matched to an object labelled -1 does not count.

    Returns:
        The loss of each element of `logits`.

    Example:
        >>> matches = Matches(*torch.tensor([[0], [0], [2], [0]]))
        >>> set_focal_loss(torch.zeros(1, 1, 3, 1), matches, torch.tensor([0])).flatten()
        tensor([0.1300, 0.1300, 0.0433])
    """
    targets = torch.full(logits.shape[:3], logits.shape[3], device=logits.device)
    targets[matches[:3]] = labels[matches.target]
    wanted = targets[..., None] == torch.arange(logits.shape[3], device=logits.device)
    return sigmoid_focal(logits.float(), wanted) * (targets >= 0)[..., None]


def rectangle_giou(a: Tensor, b: Tensor) -> Tensor:
    """The generalised IoU (GIoU) of 2D boxes.

    Args:
        a: (..., 4) left, top, right and bottom.
        b: (..., 4), of a shape that broadcasts with `a`'s.

    Returns:
        (...) from -1 to 1.

    Example:
        >>> rectangle_giou(torch.tensor([0.0, 0, 2, 1]), torch.tensor([1.0, 0, 2, 1]))
        tensor(0.5000)
    """
    (low_a, high_a), (low_b, high_b) = a.chunk(2, -1), b.chunk(2, -1)
    shared = (high_a.minimum(high_b) - low_a.maximum(low_b)).clamp(min=0).prod(-1)
    union = ((high_a - low_a).prod(-1) + (high_b - low_b).prod(-1) - shared).clamp(min=1e-12)
    hull = (high_a.maximum(high_b) - low_a.minimum(low_b)).prod(-1).clamp(min=1e-12)
    return shared / union - 1 + union / hull
