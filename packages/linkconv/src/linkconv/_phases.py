"""The few rotations that stand in for LinK's trigonometry.

Write e(u) = exp(i w·u) for a channel's frequencies w. Measured from a block's corner, a voxel's phase is a product of
three `steps`, one for each axis, and a neighbouring block's sum is carried over by one of r³ fixed `hops`. No angle
grows with the distance from the origin, so neither does the error.

    sums[B]    = Σ_{j in B} f_j e(j)
    windows[B] = Σ_tap hops[tap] sums[table[tap, B]] / (the voxels in those blocks)
    a_i        = Re(windows[B_i] conj(e(i)))

As sin(t) = cos(t − π/2), the sin kernel only turns every hop by a quarter. The cos_x kernel adds a third plane to the
real and imaginary ones of `sums`: Σ f_j θ_j, with θ = w·u in the grid's own coordinates.
"""

import functools
import math
from typing import NamedTuple

import torch
from torch import Tensor

from linkconv._devices import precise_dtype
from linkconv._dispatch import is_transformed


class Phases(NamedTuple):
    """Rows `axis * size + cell` of `cos` and `sin` (3 size + taps, C) are the steps, and the rest the hops."""

    cos: Tensor
    sin: Tensor
    offsets: Tensor  # (3 size + taps, 3): the displacement that each row stands for, in cells
    frequencies: Tensor  # (3, C)
    size: int
    linear: bool  # whether there is the third plane


def phase_tables(frequencies: Tensor, size: int, reach: int, kernel: str, dtype: torch.dtype) -> Phases:
    # A tensor made under a transform belongs to it, and must not be kept.
    offsets = (_offsets.__wrapped__ if is_transformed() else _offsets)(size, reach, frequencies.device)
    angles = (offsets[:, None] * frequencies.to(offsets.dtype)).sum(2)  # a matmul would be subject to autocast and TF32
    if kernel == "sin":
        angles[3 * size :] -= math.pi / 2
    rows = frequencies.T.to(dtype).contiguous()
    return Phases(angles.cos().to(dtype), angles.sin().to(dtype), offsets.to(dtype), rows, size, kernel == "cos_x")


@functools.lru_cache(maxsize=64)
@torch.inference_mode(False)  # training may use the result later
def _offsets(size: int, reach: int, device: torch.device) -> Tensor:
    cells = torch.arange(size, device="cpu")[:, None]
    hops = (torch.arange(reach, device="cpu") - (reach - 1) // 2) * size
    offsets = torch.cat([torch.block_diag(cells, cells, cells), torch.cartesian_prod(hops, hops, hops)])
    return offsets.to(device, precise_dtype(device))
