"""The input channels of the networks on range images."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor


def check_range_channels(channels: Sequence[str], network: str) -> None:
    if [name for name in channels if name not in ("intensity", "ring")] != ["x", "y", "z"]:
        raise ValueError(f"{network}'s input_channels are x, y, z and intensity, and for rows by laser also ring")


def with_intensity(points: Tensor, has_intensity: bool) -> Tensor:
    """Rows whose fourth column is the intensity, or 0."""
    return points if has_intensity else torch.cat([F.pad(points[:, :3], (0, 1)), points[:, 3:]], dim=1)
