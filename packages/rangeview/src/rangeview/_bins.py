"""Mean shift's kernel, for the CPU and CUDA loops. A bin is a mean x and y, and a count."""

import math
from typing import Any

from rangeview._launch import helper


@helper
def pull(own: Any, other: Any, bin_size: float) -> tuple:
    """The offset to another bin, and the weight of each member there."""
    dx, dy = other[0] - own[0], other[1] - own[1]
    return dx, dy, math.exp(-(dx * dx + dy * dy) / (2 * bin_size * bin_size))
