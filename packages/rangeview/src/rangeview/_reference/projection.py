import math

import torch
from torch import Tensor
from torch.nn import functional

from rangeview._checks import check_projection_indices, precise

VOTES_AT_ONCE = 1 << 22


def project(
    index: Tensor,
    pixel: Tensor,
    ranges: Tensor,
    points: Tensor,
    batch: Tensor,
    laser: Tensor,
    table: tuple,
    view: tuple,
) -> None:
    (x, y, z), (left, span, width, max_range), beams = points[:, :3].unbind(1), view, points.new_tensor(table)
    ranges.copy_((x * x + y * y + z * z).sqrt())
    turned = (left - torch.atan2(y, x) / math.tau) % 1
    rows = torch.searchsorted(-((beams[1:] + beams[:-1]) / 2).deg2rad().sin(), -z / ranges)
    rows = torch.where(laser < 0, rows, laser) if len(laser) else rows
    rows = rows + batch * len(table) if len(batch) else rows
    seen = (turned <= span) & (ranges > 0) & (ranges <= max_range)
    pixel.copy_(torch.where(seen, rows * width + (turned * (width / span)).long().clamp(max=width - 1), -1))

    nearest = ranges.new_full((index.numel() + 1,), math.inf).scatter_reduce_(0, pixel + 1, ranges, "amin")
    winners = (seen & (ranges == nearest[pixel + 1])).nonzero()[:, 0]
    first = torch.full_like(nearest, -1, dtype=torch.int32)  # Apple's GPUs have no 64-bit minimum
    index.view(-1).copy_(first.scatter_reduce_(0, pixel[winners], winners.int(), "amin", include_self=False)[:-1])


def laser_ids(points: Tensor, batch: Tensor, clouds: int, sines: Tensor, tolerance: float) -> Tensor:
    ids, distances = batch.new_full((len(points),), -1), points[:, :3].norm(dim=1)
    rows = distances.nonzero()[:, 0]
    cloud, order = (batch[rows] if len(batch) else torch.zeros_like(rows)).sort(stable=True)
    rows = rows[order]
    x, y, z = precise(points[rows, :3]).unbind(1)
    last_x, last_y = x.roll(1), y.roll(1)
    rings = ((last_y < 0) & (y >= 0) & (last_x * y > last_y * x)).cumsum(0)
    rings = rings - rings[torch.searchsorted(cloud, cloud)]
    expected = functional.pad(sines, (0, 1), value=math.inf)[rings.clamp(max=len(sines))]
    excess = z.new_zeros(clouds).index_add_(0, cloud, (z / distances[rows] - expected).abs() - tolerance)
    return ids.index_put_((rows,), torch.where(excess[cloud] > 0, -1, rings))


def take_rows(rows: Tensor, index: Tensor, fill: float) -> Tensor:
    if not index.is_cuda:  # there `index_select` has an assertion, which does not make the host wait
        check_projection_indices(index, len(rows))
    return select_rows(rows, index, fill)


def select_rows(rows: Tensor, index: Tensor, fill: float) -> Tensor:
    return torch.cat([rows.new_full((1, rows.shape[1]), fill), rows]).index_select(0, index + 1)


def vote(
    pixel: Tensor, ranges: Tensor, range_image: Tensor, labels: Tensor, scales: Tensor, neighbours: int, cutoff: float,
    wraps: bool,
) -> Tensor:  # fmt: skip
    step = VOTES_AT_ONCE // max(scales.numel(), neighbours**2)
    blocks = zip(pixel.split(step), ranges.split(step), strict=True)
    return torch.cat([_vote(*block, range_image, labels, scales, neighbours, cutoff, wraps) for block in blocks])


def _vote(
    pixel: Tensor, ranges: Tensor, range_image: Tensor, labels: Tensor, scales: Tensor, neighbours: int, cutoff: float,
    wraps: bool,
) -> Tensor:  # fmt: skip
    _, height, width = labels.shape
    steps, own = torch.arange(len(scales), device=pixel.device) - len(scales) // 2, pixel.clamp(min=0)[:, None, None]
    y, x = own // width % height + steps[:, None], own % width + steps
    outside = (y < 0) | (y >= height) | (((x < 0) | (x >= width)) & (not wraps))
    around = ((own // (height * width) * height + y % height) * width + x % width).flatten(1)
    gaps = (range_image.flatten()[around] - ranges[:, None]).abs() * scales.flatten()
    gaps[:, scales.numel() // 2] = 0
    gaps, order = (part[:, :neighbours] for part in gaps.masked_fill(outside.flatten(1), math.inf).sort(stable=True))
    voters = labels.flatten()[around.gather(1, order)]
    voters = voters.masked_fill((gaps > cutoff) | gaps.isinf() | (voters < 0), -1).sort().values
    votes = (voters[:, :, None] == voters[:, None]).sum(2) * (voters >= 0)
    return voters.gather(1, votes.argmax(1, keepdim=True))[:, 0].masked_fill(pixel < 0, -1)
