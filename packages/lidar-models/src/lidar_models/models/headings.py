"""A heading as a bin and a residual. Bin k is centred on 2πk / bins, and residuals are in half bins."""

import math

from torch import Tensor


def to_bins(angles: Tensor, bins: int) -> tuple[Tensor, Tensor]:
    """The bin and the residual of each angle, in radians."""
    in_bins = angles * bins / math.tau
    return in_bins.round().long() % bins, 2 * (in_bins - in_bins.round())


def from_bins(logits: Tensor, residuals: Tensor) -> Tensor:
    """Angles (..., 1) from a logit and a residual for each bin. With one bin, they are 0."""
    bins, best = residuals.shape[-1], logits.argmax(-1, keepdim=True)
    angles = (2 * best + residuals.gather(-1, best)) * math.pi / bins
    return ((angles + math.pi) % math.tau - math.pi) * (bins > 1)
