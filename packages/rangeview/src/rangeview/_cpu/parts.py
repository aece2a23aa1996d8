"""How the kernels' loops are cut up."""

import numpy as np

from rangeview._launch import thread_count


def parts_for(items: int, least: int) -> int:
    """How many threads to use, if each should have at least `least` items."""
    return max(1, min(thread_count(), items // least))


def unrolled(length: int, most: int) -> tuple | np.ndarray:
    """Something of this length. Up to `most` it is a tuple, whose length is compiled in, so loops over it unroll."""
    return (0,) * length if 0 < length <= most else np.empty(length)
