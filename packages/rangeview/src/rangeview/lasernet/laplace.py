"""A box's distribution: a Laplace distribution on each of its eight bird's-eye-view corner coordinates, of scale σ."""

import torch
from torch import Tensor

from rangeview._checks import check_boxes, check_positive, floats


def laplace_nll(errors: Tensor, sigmas: Tensor) -> Tensor:
    """Laplace negative log-likelihood loss, without the constant log 2.

    Args:
        errors: of any shape: labels minus predictions, in metres.
        sigmas: the predicted Laplace scales, in metres. They broadcast with `errors`.

    Returns:
        The loss of each error, in nats.

    Example:
        >>> laplace_nll(torch.tensor([0.5, -2.0]), torch.tensor(1.0))
        tensor([0.5000, 2.0000])
    """
    return errors.abs() / sigmas + sigmas.log()


def laplace_kl(errors: Tensor, sigmas: Tensor, label_sigmas: Tensor | float) -> Tensor:
    """KL-divergence loss between a Laplace label and a Laplace prediction (Meyer and Thakurdesai, 2019).

    Args:
        errors: of any shape: labels minus predictions, in metres.
        sigmas: the predicted Laplace scales, in metres. They broadcast with `errors`.
        label_sigmas: the labels' own scales, in metres.

    Returns:
        The loss of each error, in nats.

    Example:
        >>> laplace_kl(torch.tensor(0.3), torch.tensor(0.2), 0.05)
        tensor(1.8869)
    """
    errors = errors.abs()
    return (sigmas / label_sigmas).log() + (label_sigmas * (-errors / label_sigmas).exp() + errors) / sigmas - 1


def calibration_values(boxes: Tensor, sigmas: Tensor, matches: Tensor, *, either_way: bool = True) -> Tensor:
    """The predicted CDF at each corner of the matched labels, for a calibration plot.

    Args:
        boxes: (K, 7) detections, in metres and radians.
        sigmas: (K,) their Laplace scales, in metres.
        matches: (K, 7) the ground-truth box matched to each.
        either_way: turn a label by 180° where that brings its corners nearer, since IoU matches such boxes too.

    Returns:
        (K, 8) from 0 to 1, for x and y of the four corners in bird's-eye view. They are uniform if σ is calibrated.

    Example:
        >>> box = torch.tensor([[0.0, 0, 0, 4, 2, 1, 0]])
        >>> calibration_values(box, torch.tensor([0.2]), box)[0, :2]
        tensor([0.5000, 0.5000])
    """
    boxes = floats("boxes", boxes, "K", 7)
    sigmas = floats("sigmas", sigmas, len(boxes), like=boxes)
    matches = floats("matches", matches, len(boxes), 7, like=boxes)
    check_boxes(boxes.detach())
    check_boxes(matches.detach())
    check_positive("sigmas", sigmas.detach())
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
