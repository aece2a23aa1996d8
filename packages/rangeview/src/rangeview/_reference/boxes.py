import torch
from torch import Tensor

from rangeview._dispatch import precise
from rangeview._overlap import contains, overlap

PAIRS_AT_ONCE = 1 << 20


def overlap_of(a: Tensor, b: Tensor, kind: int, paired: bool) -> Tensor:
    a, b = precise(a if paired else a[:, None]), precise(b)
    return overlap(a.unbind(-1), b.unbind(-1), kind, 40 * torch.finfo(a.dtype).eps)


def box_overlap(out: Tensor, a: Tensor, b: Tensor, kind: int, paired: bool) -> None:
    for rows in _blocks(*out.shape):
        out[rows] = overlap_of(a[rows], b[rows] if paired else b, kind, paired).view_as(out[rows])


def points_in_boxes(
    first: Tensor, counts: Tensor, points: Tensor, batch: Tensor, frames: Tensor, box_batch: Tensor
) -> None:
    for rows in _blocks(len(points), len(frames)):
        inside = contains(frames.T, *precise(points[rows, :3]).split(1, dim=1)) & (batch[rows, None] == box_batch)
        first[rows] = torch.where(inside.any(1), inside.byte().argmax(1), -1)
        counts += inside.sum(0)


def _blocks(rows: int, columns: int) -> list[slice]:
    step = PAIRS_AT_ONCE // max(columns, 1) + 1
    return [slice(start, start + step) for start in range(0, rows if columns else 0, step)]
