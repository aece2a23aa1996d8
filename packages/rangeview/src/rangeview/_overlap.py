"""The geometry of boxes, for every back end. A box is a tuple of seven numbers, or of seven tensors."""

from typing import Any

import numpy as np

from rangeview._scalars import cos, formula, select, sin

BEV, VOLUME, HULL, ALIGNED = range(4)  # bird's-eye-view and 3D IoU; GIoU in a convex hull and in an aligned box


@formula
def read_box(boxes: Any, row: int) -> tuple:
    box, wide = boxes[row], np.float64
    return wide(box[0]), wide(box[1]), wide(box[2]), wide(box[3]), wide(box[4]), wide(box[5]), wide(box[6])


@formula
def may_touch(a: tuple, b: tuple) -> Any:
    """False only if the circles around the boxes, in bird's-eye view, are apart."""
    dx, dy = b[0] - a[0], b[1] - a[1]
    return 2 * (dx * dx + dy * dy) <= a[3] * a[3] + a[4] * a[4] + b[3] * b[3] + b[4] * b[4]


@formula
def pair_overlap(a: tuple, b: tuple, kind: int) -> float:
    """`overlap` on numbers, with a short cut."""
    return overlap(a, b, kind, 1e-14) if kind >= HULL or may_touch(a, b) else 0.0


@formula
def overlap(a: tuple, b: tuple, kind: int, rounding: float) -> Any:
    """IoU or GIoU. A shared area below `rounding` times a's is noise, and counts as none."""
    dx, dy, dz = b[0] - a[0], b[1] - a[1], b[2] - a[2]
    cos_a, sin_a, turn = cos(a[6]), sin(a[6]), b[6] - a[6]
    seen_from_a = (cos_a * dx + sin_a * dy, cos_a * dy - sin_a * dx, b[3] / 2, b[4] / 2, cos(turn), sin(turn))
    size_a, size_b = a[3] * a[4], b[3] * b[4]
    shared = _shared_area(a[3] / 2, a[4] / 2, seen_from_a)
    shared = select((shared > rounding * size_a) & (size_a * size_b > 0), shared, 0.0)
    if kind != BEV:
        shared = shared * _larger(_smaller(a[5] / 2, dz + b[5] / 2) + _smaller(a[5] / 2, b[5] / 2 - dz), 0.0)
        size_a, size_b = size_a * a[5], size_b * b[5]
    union = size_a + size_b - shared
    iou = _ratio(shared, union)
    iou = select(iou > 1, 1.0, iou)
    if kind < HULL:
        return iou
    if kind == HULL:
        footprint = _hull_area(a[3] / 2, a[4] / 2, seen_from_a)
    else:
        reach_a, reach_b = _reach(a), _reach(b)
        footprint = _span(reach_a[0], reach_b[0], dx) * _span(reach_a[1], reach_b[1], dy)
    enclosure = footprint * _span(a[5] / 2, b[5] / 2, dz)
    return iou - _ratio(enclosure - union, enclosure)


@formula
def contains(frame: Any, x: Any, y: Any, z: Any) -> Any:
    """`frame` is a box's centre, half sizes, and the cosine and sine of its yaw."""
    dx, dy = x - frame[0], y - frame[1]
    along, across = frame[6] * dx + frame[7] * dy, frame[6] * dy - frame[7] * dx
    return (abs(along) <= frame[3]) & (abs(across) <= frame[4]) & (abs(z - frame[2]) <= frame[5])


@formula
def _shared_area(half_x: Any, half_y: Any, other: tuple) -> Any:
    """The area that a centred, upright rectangle shares with another.

    Clamping the other's outline into the first gives a loop around just the shared part, whose area is ∮ x dy. No
    crossing has to be found or classified, so shared edges and corners are no special cases.
    """
    x, y, half_length, half_width, c, s = other
    area = 0.0
    along, across = (c * half_length, s * half_length), (-s * half_width, c * half_width)
    for _ in range(4):
        x0, y0, dx, dy = x + along[0] - across[0], y + along[1] - across[1], 2 * across[0], 2 * across[1]
        low, high, cut_start, cut_end = _clamp_segment(y0, dy, half_y)
        left, right, flat_start, flat_end = _clamp_segment(x0 + cut_start * dx, (1 - cut_start - cut_end) * dx, half_x)
        area = area + (high - low) * (left + right + (right - left) * (flat_end - flat_start))
        along, across = across, (-along[0], -along[1])
    return area / 2


@formula
def _clamp_segment(start: Any, step: Any, limit: Any) -> tuple:
    """The ends of a segment, clamped to ±limit, and the shares of it that were cut off at each."""
    end = start + step
    first, last = _smaller(_larger(start, -limit), limit), _smaller(_larger(end, -limit), limit)
    step = select(first == last, 1.0, step)  # then the shares do not matter
    return first, last, (first - start) / step, (end - last) / step


@formula
def _hull_area(half_x: Any, half_y: Any, other: tuple) -> Any:
    """The area of the convex hull of a centred, upright rectangle and another.

    Going round, the two rectangles' sides alternate. In the direction that a side faces, the hull has either that
    side or a corner of the other rectangle.
    """
    x, y, length, width, c, s = other
    swap = c * s < 0  # rename the other's sides, so that its yaw is within 0 to 90°
    length, width = select(swap, width, length), select(swap, length, width)
    c, s = select(swap, s, c), select(swap, -c, s)
    sign = select(c + s < 0, -1.0, 1.0)
    c, s = sign * c, sign * s
    area = 0.0
    for _ in range(4):
        corner_x, corner_y = x + c * length + s * width, y + s * length - c * width
        next_x, next_y = x + c * length - s * width, y + s * length + c * width
        ours = half_x >= corner_x
        x0, y0 = select(ours, half_x, corner_x), select(ours, -half_y, corner_y)
        x1, y1 = select(ours, half_x, corner_x), select(ours, half_y, corner_y)
        ours = c * half_x + s * half_y >= c * x + s * y + length
        x2, y2 = select(ours, half_x, corner_x), select(ours, half_y, corner_y)
        x3, y3 = select(ours, half_x, next_x), select(ours, half_y, next_y)
        ours = half_y >= next_y
        x4, y4 = select(ours, half_x, next_x), select(ours, half_y, next_y)
        area = area + (x0 * y1 - x1 * y0) + (x1 * y2 - x2 * y1) + (x2 * y3 - x3 * y2) + (x3 * y4 - x4 * y3)
        x, y, half_x, half_y, length, width = y, -x, half_y, half_x, width, length  # turn the scene by 90°
    return area / 2


@formula
def _reach(box: tuple) -> tuple:
    """Half the sides of the axis-aligned rectangle around a footprint."""
    c, s = abs(cos(box[6])), abs(sin(box[6]))
    return (c * box[3] + s * box[4]) / 2, (s * box[3] + c * box[4]) / 2


@formula
def _span(half_a: Any, half_b: Any, distance: Any) -> Any:
    return _larger(half_a, half_b + distance) + _larger(half_a, half_b - distance)


@formula
def _ratio(part: Any, whole: Any) -> Any:
    return part / select(whole > 0, whole, 1.0)


@formula
def _smaller(a: Any, b: Any) -> Any:
    return select(a <= b, a, b)


@formula
def _larger(a: Any, b: Any) -> Any:
    return select(a >= b, a, b)
