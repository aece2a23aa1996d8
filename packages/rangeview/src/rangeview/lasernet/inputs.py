"""The network's input channels."""

import torch
from torch import Tensor
from torch.nn import functional

from rangeview.projection import Projection


def input_channels(view: Projection, image: Tensor, slopes: bool) -> Tensor:
    """Range, height, azimuth, intensity and the occupied flag, at about unit scale; then the four `slopes`.

    `image` (B, 4, H, W) holds the points. A slope is the relative change in range to the next pixel: about 1 for a
    surface at a slant, ±2 at an edge, and 0 beside an empty pixel.
    """
    (x, y, z, intensity), ranges = image.contiguous().unbind(1), view.to_image(view.ranges)
    if intensity.sum().isnan():
        raise ValueError("points must be finite, but an intensity is NaN")
    occupied = ranges.sign()
    azimuth = torch.atan2(y, x + (1 - occupied))  # an empty pixel's atan2(0, 0) would have a NaN derivative
    planes = [(ranges / 4).log1p(), z, azimuth, 3 * intensity.clamp(0, 1), occupied]
    if slopes:
        around, inverse = functional.pad(ranges, (1, 1, 1, 1)), 1 / (ranges + 1e-3)
        left, right, up, down = around[:, 1:-1, :-2], around[:, 1:-1, 2:], around[:, :-2, 1:-1], around[:, 2:, 1:-1]
        for other, gain in ((left, 150), (right, 150), (up, 50), (down, 50)):
            planes.append(2 * functional.softsign((other - ranges) * inverse * gain) * (other * ranges).sign())
    return torch.stack(planes, dim=1).contiguous(memory_format=torch.channels_last)
