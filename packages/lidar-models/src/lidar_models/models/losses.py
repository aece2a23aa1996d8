"""Segmentation losses on logits (N, C) and labels (N,). Label -1 is ignored; with no other label the loss is 0."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lasermix.training import cross_entropy

__all__ = ["cross_entropy", "lovasz_softmax"]


def lovasz_softmax(logits: Tensor, labels: Tensor) -> Tensor:
    """A smooth stand-in for 1 − IoU (Berman et al., CVPR 2018), averaged over the classes that are present."""
    probabilities = logits.float().T.softmax(0)
    truth = labels == torch.arange(logits.shape[1], device=labels.device)[:, None]
    # An ignored point has no error, so it sorts last and changes nothing.
    errors = (truth.float() - probabilities).abs() * (labels >= 0)
    with torch.no_grad():
        order = _falling_order(errors)
        sizes, hits = truth.sum(1, keepdim=True), truth.gather(1, order).cumsum(1, dtype=torch.float32)
        seen = torch.arange(1, len(labels) + 1, device=labels.device)
        jaccard = seen / (sizes + seen - hits)  # 1 − IoU, if the worst points up to here are wrong
        present = (sizes > 0) / (sizes > 0).sum().clamp(min=1)
        weights = torch.empty_like(errors).scatter_(1, order, jaccard.diff(prepend=torch.zeros_like(present)) * present)
    return (errors * weights).sum()


def _falling_order(errors: Tensor) -> Tensor:
    if not errors.is_cpu:
        return errors.argsort(dim=1, descending=True, stable=True)
    # Floats of one sign sort as their bits do, and NumPy sorts plain integers ten times as fast as torch ranks floats.
    tagged = np.negative(errors.detach().numpy().view(np.int32), dtype=np.int64, order="C")
    tagged <<= 32
    tagged |= np.arange(errors.shape[1])
    tagged.sort()
    tagged &= 2**32 - 1
    return torch.from_numpy(tagged)


def sigmoid_focal(logits: Tensor, targets: Tensor, alpha: float = 0.25) -> Tensor:
    """The focal loss (Lin et al., ICCV 2017) of each element, with γ = 2. `targets` are 0 or 1."""
    targets = targets.to(logits.dtype)
    surprises = F.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    return (alpha * targets + (1 - alpha) * (1 - targets)) * (logits.sigmoid() - targets) ** 2 * surprises
