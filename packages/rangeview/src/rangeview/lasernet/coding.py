"""How the head's numbers stand for a box, as seen along the ray to a point.

A code is an offset (along the ray, across it, up), three log sizes, the cosine and sine of twice the heading (the axis)
and of the heading (the direction), log σ and a mixture logit. A vote is the same box in the sensor's frame, in a form
that can be averaged: centre, size, axis and direction.
"""

import torch
from torch import Tensor

CODE_SIZE = 12
LOG_SIGMA, LOGIT = 10, 11
VOTE_SIZE = 10


def to_votes(codes: Tensor, points: Tensor, sizes: Tensor) -> Tensor:
    """(N, 12) codes at (N, 3) points, for classes of typical `sizes` (N, 3) -> (N, 10)."""
    columns, (x, y, z) = codes.T.contiguous(), points.T
    cos, sin = _unit(x, y)
    dx, dy = _turn(columns[0], columns[1], cos, sin)
    axis = _turn(*_unit(columns[6], columns[7]), *_turn(cos, sin, cos, sin))
    size = columns[3:6].clamp(-4, 4).exp() * sizes.T
    return torch.stack([x + dx, y + dy, z + columns[2], *size, *axis, *_turn(columns[8], columns[9], cos, sin)], dim=1)


def to_codes(boxes: Tensor, points: Tensor, sizes: Tensor) -> Tensor:
    """(N, 10): the codes, without σ and logit, that vote for exactly `boxes` (N, 7)."""
    azimuth = torch.atan2(points[:, 1], points[:, 0])
    dx, dy, dz = (boxes[:, :3] - points).T
    heading, size = boxes[:, 6] - azimuth, (boxes[:, 3:6] / sizes).log().clamp(-4, 4).T
    angles = (2 * heading).cos(), (2 * heading).sin(), heading.cos(), heading.sin()
    return torch.stack([*_turn(dx, dy, azimuth.cos(), -azimuth.sin()), dz, *size, *angles], dim=1)


def to_boxes(votes: Tensor) -> Tensor:
    """(N, 10) -> (N, 7). The axis gives the yaw, and the direction says which end is the front."""
    cos, sin = votes[:, 6], votes[:, 7]
    yaw = torch.atan2(sin, torch.where(cos * cos + sin * sin > 1e-6, cos, 1)) / 2
    backwards = yaw.cos() * votes[:, 8] + yaw.sin() * votes[:, 9] < 0
    yaw = torch.where(backwards, torch.where(yaw > 0, yaw - torch.pi, yaw + torch.pi), yaw)
    return torch.cat([votes[:, :6], yaw[:, None]], dim=1)


def _unit(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    scale = (x * x + y * y + 1e-6).rsqrt()
    return x * scale, y * scale


def _turn(x: Tensor, y: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    return cos * x - sin * y, sin * x + cos * y
