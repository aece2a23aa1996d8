"""The maximum over each group of rows on the CPU, where torch's own goes one number at a time."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from serialize_pc._launch import helper, share, thread_count, threaded


def group_maxima(rows: Tensor, order: Tensor, starts: Tensor) -> Tensor:
    """Group g holds the rows `order[starts[g]:starts[g + 1]]`. Of equal ones, the first takes the gradient."""
    learns, shape = rows.requires_grad and torch.is_grad_enabled(), (len(starts), rows.shape[1])
    # NumPy's large blocks come in huge pages, which are much faster to touch.
    maxima, winners = np.empty(shape, np.float32), np.empty(shape if learns else (0, 0), np.int64)
    _maxima(thread_count(), maxima, winners, rows, order, starts)
    return rows.gather(0, torch.from_numpy(winners)) if learns else torch.from_numpy(maxima)


@threaded
def _maxima(part: int, parts: int, maxima: Any, winners: Any, rows: Any, order: Any, starts: Any) -> None:
    first, last = share(len(starts), part, parts)
    for group in range(first, last):
        best, end = maxima[group], starts[group + 1] if group + 1 < len(starts) else len(order)
        for place in range(starts[group], end):
            row, values, is_first = order[place], rows[order[place]], place == starts[group]
            if len(winners):
                own = winners[group]
                for channel in range(len(best)):
                    own[channel] = row if is_first | _beats(values[channel], best[channel]) else own[channel]
            for channel in range(len(best)):
                best[channel] = values[channel] if is_first | _beats(values[channel], best[channel]) else best[channel]


@helper
def _beats(value: float, best: float) -> bool:
    return (value > best) | (value != value)  # NaN must show
