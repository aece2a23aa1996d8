"""Packs a cell (batch, x, y, z) into one int64 key, so that keys sort as cells do and a step in space is a sum."""

from collections.abc import Sequence
from typing import NamedTuple

from linkconv._window import MAX_SPAN, Window

KEY_BITS = 62
MAX_CELL = 2**48
FURTHEST = 2.0**53  # cells are cut off here, to be refused later
NOT_FINITE = 2**60  # the cell of a NaN or infinite point, so that learning the extent also finds those


class KeyLayout(NamedTuple):
    """The box of cells that keys can name, and where each column's bits start. All three have four entries."""

    low: tuple[int, ...]
    high: tuple[int, ...]
    shifts: tuple[int, ...]

    @staticmethod
    def covering(low: Sequence[int], high: Sequence[int]) -> "KeyLayout":
        extent = [last - first + 1 for first, last in zip(low, high, strict=True)]
        # The spare cells keep a window that overhangs one row of cells from reaching into the next.
        x_bits, y_bits, z_bits = ((size + MAX_SPAN).bit_length() for size in extent[1:])
        layout = KeyLayout(tuple(low), tuple(high), (x_bits + y_bits + z_bits, y_bits + z_bits, z_bits, 0))
        if layout.bits > KEY_BITS or max(map(abs, (*low, *high))) >= MAX_CELL:
            raise ValueError(
                f"the voxels of {extent[0]} cloud(s) span {extent[1]} x {extent[2]} x {extent[3]} cells from "
                f"{tuple(low[1:])}, more than a {KEY_BITS}-bit key can tell apart: move each cloud to its own origin, "
                "crop stray points or use larger voxels"
            )
        return layout

    @property
    def bits(self) -> int:
        return self.shifts[0] + (self.high[0] - self.low[0]).bit_length()

    @property
    def flat(self) -> tuple[int, ...]:
        """Twelve numbers: the form that kernels take."""
        return self.low + self.high + self.shifts

    def through(self, window: Window, transposed: bool, shape: Sequence[int] | None = None) -> "KeyLayout":
        """The layout of the cells that this box reaches through a window, within a grid of `shape`."""
        low, high = list(self.low), list(self.high)
        for axis, (span, stride, padding) in enumerate(zip(window.span, window.stride, window.padding, strict=True), 1):
            if transposed:
                low[axis], high[axis] = low[axis] * stride - padding, high[axis] * stride - padding + span - 1
            else:
                low[axis], high[axis] = -((span - 1 - padding - low[axis]) // stride), (high[axis] + padding) // stride
            if shape is not None:
                low[axis], high[axis] = max(low[axis], 0), min(high[axis], shape[axis - 1] - 1)
        return KeyLayout.covering(low, high)
