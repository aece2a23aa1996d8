from typing import Any

import numpy as np
from torch import Tensor

from rangeview._cpu.parts import parts_for
from rangeview._jit import contains, pair_overlap, read_box
from rangeview._launch import share, threaded

RUN = 64  # points in a row of a scan lie close together, so a run of them can skip most boxes at once


def box_overlap(out: Tensor, a: Tensor, b: Tensor, kind: int, paired: bool) -> None:
    _overlaps(parts_for(out.numel(), 1000), out, a, b, kind, paired)


def points_in_boxes(
    first: Tensor, counts: Tensor, points: Tensor, batch: Tensor, frames: Tensor, box_batch: Tensor
) -> None:
    parts = parts_for(len(points), 4000)
    partial = counts.new_zeros(parts, len(frames))
    _find_boxes(parts, first, partial, points, batch, frames, box_batch, np.empty((parts, 4, RUN)))
    counts += partial.sum(0)


@threaded
def _overlaps(part: int, parts: int, out: Any, a: Any, b: Any, kind: int, paired: bool) -> None:
    start, end = share(len(a), part, parts)
    for row in range(start, end):
        box = read_box(a, row)
        for column in range(out.shape[1]):
            out[row, column] = pair_overlap(box, read_box(b, row if paired else column), kind)


@threaded
def _find_boxes(
    part: int, parts: int, first: Any, counts: Any, points: Any, batch: Any, frames: Any, box_batch: Any, scratch: Any
) -> None:
    part_start, part_end = share(len(points), part, parts)
    xs, ys, zs = scratch[part, 0], scratch[part, 1], scratch[part, 2]
    for start in range(part_start, part_end, RUN):
        end = min(start + RUN, part_end)
        low_x, low_y, high_x, high_y = np.inf, np.inf, -np.inf, -np.inf
        low_cloud = high_cloud = batch[start]
        for row in range(start, end):
            xs[row - start], ys[row - start], zs[row - start] = points[row, 0], points[row, 1], points[row, 2]
            low_x, high_x = min(low_x, points[row, 0]), max(high_x, points[row, 0])
            low_y, high_y = min(low_y, points[row, 1]), max(high_y, points[row, 1])
            low_cloud, high_cloud = min(low_cloud, batch[row]), max(high_cloud, batch[row])
        owners, clouds = first[start:end], batch[start:end]
        for box in range(len(frames)):
            f, cloud, count = frames[box], box_batch[box], 0
            gap = max(max(low_x - f[0], f[0] - high_x), max(low_y - f[1], f[1] - high_y))
            if gap <= f[3] + f[4] and low_cloud <= cloud <= high_cloud:
                frame = f[0], f[1], f[2], f[3], f[4], f[5], f[6], f[7]  # in registers, so that the loop vectorises
                for i in range(len(owners)):
                    inside = contains(frame, xs[i], ys[i], zs[i]) & (clouds[i] == cloud)
                    owners[i] = box if inside & (owners[i] < 0) else owners[i]
                    count += inside
                counts[part, box] += count
