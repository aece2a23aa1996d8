"""Checks on arguments."""

import math

from torch import Tensor


def check_shape(name: str, tensor: Tensor, *shape: int | str, like: Tensor | None = None) -> None:
    """In `shape`, a string stands for any size."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a torch tensor, not {type(tensor).__name__}")
    fits = tensor.ndim == len(shape)
    for size, wanted in zip(tensor.shape, shape, strict=False):
        fits = fits and (isinstance(wanted, str) or size == wanted)
    if not fits:
        raise ValueError(f"{name} must have shape ({', '.join(map(str, shape))}), not {tuple(tensor.shape)}")
    if like is not None and tensor.device != like.device:
        raise ValueError(f"expected tensors on one device, but got {name} on {tensor.device}, others on {like.device}")


def check_finite(name: str, values: Tensor) -> None:
    # The sum is a quick test, but it can overflow.
    if not math.isfinite(values.detach().sum()) and not values.isfinite().all():
        place = values.isfinite().logical_not().nonzero()[0].tolist()
        raise ValueError(f"{name} must be finite, but there is a NaN or an infinity at {place}")


def check_at_least(least: float, **values: float) -> None:
    for name, value in values.items():
        if not value >= least:
            raise ValueError(f"{name} must be at least {least}, not {value}")
