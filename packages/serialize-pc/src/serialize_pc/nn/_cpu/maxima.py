"""The maximum over each group of rows on the CPU, where torch's own goes one number at a time."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from serialize_pc._launch import helper, share, thread_count, threaded
from serialize_pc.nn import _reference


def group_maxima(rows: Tensor, order: Tensor, starts: Tensor) -> Tensor:
    if rows.dtype != torch.float32:
        return _reference.group_maxima(rows, order, starts)
    return _search(rows, order, starts, np.empty((0, 0), np.int64))


def group_argmax(rows: Tensor, order: Tensor, starts: Tensor) -> Tensor:
    if rows.dtype != torch.float32:
        return _reference.group_argmax(rows, order, starts)
    winners = np.empty((len(starts), rows.shape[1]), np.int64)
    _search(rows, order, starts, winners)
    return torch.from_numpy(winners)


def _search(rows: Tensor, order: Tensor, starts: Tensor, winners: np.ndarray) -> Tensor:
    """The maxima. Also fills `winners`, unless it has no rows."""
    maxima = np.empty((len(starts), rows.shape[1]), np.float32)  # NumPy asks for huge pages, which are faster to touch
    _maxima(thread_count(), maxima, winners, rows, order, starts)
    return torch.from_numpy(maxima)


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
