"""Batch norm, a residual sum and ReLU in one pass over the rows, where torch makes three."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from linkconv._cpu.memory import empty
from linkconv._cpu.simd import flush, where_positive
from linkconv._launch import share, thread_count, threaded
from linkconv._vectors import add_to, lanes, load, store

FLUSH_ROWS = 256
_ABSENT = np.empty((0, 0), np.float32)


def moments(rows: Tensor) -> tuple[Tensor, Tensor]:
    # Measuring from a rough mean keeps the variance from cancelling when it is small beside the mean.
    centre = rows[:: max(1, len(rows) // 64)].mean(0, keepdim=True).numpy()
    parts = thread_count()
    sums = np.zeros((parts, 8, 2, rows.shape[1]), np.float32)
    _sum_powers(parts, sums, rows, centre)
    with np.errstate(all="ignore"):
        shift, square = _totals(sums) / len(rows)
        return torch.from_numpy(centre[0] + shift), torch.from_numpy(np.maximum(square - shift * shift, 0))


def normalise(
    rows: Tensor, weight: Tensor, bias: Tensor, residual: Tensor | None, mean: Tensor, variance: Tensor, eps: float,
    relu: bool,
) -> Tensor:  # fmt: skip
    out, parts = empty(*rows.shape, dtype=rows.dtype), thread_count()
    factors = np.empty((parts, 4, rows.shape[1]), np.float32)
    extra = _ABSENT if residual is None else residual
    _normalise(parts, out, rows, extra, factors, weight, bias, mean, variance, eps, relu)
    return out


def normalise_backward(
    grad: Tensor, rows: Tensor, out: Tensor | None, weight: Tensor, statistics: Tensor, eps: float, training: bool,
    residual: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:  # fmt: skip
    (count, channels), parts, grad = rows.shape, thread_count(), grad.contiguous()
    activated = _ABSENT if out is None else out
    sums = np.zeros((parts, 8, 2, channels), np.float32)
    _sum_gradients(parts, sums, grad, activated, rows, statistics)

    mean, variance = statistics.numpy()
    through_statistics = 1 / count if training else 0.0
    with np.errstate(all="ignore"):  # on so few numbers, NumPy is several times as quick as torch
        inverse_deviation = 1 / np.sqrt(variance + eps)
        grad_bias, grad_scale = _totals(sums)
        grad_weight = grad_scale * inverse_deviation
        slope, offset = grad_weight * inverse_deviation * through_statistics, grad_bias * through_statistics
        factors = np.array([mean, inverse_deviation * weight.numpy(force=True), slope, offset])
    grad_rows = empty(count, channels, dtype=rows.dtype)
    grad_residual = empty(count * residual, channels, dtype=rows.dtype)
    _spread_gradients(parts, grad_rows, grad_residual, grad, activated, rows, factors)
    return grad_rows, torch.from_numpy(grad_weight), torch.from_numpy(grad_bias), grad_residual


def _totals(sums: np.ndarray) -> np.ndarray:
    """In torch's order of summing. Another would change the last bits, and so the course of a resumed run."""
    return torch.from_numpy(sums).sum((0, 1)).numpy()


# In the kernels, an array with no rows is an absent one. Each thread's `sums` are its totals, its running sums, and
# unused space that keeps the next thread's cache lines away.


@threaded
def _sum_powers(part: int, parts: int, sums: Any, rows: Any, centre: Any) -> None:
    totals, running = sums[part, 0], sums[part, 1]
    start, end = share(len(rows), part, parts)
    for row in range(start, end):
        if row % FLUSH_ROWS == 0:
            flush(totals, running)
        for column in range(0, rows.shape[1], lanes(rows)):
            value = load(rows, row, column) - load(centre, 0, column)
            add_to(running, 0, column, value)
            add_to(running, 1, column, value * value)


@threaded
def _normalise(
    part: int, parts: int, out: Any, rows: Any, residual: Any, all_factors: Any,
    weight: Any, bias: Any, mean: Any, variance: Any, eps: float, relu: bool,
) -> None:  # fmt: skip
    factors = all_factors[part]
    for channel in range(rows.shape[1]):
        factors[0, channel] = mean[channel]
        factors[1, channel] = np.float32(1) / np.sqrt(variance[channel] + np.float32(eps)) * weight[channel]
        factors[2, channel] = bias[channel]
    start, end = share(len(rows), part, parts)
    for row in range(start, end):
        for column in range(0, rows.shape[1], lanes(rows)):
            centred = load(rows, row, column) - load(factors, 0, column)
            value = centred * load(factors, 1, column) + load(factors, 2, column)
            if len(residual):
                value = value + load(residual, row, column)
            store(out, row, column, where_positive(value, value) if relu else value)


@threaded
def _sum_gradients(part: int, parts: int, sums: Any, grad: Any, out: Any, rows: Any, statistics: Any) -> None:
    totals, running = sums[part, 0], sums[part, 1]
    start, end = share(len(rows), part, parts)
    for row in range(start, end):
        if row % FLUSH_ROWS == 0:
            flush(totals, running)
        for column in range(0, rows.shape[1], lanes(rows)):
            passed = load(grad, row, column)
            if len(out):
                passed = where_positive(load(out, row, column), passed)
            add_to(running, 0, column, passed)
            add_to(running, 1, column, passed * (load(rows, row, column) - load(statistics, 0, column)))


@threaded
def _spread_gradients(
    part: int, parts: int, grad_rows: Any, grad_residual: Any, grad: Any, out: Any, rows: Any, factors: Any
) -> None:
    start, end = share(len(rows), part, parts)
    for row in range(start, end):
        for column in range(0, rows.shape[1], lanes(rows)):
            passed = load(grad, row, column)
            if len(out):
                passed = where_positive(load(out, row, column), passed)
            if len(grad_residual):
                store(grad_residual, row, column, passed)
            centred = load(rows, row, column) - load(factors, 0, column)
            corrected = passed - centred * load(factors, 2, column) - load(factors, 3, column)
            store(grad_rows, row, column, corrected * load(factors, 1, column))
