"""spconv's formulas for the shape of a layer's output. Its ops on indice pairs have no counterpart."""

from collections.abc import Sequence

from linkconv._window import Window
from linkconv.compat.spconv.core import ConvAlgo as ConvAlgo
from linkconv.compat.spconv.core import in_3d

Sizes = Sequence[int]


def window_of(kernel_size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes) -> Window:
    """linkconv's window for a 1D, 2D or 3D layer."""
    return Window.checked(in_3d(kernel_size, 1), in_3d(stride, 1), in_3d(padding, 0), in_3d(dilation, 1))


def get_conv_output_size(
    input_size: Sizes, kernel_size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes
) -> list[int]:
    """The spatial shape after a strided convolution or pooling."""
    shape = window_of(kernel_size, stride, padding, dilation).output_shape(in_3d(input_size, 1), False)
    return list(shape[-len(input_size) :])


def get_deconv_output_size(
    input_size: Sizes, kernel_size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, output_padding: Sizes
) -> list[int]:
    """The spatial shape after a transposed convolution. Unlike torch, spconv leaves the dilation out of it."""
    window = window_of(kernel_size, stride, padding, [1])
    return list(window.output_shape(in_3d(input_size, 1), True, in_3d(output_padding, 0))[-len(input_size) :])
