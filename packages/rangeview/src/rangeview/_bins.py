"""Mean shift's step for one bin, for the CPU and CUDA kernels. A row of `bins` is a mean x and y, and a count."""

import math
from typing import Any

from rangeview._launch import helper


@helper
def add_neighbour(sums: tuple, own: Any, other: Any, bin_size: float) -> tuple:
    """Sums are of offsets, so that a bin without neighbours stays exactly where it is."""
    dx, dy = other[0] - own[0], other[1] - own[1]
    weight = other[2] * math.exp(-(dx * dx + dy * dy) / (2 * bin_size * bin_size))
    return sums[0] + weight * dx, sums[1] + weight * dy, sums[2] + weight
