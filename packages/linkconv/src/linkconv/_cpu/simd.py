"""Rows that fill whole SIMD vectors, and what the CPU's kernels share in working on them."""

from typing import Any

import torch
from numba.extending import intrinsic
from torch import Tensor

from linkconv._cpu.memory import empty
from linkconv._devices import accumulator_dtype
from linkconv._launch import helper
from linkconv._vectors import VECTOR_BYTES, add_to, lanes, load, splat, store


def whole_vectors(channels: int, dtype: torch.dtype) -> int:
    """`channels`, rounded up to fill vectors."""
    return channels + -channels % (VECTOR_BYTES // dtype.itemsize)


def widen(rows: Tensor) -> Tensor:
    """Rows as kernels read them: float32 or float64, with zeros up to a whole number of vectors."""
    dtype, channels = accumulator_dtype(rows.dtype), rows.shape[-1]
    width = whole_vectors(channels, dtype)
    if width == channels and dtype == rows.dtype and rows.is_contiguous():
        return rows
    wide = empty(*rows.shape[:-1], width, dtype=dtype)
    wide[..., :channels], wide[..., channels:] = rows, 0
    return wide


def narrow(rows: Tensor, channels: int, dtype: torch.dtype) -> Tensor:
    """Undo `widen`."""
    if rows.shape[-1] == channels:
        return rows.to(dtype)
    return rows[..., :channels].to(dtype, memory_format=torch.contiguous_format, copy=True)


@intrinsic
def where_positive(_: Any, test: Any, vector: Any) -> Any:
    """`vector`, with zeros in the lanes where `test` is zero or less. A NaN passes, as it does torch's ReLU."""

    def emit(context: Any, builder: Any, signature: Any, values: list) -> Any:
        zeros = values[0].type(None)
        return builder.select(builder.fcmp_ordered("<=", values[0], zeros), zeros, values[1])

    return vector(test, vector), emit


@helper
def flush(totals: Any, running: Any) -> None:
    """Move running sums into their totals. Summing in two levels keeps float32 accurate over millions of rows."""
    for row in range(len(running)):
        for column in range(0, running.shape[1], lanes(running)):
            add_to(totals, row, column, load(running, row, column))
            store(running, row, column, splat(running, 0))


@helper
def clear(rows: Any, start: int, end: int) -> None:
    for row in range(start, end):
        for column in range(0, rows.shape[1], lanes(rows)):
            store(rows, row, column, splat(rows, 0))
