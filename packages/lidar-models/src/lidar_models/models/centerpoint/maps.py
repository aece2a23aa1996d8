"""What CenterPoint's head returns."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from torch import Tensor

Reader = Callable[[Tensor], Tensor]  # from cells (N, 3), as cloud, row and column, to a row of values for each


class Maps(NamedTuple):
    """Dense heat maps, and functions that work out the boxes' codes at any cells."""

    heat: Tensor  # (B, classes, Y, X): the probability that a cell holds a centre
    codes: Sequence[Reader]  # for each task
