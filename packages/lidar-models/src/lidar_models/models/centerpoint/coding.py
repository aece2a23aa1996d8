"""Boxes as the head predicts them: a cell of the BEV map, and a code.

A code is the centre's offset within its cell along x and y, its z, the logarithms of length, width and height, the sine
and cosine of the yaw, and perhaps the velocity along x and y.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from lidar_models.models.centerpoint.settings import CenterPointSettings

OFFSET, Z, SIZE, SIN, COS, VELOCITY = slice(0, 2), slice(2, 3), slice(3, 6), slice(6, 7), slice(7, 8), slice(8, 10)
SMALLEST, LARGEST = 1e-3, 1e3  # metres along a box's edge; these keep logarithms and exponentials finite


def encode(settings: CenterPointSettings, boxes: Tensor, velocities: Tensor | None) -> tuple[Tensor, Tensor]:
    """The row and column (N, 2) of each box, which may be off the map, and its code. Unknown velocities are NaN."""
    centres = (boxes[:, :2] - boxes.new_tensor(settings.bounds[:2])) / boxes.new_tensor(settings.cell_edges)
    cells, sizes, yaw = centres.trunc(), boxes[:, 3:6].clamp(SMALLEST, LARGEST), boxes[:, 6:]
    parts = [centres - cells, boxes[:, 2:3], sizes.log(), yaw.sin(), yaw.cos()]
    if settings.velocity:
        parts.append(torch.full_like(centres, math.nan) if velocities is None else velocities.to(boxes))
    return cells.flip(1).long(), torch.cat(parts, dim=1)


def decode(settings: CenterPointSettings, cells: Tensor, codes: Tensor) -> tuple[Tensor, Tensor | None]:
    """Boxes (N, 7) and velocities (N, 2) or None, from their cells and codes."""
    low, edges = codes.new_tensor(settings.bounds[:2]), codes.new_tensor(settings.cell_edges)
    centres, sizes = (cells.flip(1) + codes[:, OFFSET]) * edges + low, codes[:, SIZE].exp().clamp(SMALLEST, LARGEST)
    boxes = torch.cat([centres, codes[:, Z], sizes, torch.atan2(codes[:, SIN], codes[:, COS])], dim=1)
    return boxes, codes[:, VELOCITY] if settings.velocity else None


def mirror(codes: Tensor, axis: int) -> Tensor:
    """The codes of the same boxes with x (0) or y (1) negated."""
    codes = codes.clone()
    codes[:, OFFSET][:, axis] = 1 - codes[:, OFFSET][:, axis]
    codes[:, SIN if axis else COS] *= -1
    codes[:, VELOCITY][:, axis : axis + 1] *= -1
    return codes


def average(versions: Sequence[Tensor]) -> Tensor:
    """The mean of several codes for the same cells, with sizes averaged in metres."""
    codes = torch.stack(list(versions))
    mean = codes.mean(0)
    mean[:, SIZE] = codes[:, :, SIZE].logsumexp(0) - math.log(len(codes))
    return mean
