"""Checks on arguments, which also put them in the few types that kernels are compiled for."""

import math

import torch
from torch import Tensor


def floats(name: str, tensor: Tensor, *shape: int | str, like: Tensor | None = None) -> Tensor:
    """The tensor as float32 or float64. In `shape`, a string stands for any size."""
    check_shape(name, tensor, *shape, like=like)
    return tensor if tensor.dtype in (torch.float32, torch.float64) else tensor.float()


def precise(tensor: Tensor) -> Tensor:
    """The tensor in its device's widest float. Apple's GPUs have no float64."""
    return tensor.float() if tensor.is_mps else tensor.double()


def point_rows(points: Tensor, columns: int = 3) -> Tensor:
    points = floats("points", points, "N", f"{columns} or more")
    if points.shape[1] < columns:
        raise ValueError(f"points must have at least {columns} columns, but have shape {tuple(points.shape)}")
    return points


def integers(name: str, tensor: Tensor | None, like: Tensor) -> Tensor:
    """One int64 for each row of `like`; zeros for None."""
    if tensor is None:
        return like.new_zeros(like.shape[0], dtype=torch.long)
    check_shape(name, tensor, like.shape[0], like=like)
    return as_long(name, tensor)


def as_long(name: str, tensor: Tensor) -> Tensor:
    if tensor.is_floating_point() or tensor.is_complex():
        raise TypeError(f"{name} must hold integers, not {tensor.dtype}")
    return tensor if tensor.dtype == torch.long else tensor.long()


def check_range(name: str, values: Tensor, low: int, end: int) -> None:
    if values.numel():
        least, most = map(int, values.aminmax())
        if least < low or most >= end:
            raise ValueError(f"{name} must be from {low} to {end - 1}, but is from {least} to {most}")


def check_projection_indices(index: Tensor, count: int) -> None:
    check_range("the Projection was edited, and no longer fits: an index", index, -1, count)


def check_shape(name: str, tensor: Tensor, *shape: int | str, like: Tensor | None = None) -> None:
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
    if not math.isfinite(values.sum()) and not values.isfinite().all():
        row = int(values.isfinite().logical_not().nonzero()[0, 0])
        raise ValueError(f"{name} must be finite, but row {row} has a NaN or an infinity")


def check_boxes(boxes: Tensor) -> None:
    check_finite("boxes", boxes)
    if boxes.numel() and float(boxes.narrow(1, 3, 3).amin()) < 0:
        raise ValueError("boxes have a negative size; a box is (x, y, z, length, width, height, yaw)")


def check_positive(name: str, values: Tensor) -> None:
    least, most = map(float, values.aminmax()) if values.numel() else (1, 1)
    if not 0 < least <= most < math.inf:
        raise ValueError(f"{name} must be positive and finite, not from {least:g} to {most:g}")
