"""Cross-entropy, Lovász-softmax and the focal loss. Label -1 is ignored; with no other label the loss is 0."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lasermix.training import cross_entropy

__all__ = ["cross_entropy", "lovasz_softmax", "sigmoid_focal"]

CACHED_VALUES = 2**17


def lovasz_softmax(logits: Tensor, labels: Tensor) -> Tensor:
    """The Lovász-softmax loss (Berman et al., CVPR 2018): a smooth stand-in for 1 − IoU.

    Args:
        logits: (N, C).
        labels: (N,) from 0 to C − 1, or -1 to ignore a point.

    Returns:
        A scalar: the mean over the classes that are present.

    Example:
        >>> lovasz_softmax(torch.zeros(2, 2), torch.tensor([0, 1]))
        tensor(0.5000)
    """
    probabilities = logits.float().T.contiguous().softmax(0)  # (C, N)
    truth = labels == torch.arange(logits.shape[1], device=labels.device)[:, None]
    known, present = labels >= 0, truth.any(1)
    weights = torch.zeros_like(probabilities)
    errors = probabilities - truth.float()
    # On the CPU, a few classes at a time stay in the cache. A GPU takes them all at once, and never has to wait.
    step = max(CACHED_VALUES // max(len(labels), 1), 1) if labels.is_cpu else len(truth)
    for rows in (slice(start, start + step) for start in range(0, len(truth), step)):
        if not labels.is_cpu or present[rows].any():
            weights[rows] = _signed_weights(errors[rows].detach() * known, truth[rows]) * present[rows, None]
    return (errors * weights).sum() / present.sum().clamp(min=1)


def _signed_weights(errors: Tensor, truth: Tensor) -> Tensor:
    """How much 1 − IoU grows with each point's error. An ignored point has none, so it sorts last and gets 0."""
    order = _falling_order(errors.abs())
    sizes, hits = truth.sum(1, keepdim=True), truth.gather(1, order).cumsum(1, dtype=torch.float32)
    seen = torch.arange(1, errors.shape[1] + 1, device=errors.device, dtype=torch.float32)
    jaccard = seen / (sizes + seen - hits)  # 1 − IoU, if the worst points up to here are wrong
    growth = jaccard.diff(prepend=torch.zeros_like(hits[:, :1]))
    return torch.empty_like(errors).scatter_(1, order, growth) * errors.sign()


def _falling_order(errors: Tensor) -> Tensor:
    if not errors.is_cpu:
        return errors.argsort(dim=1, descending=True, stable=True)
    # Floats of one sign sort as their bits do, and NumPy sorts plain integers ten times as fast as torch ranks floats.
    tagged = np.negative(errors.numpy().view(np.int32), dtype=np.int64, order="C")
    tagged <<= 32
    tagged |= np.arange(errors.shape[1])
    tagged.sort()
    tagged &= 2**32 - 1
    return torch.from_numpy(tagged)


def sigmoid_focal(logits: Tensor, targets: Tensor, alpha: float = 0.25) -> Tensor:
    """The sigmoid focal loss (Lin et al., ICCV 2017), with γ = 2.

    Args:
        logits: of any shape.
        targets: 0 or 1, of the same shape.
        alpha: the weight of positives. Negatives get 1 − alpha.

    Returns:
        The loss of each element.

    Example:
        >>> sigmoid_focal(torch.zeros(2), torch.tensor([1, 0]))
        tensor([0.0433, 0.1300])
    """
    targets = targets.to(logits.dtype)
    losses = F.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    return (alpha * targets + (1 - alpha) * (1 - targets)) * (logits.sigmoid() - targets) ** 2 * losses
