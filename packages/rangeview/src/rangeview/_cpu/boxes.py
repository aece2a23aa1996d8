from typing import Any

import numpy as np
from torch import Tensor

from rangeview._cpu.parts import parts_for
from rangeview._launch import share, threaded
from rangeview._overlap import contains, pair_overlap, read_box

RUN = 32  # points in a row of a scan lie close together, so a run of them can skip most boxes at once


def box_overlap(out: Tensor, a: Tensor, b: Tensor, kind: int, paired: bool) -> None:
    _overlaps(parts_for(out.numel(), 1000), out, a, b, kind, paired)


def points_in_boxes(
    first: Tensor, counts: Tensor, points: Tensor, batch: Tensor, frames: Tensor, box_batch: Tensor
) -> None:
    parts = parts_for(len(points), 4000)
    partial = counts.new_zeros(parts, len(frames))
    _find_boxes(parts, first, partial, points, batch, frames, box_batch)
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
    part: int, parts: int, first: Any, counts: Any, points: Any, batch: Any, frames: Any, box_batch: Any
) -> None:
    part_start, part_end = share(len(points), part, parts)
    for start in range(part_start, part_end, RUN):
        end = min(start + RUN, part_end)
        low_x, low_y, high_x, high_y = np.inf, np.inf, -np.inf, -np.inf
        low_cloud = high_cloud = batch[start]
        for row in range(start, end):
            low_x, high_x = min(low_x, points[row, 0]), max(high_x, points[row, 0])
            low_y, high_y = min(low_y, points[row, 1]), max(high_y, points[row, 1])
            low_cloud, high_cloud = min(low_cloud, batch[row]), max(high_cloud, batch[row])
        for box in range(len(frames)):
            frame = frames[box]
            gap = max(max(low_x - frame[0], frame[0] - high_x), max(low_y - frame[1], frame[1] - high_y))
            if gap <= frame[3] + frame[4] and low_cloud <= box_batch[box] <= high_cloud:
                for row in range(start, end):
                    if batch[row] == box_batch[box] and contains(frame, points[row, 0], points[row, 1], points[row, 2]):
                        counts[part, box] += 1
                        if first[row] < 0:
                            first[row] = box
