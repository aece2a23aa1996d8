"""A box's distribution: a Laplacian on each of its footprint's eight corner coordinates, all with one scale σ."""

import torch
from torch import Tensor

from rangeview._checks import check_boxes, check_positive, floats


def laplace_nll(errors: Tensor, sigmas: Tensor) -> Tensor:
    """The negative log likelihood of each error, less the constant log 2."""
    return errors.abs() / sigmas + sigmas.log()


def laplace_kl(errors: Tensor, sigmas: Tensor, label_sigmas: Tensor | float) -> Tensor:
    """The KL divergence of each prediction from a label that is a Laplacian too.

    >>> laplace_kl(torch.tensor(0.3), torch.tensor(0.2), 0.05)
    tensor(1.8869)
    """
    errors = errors.abs()
    return (sigmas / label_sigmas).log() + (label_sigmas * (-errors / label_sigmas).exp() + errors) / sigmas - 1


def calibration_values(boxes: Tensor, sigmas: Tensor, matches: Tensor, *, either_way: bool = True) -> Tensor:
    """(K, 8): the predicted CDF at each corner coordinate of the labels `matches` (K, 7). Uniform, if σ is right.

    With `either_way`, a label is turned by 180° where that brings its corners nearer, for IoU matches such boxes too.
    """
    boxes = floats("boxes", boxes, "K", 7)
    sigmas, matches = (
        floats("sigmas", sigmas, len(boxes), like=boxes),
        floats("matches", matches, len(boxes), 7, like=boxes),
    )
    check_boxes(boxes)
    check_boxes(matches)
    check_positive("sigmas", sigmas)
    scaled = corner_errors(boxes, matches, either_way) / sigmas[:, None]
    tail = (-scaled.abs()).exp() / 2
    return torch.where(scaled < 0, tail, 1 - tail)


def corner_errors(boxes: Tensor, labels: Tensor, either_way: bool) -> Tensor:
    """(N, 8): the labels' corners less the boxes'."""
    spokes, label_spokes = _spokes(boxes), _spokes(labels)
    if either_way:
        label_spokes = torch.where((labels[:, 6:] - boxes[:, 6:]).cos() < 0, -label_spokes, label_spokes)
    shift, spread = (labels[:, :2] - boxes[:, :2]).repeat(1, 2), label_spokes - spokes
    return torch.cat([shift + spread, shift - spread], dim=1)


def _spokes(boxes: Tensor) -> Tensor:
    """(N, 4): from the centre to the front left and the front right corner."""
    _, _, _, length, width, _, yaw = boxes.unbind(1)
    cos, sin = yaw.cos() / 2, yaw.sin() / 2
    along_x, along_y, across_x, across_y = cos * length, sin * length, -sin * width, cos * width
    return torch.stack([along_x + across_x, along_y + across_y, along_x - across_x, along_y - across_y], dim=1)
