"""The geometry of a convolution: which input cells an output cell reads."""

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

Triple = tuple[int, int, int]
Size = int | Sequence[int]

MAX_SPAN = 512  # the most cells that a window may span along an axis; keys leave this gap between rows of cells
MAX_STEP = 2**14  # the largest stride, padding or dilation; times any cell, it still fits 64 bits


def per_axis(value: Any) -> tuple:
    """A number three times over, or the items of a sequence, array or tensor."""
    value = value.tolist() if isinstance(value, (np.ndarray, Tensor)) else value
    return tuple(value) if isinstance(value, Sequence) else (value,) * 3


def triple(value: Size, name: str, *, least: int = 1) -> Triple:
    """One whole number, or one for each of x, y and z, as three."""
    if type(value) is int and value >= least:
        return value, value, value
    values = value if type(value) is tuple else per_axis(value)
    if len(values) != 3 or not all(not isinstance(item, float) and item >= least for item in values):
        raise ValueError(f"{name} must be one or three whole numbers of at least {least}, but got {value!r}")
    return operator.index(values[0]), operator.index(values[1]), operator.index(values[2])


class Window(NamedTuple):
    """Cell `o` of the coarse grid reads the fine cells `o * stride - padding + tap * dilation`, as in `conv3d`."""

    kernel: Triple
    stride: Triple = (1, 1, 1)
    padding: Triple = (0, 0, 0)
    dilation: Triple = (1, 1, 1)

    @staticmethod
    def checked(kernel: Size, stride: Size, padding: Size, dilation: Size) -> "Window":
        window = Window(
            triple(kernel, "kernel_size"),
            triple(stride, "stride"),
            triple(padding, "padding", least=0),
            triple(dilation, "dilation"),
        )
        if max(window.span) > MAX_SPAN:
            raise ValueError(f"the kernel spans {window.span} cells; the limit is {MAX_SPAN} along each axis")
        if max(window.flat) > MAX_STEP:
            raise ValueError(f"stride, padding and dilation may be at most {MAX_STEP}, but got {window}")
        return window

    @staticmethod
    def centred(kernel: Size, dilation: Size = 1) -> "Window":
        """The window of `padding="same"`: an even span reaches one cell further towards larger coordinates."""
        window = Window.checked(kernel, 1, 0, dilation)
        x, y, z = window.span
        return Window(window.kernel, window.stride, ((x - 1) // 2, (y - 1) // 2, (z - 1) // 2), window.dilation)

    @staticmethod
    def from_flat(numbers: Sequence[int]) -> "Window":
        return Window(*((numbers[i], numbers[i + 1], numbers[i + 2]) for i in range(0, 12, 3)))

    @property
    def flat(self) -> tuple[int, ...]:
        """Twelve numbers: the form that ops and kernels take."""
        return self.kernel + self.stride + self.padding + self.dilation

    @property
    def span(self) -> list[int]:
        return [self.dilation[axis] * (self.kernel[axis] - 1) + 1 for axis in range(3)]

    @property
    def taps(self) -> int:
        return self.kernel[0] * self.kernel[1] * self.kernel[2]

    @property
    def periods(self) -> tuple[int, ...]:
        """Of the taps along an axis, every n-th can land on a given fine cell."""
        return tuple(s // math.gcd(s, d) for s, d in zip(self.stride, self.dilation, strict=True))

    def fan_out(self, transposed: bool) -> tuple[int, ...]:
        """The most cells of the other grid that one cell touches, along each axis."""
        return self.kernel if transposed else tuple(-(-k // p) for k, p in zip(self.kernel, self.periods, strict=True))

    def output_shape(self, shape: Triple, transposed: bool, output_padding: Triple = (0, 0, 0)) -> Triple:
        """The output grid of dense `conv3d` or `conv_transpose3d`."""
        axes = zip(shape, self.span, self.stride, self.padding, output_padding, strict=True)
        x, y, z = [
            (size - 1) * stride - 2 * padding + span + extra
            if transposed
            else (size + 2 * padding - span) // stride + 1
            for size, span, stride, padding, extra in axes
        ]
        if min(x, y, z) < 1:
            raise ValueError(f"a grid of shape {shape} is too small for {self}")
        return x, y, z
