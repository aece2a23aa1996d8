"""How the head's numbers stand for a box, as seen along the ray to a point.

A code is an offset (along the ray, across it, up), three log sizes, two vectors for the heading, log σ and a mixture
logit. The first vector has twice the heading's angle, so it gives the box's axis, and the second points to the front.
With `one_vector`, as in the paper, the first has the heading's own angle and the second is not used.

A vote is the same box in the sensor's frame, in a form that can be averaged: centre, size and two vectors. With
`one_vector` those are the heading times the length and times the width, so that averaging votes averages the corners.
"""

import torch
from torch import Tensor

CODE_SIZE = 12
LOG_SIGMA, LOGIT = 10, 11
VOTE_SIZE = 10


def to_votes(codes: Tensor, points: Tensor, sizes: Tensor, one_vector: bool) -> Tensor:
    """(N, 12) codes at (N, 3) points, for classes of typical `sizes` (N, 3) -> (N, 10)."""
    columns, (x, y, z) = codes.T.contiguous(), points.T.contiguous()
    ray, size = _unit(x, y), columns[3:6].clamp(-4, 4).exp() * sizes.T
    dx, dy = _turn(columns[0], columns[1], *ray)
    cos, sin = _turn(*_unit(columns[6], columns[7]), *ray)
    if one_vector:
        vectors = size[0] * cos, size[0] * sin, size[1] * cos, size[1] * sin
    else:
        vectors = *_turn(cos, sin, *ray), *_turn(columns[8], columns[9], *ray)
    return torch.stack([x + dx, y + dy, z + columns[2], *size, *vectors]).T


def to_codes(boxes: Tensor, points: Tensor, sizes: Tensor, one_vector: bool) -> Tensor:
    """(N, 10): the codes, without σ and logit, that vote for exactly `boxes` (N, 7)."""
    azimuth = torch.atan2(points[:, 1], points[:, 0])
    dx, dy, dz = (boxes[:, :3] - points).T
    heading, size = boxes[:, 6] - azimuth, (boxes[:, 3:6] / sizes).log().clamp(-4, 4).T
    first = heading if one_vector else 2 * heading
    vectors = first.cos(), first.sin(), heading.cos(), heading.sin()
    return torch.stack([*_turn(dx, dy, azimuth.cos(), -azimuth.sin()), dz, *size, *vectors], dim=1)


def to_boxes(votes: Tensor, one_vector: bool) -> Tensor:
    """(N, 10) -> (N, 7)."""
    x, y, z, length, width, height, cos, sin, second_x, second_y = votes.T[:VOTE_SIZE].contiguous()
    yaw = torch.atan2(sin, torch.where(cos * cos + sin * sin > 1e-6, cos, 1))
    if one_vector:
        length, width = votes[:, 6:8].norm(dim=1), votes[:, 8:10].norm(dim=1)
    else:
        yaw = yaw / 2
        backwards = yaw.cos() * second_x + yaw.sin() * second_y < 0
        yaw = torch.where(backwards, torch.where(yaw > 0, yaw - torch.pi, yaw + torch.pi), yaw)
    return torch.stack([x, y, z, length, width, height, yaw], dim=1)


def _unit(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    scale = (x * x + y * y + 1e-6).rsqrt()
    return x * scale, y * scale


def _turn(x: Tensor, y: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    return cos * x - sin * y, sin * x + cos * y
