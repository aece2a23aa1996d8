"""An angle as one of several bins and a rest. Bin k is centred on 2πk / bins, and rests are in half bins."""

import math

from torch import Tensor


def to_bins(angles: Tensor, bins: int) -> tuple[Tensor, Tensor]:
    in_bins = angles * bins / math.tau
    return in_bins.round().long() % bins, 2 * (in_bins - in_bins.round())


def from_bins(logits: Tensor, rests: Tensor) -> Tensor:
    """(..., 1) from a logit and a rest for each bin. With one bin, it is 0."""
    bins, best = rests.shape[-1], logits.argmax(-1, keepdim=True)
    return (((2 * best + rests.gather(-1, best)) * math.pi / bins + math.pi) % math.tau - math.pi) * (bins > 1)
