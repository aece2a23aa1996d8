"""Sparse convolution as a matrix product whose left side is gathered on the fly, through the neighbour table.

Sums are float32 and have one owner each, so results repeat bit for bit. Offsets are 64-bit throughout.
"""

import triton
import triton.language as tl


@triton.jit
def convolve(
    out: tl.tensor, features: tl.tensor, weight: tl.tensor, table: tl.tensor, rows: int, taps: int, mirrored: int,
    C_IN: tl.constexpr, C_OUT: tl.constexpr, TILE_ROWS: tl.constexpr, TILE_IN: tl.constexpr, TILE_OUT: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:  # fmt: skip
    """A program makes one tile of output rows and channels."""
    row = tl.program_id(0).to(tl.int64) * TILE_ROWS + tl.arange(0, TILE_ROWS)
    column = tl.program_id(1) * TILE_OUT + tl.arange(0, TILE_OUT)
    total = tl.zeros((TILE_ROWS, TILE_OUT), tl.float32)
    for tap in range(taps):
        source = tl.load(table + tap * rows + row, mask=row < rows, other=-1)
        if tl.max(source, 0) >= 0:  # skip the taps that no row of this tile has
            matrix = weight + tl.where(mirrored != 0, taps - 1 - tap, tap) * (C_IN * C_OUT)
            for first in range(0, C_IN, TILE_IN):
                channel = first + tl.arange(0, TILE_IN)
                left = tl.load(
                    features + source.to(tl.int64)[:, None] * C_IN + channel[None, :],
                    mask=(source >= 0)[:, None] & (channel < C_IN)[None, :],
                    other=0.0,
                )
                right = tl.load(
                    matrix + channel[:, None] * C_OUT + column[None, :],
                    mask=(channel < C_IN)[:, None] & (column < C_OUT)[None, :],
                    other=0.0,
                )
                total = tl.dot(left, right, total, input_precision=PRECISION)
    inside = (row < rows)[:, None] & (column < C_OUT)[None, :]
    tl.store(out + row[:, None] * C_OUT + column[None, :], total.to(out.dtype.element_ty), mask=inside)


@triton.jit
def correlate(
    totals: tl.tensor, features: tl.tensor, grad: tl.tensor, table: tl.tensor, rows: int, taps: int, run_rows: int,
    C_IN: tl.constexpr, C_OUT: tl.constexpr, TILE_ROWS: tl.constexpr, TILE_IN: tl.constexpr, TILE_OUT: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:  # fmt: skip
    """A program sums one tile of one tap's matrix over one run of rows. Taps vary fastest, to share the rows' cache."""
    tap, run, across = tl.program_id(0).to(tl.int64), tl.program_id(2).to(tl.int64), (C_OUT + TILE_OUT - 1) // TILE_OUT
    channel = tl.program_id(1) // across * TILE_IN + tl.arange(0, TILE_IN)
    column = tl.program_id(1) % across * TILE_OUT + tl.arange(0, TILE_OUT)
    total = tl.zeros((TILE_IN, TILE_OUT), tl.float32)
    for first in range(run * run_rows, tl.minimum((run + 1) * run_rows, rows), TILE_ROWS):
        row = first + tl.arange(0, TILE_ROWS).to(tl.int64)
        source = tl.load(table + tap * rows + row, mask=row < rows, other=-1)
        if tl.max(source, 0) >= 0:
            left = tl.load(
                features + source.to(tl.int64)[:, None] * C_IN + channel[None, :],
                mask=(source >= 0)[:, None] & (channel < C_IN)[None, :],
                other=0.0,
            )
            right = tl.load(
                grad + row[:, None] * C_OUT + column[None, :],
                mask=(source >= 0)[:, None] & (column < C_OUT)[None, :],
                other=0.0,
            )
            total = tl.dot(tl.trans(left), right, total, input_precision=PRECISION)
    matrix = totals + (run * taps + tap) * (C_IN * C_OUT)
    inside = (channel < C_IN)[:, None] & (column < C_OUT)[None, :]
    tl.store(matrix + channel[:, None] * C_OUT + column[None, :], total, mask=inside)
