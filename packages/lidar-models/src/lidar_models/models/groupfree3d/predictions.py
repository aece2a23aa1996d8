"""What GroupFree3D predicts, and its losses. There is no matching: a query learns the box that its point lies in."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from lidar_models.models.detection import BoxBatch
from lidar_models.models.groupfree3d.settings import GroupFree3DSettings
from lidar_models.models.headings import from_bins, to_bins
from lidar_models.models.losses import sigmoid_focal
from rangeview import points_in_boxes

SKIN = 0.02  # metres around a box that count as in it, since points lie on its very faces


class TemplateSizes(NamedTuple):
    logits: Tensor  # (B, queries, C) for each class's template
    residuals: Tensor  # (B, queries, C, 3) as shares of each template
    templates: Tensor  # (C, 3) in metres

    def in_metres(self) -> Tensor:
        best = self.logits.argmax(2)
        residuals = self.residuals.gather(2, best[..., None, None].expand(-1, -1, 1, 3))[:, :, 0]
        return self.templates[best] * (1 + residuals)


class Stage(NamedTuple):
    """The proposals, or one decoder layer's predictions. Tensors are (B, queries, ...)."""

    objectness: Tensor
    logits: Tensor
    centers: Tensor
    sizes: Tensor | TemplateSizes  # a tensor is in metres
    bin_logits: Tensor
    residuals: Tensor

    @property
    def boxes(self) -> Tensor:
        sizes = self.sizes.in_metres() if isinstance(self.sizes, TemplateSizes) else self.sizes
        return torch.cat([self.centers, sizes.clamp(min=0), from_bins(self.bin_logits, self.residuals)], dim=2)


class Predictions(NamedTuple):
    stages: list[Stage]  # the proposals, and then each decoder layer's
    seed_scores: Tensor  # (B, seeds)
    chosen: Tensor  # (B, queries) among the seeds
    seeds: Tensor  # (B, seeds, 3)
    xyz: Tensor  # (B, N, 3) the points that the network saw


def losses(settings: GroupFree3DSettings, out: Predictions, objects: BoxBatch) -> dict[str, Tensor]:
    """The loss of the seeds' scores, and the means over the stages of the other three."""
    truth, weights = settings.targets(objects), settings.weights
    owners, positive = seed_targets(out.seeds, truth, objects.batch, settings.positives)
    counted = F.pad(objects.labels, (0, 1))[owners] >= 0  # a seed on an ignored object is neither right nor wrong
    sampling = (sigmoid_focal(out.seed_scores, positive) * counted).mean()

    owners, counted = owners.gather(1, out.chosen), counted.gather(1, out.chosen)
    on_object = (owners >= 0) & counted
    wanted, labels, count = truth[owners[on_object]], objects.labels[owners[on_object]], on_object.sum().clamp(min=1)
    rows, (bins, residuals) = torch.arange(len(labels)), to_bins(wanted[:, 6], settings.heading_bins)
    objectness = regression = choices = torch.zeros((), device=truth.device)
    for stage in out.stages:
        objectness = objectness + (sigmoid_focal(stage.objectness, on_object) * counted).mean()
        classifications = [(stage.logits, labels), (stage.bin_logits, bins)]
        if isinstance(sizes := stage.sizes, TemplateSizes):
            size_errors = sizes.residuals[on_object][rows, labels] - (wanted[:, 3:6] / sizes.templates[labels] - 1)
            classifications.insert(1, (sizes.logits, labels))
        else:
            size_errors = sizes[on_object] - wanted[:, 3:6]
        errors = (
            stage.centers[on_object] - wanted[:, :3],
            size_errors,
            stage.residuals[on_object][rows, bins] - residuals,
        )
        # As in the stock code, only the centre's loss keeps a slope of 1; those of size and heading are Huber's.
        for error, delta, factor in zip(errors, settings.deltas, (1, *settings.deltas[1:]), strict=True):
            smooth = F.smooth_l1_loss(error, 0 * error.detach(), beta=delta, reduction="sum")
            regression = regression + factor * smooth / count
        for logits, answers in classifications:
            choices = choices + F.cross_entropy(logits[on_object], answers, reduction="sum") / count
    terms = {"objectness": objectness, "regression": regression, "choices": choices}
    means = {name: getattr(weights, name) * term / len(out.stages) for name, term in terms.items()}
    return means | {"sampling": weights.sampling * sampling}


def seed_targets(seeds: Tensor, boxes: Tensor, batch: Tensor, positives: int) -> tuple[Tensor, Tensor]:
    """For seeds (B, S, 3): each one's box or -1, and whether it is among the nearest to that box's centre."""
    owners = torch.full_like(seeds[..., 0], -1, dtype=torch.int64)
    positive = torch.zeros_like(owners, dtype=torch.bool)
    for cloud in batch.unique().tolist():
        rows = (batch == cloud).nonzero()[:, 0]
        rows = rows[boxes[rows, 3:6].prod(1).argsort(stable=True)]  # a point in two boxes belongs to the smaller
        grown = boxes[rows] + boxes.new_tensor([0, 0, 0, *[2 * SKIN] * 3, 0])
        owners[cloud] = F.pad(rows, (0, 1), value=-1)[points_in_boxes(seeds[cloud], grown)]
        distances = ((seeds[cloud] - grown[:, None, :3]) / grown[:, None, 3:6]).norm(dim=2)
        nearest = distances.masked_fill(owners[cloud] != rows[:, None], torch.inf).topk(positives, largest=False)
        positive[cloud, nearest.indices[nearest.values.isfinite()]] = True
    return owners, positive
