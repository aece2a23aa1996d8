"""What the CPU's and the GPU's map kernels do for one cell.

`window` is a `Window.flat`, and `layout` a `KeyLayout.flat`.
"""

import math
from typing import Any

from numba.extending import register_jitable

from linkconv._window import MAX_SPAN

Numbers = tuple[int, ...]
NO_CELL = -(2**62)  # a key that stays below every real one when a window's offsets are added


@register_jitable
def pack(batch: int, x: int, y: int, z: int, layout: Numbers, overhang: int) -> int:
    """A cell's key, or NO_CELL outside the layout's box. The box is taken to start `overhang` cells early."""
    inside = (layout[0] <= batch) & (batch <= layout[4])
    inside &= (layout[1] - overhang <= x) & (x <= layout[5])
    inside &= (layout[2] - overhang <= y) & (y <= layout[6])
    inside &= (layout[3] - overhang <= z) & (z <= layout[7])
    if not inside:
        return NO_CELL
    key = ((batch - layout[0]) << layout[8]) + ((x - layout[1]) << layout[9]) + ((y - layout[2]) << layout[10])
    return key + z - layout[3]


@register_jitable
def unpack(cells: Any, row: int, key: int, layout: Numbers) -> None:
    for column in range(4):
        field = key >> layout[8 + column]
        cells[row, column] = layout[column] + field
        key -= field << layout[8 + column]


@register_jitable
def floor_divide(position: int, divisor: int) -> int:
    """Exact up to `MAX_CELL`, and several times as fast as an integer division."""
    return int(math.floor((position + 0.5) * (1 / divisor)))  # noqa: RUF046  (Numba CUDA's floor gives a float)


@register_jitable
def block_key(coords: Any, row: int, size: int, layout: Numbers) -> int:
    """The key of `floor(cell / size)`."""
    x, y, z = coords[row, 1], coords[row, 2], coords[row, 3]
    if size > 1:
        x, y, z = floor_divide(x, size), floor_divide(y, size), floor_divide(z, size)
    return pack(coords[row, 0], x, y, z, layout, 0)


@register_jitable
def reached_position(position: int, choice: int, axis: int, window: Numbers, period: int, transposed: bool) -> int:
    """Along one axis, the `choice`-th place on the other grid that `position` touches, or NO_CELL."""
    kernel, stride, padding, dilation = window[axis], window[3 + axis], window[6 + axis], window[9 + axis]
    if transposed:
        return position * stride - padding + choice * dilation
    position += padding
    if dilation == 1:  # the usual case needs no search
        last = floor_divide(position, stride)
        return last - choice if position - (last - choice) * stride < kernel else NO_CELL
    for tap in range(choice * period, min(kernel, (choice + 1) * period)):
        if (position - tap * dilation) % stride == 0:
            return (position - tap * dilation) // stride
    return NO_CELL


@register_jitable
def write_reached_keys(
    keys: Any, coords: Any, row: int, window: Numbers, fan_out: Numbers, periods: Numbers, transposed: bool,
    layout: Numbers,
) -> None:  # fmt: skip
    """Fill a row's stretch of `keys` with the cells that it touches, and NO_CELL where it touches fewer."""
    slot = row * fan_out[0] * fan_out[1] * fan_out[2]
    for i in range(fan_out[0]):
        x = reached_position(coords[row, 1], i, 0, window, periods[0], transposed)
        for j in range(fan_out[1]):
            y = reached_position(coords[row, 2], j, 1, window, periods[1], transposed)
            for k in range(fan_out[2]):
                z = reached_position(coords[row, 3], k, 2, window, periods[2], transposed)
                keys[slot] = pack(coords[row, 0], x, y, z, layout, 0)
                slot += 1


@register_jitable
def corner_key(coords: Any, row: int, window: Numbers, layout: Numbers) -> int:
    """The key of the cell under the first tap of a row's window; NO_CELL if the window lies far off the box."""
    x = coords[row, 1] * window[3] - window[6]
    y = coords[row, 2] * window[4] - window[7]
    z = coords[row, 3] * window[5] - window[8]
    return pack(coords[row, 0], x, y, z, layout, MAX_SPAN)


@register_jitable
def column_offset(column: int, window: Numbers, layout: Numbers) -> int:
    """What to add to a corner's key to reach one of the window's columns of taps along z."""
    return ((column // window[1] * window[9]) << layout[9]) + ((column % window[1] * window[10]) << layout[10])


@register_jitable
def lower_bound(keys: Any, key: int) -> int:
    """The first place in sorted `keys` that holds `key` or more."""
    first, last = 0, len(keys)
    while first < last:
        middle = (first + last) >> 1
        if keys[middle] < key:
            first = middle + 1
        else:
            last = middle
    return first
