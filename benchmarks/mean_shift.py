"""Mean shift and fusion of synthetic boxes' corners, beside two vectorised torch forms."""

from collections.abc import Iterator
from functools import partial

import torch
from scipy.spatial import cKDTree
from torch import Tensor
from torch.nn import functional

from benchmarks.harness import WRITTEN, Bench, Peer, Row, assert_close
from benchmarks.nms_rotated import proposals
from rangeview import box_corners, fuse, mean_shift

BIN = 0.5


def in_torch(centers: Tensor, corners: Tensor, sigmas: Tensor, dense: bool) -> tuple[Tensor, Tensor]:
    """Bins are found in a `dense` table over the scene, or else by sorting."""
    origin = (centers.min() / BIN).floor() - 1
    side = int(centers.max() / BIN - origin) + 3
    steps = torch.tensor([x * side + y for x in (-1, 0, 1) for y in (-1, 0, 1)], device=centers.device)
    means, counts, merges = centers, torch.ones_like(sigmas), []
    for iteration in range(4):
        cells = ((means / BIN).floor() - origin).long()
        wanted = cells[:, 0] * side + cells[:, 1]
        if dense:
            keys = wanted.bincount().nonzero()[:, 0]
            table = keys.new_full((side * side,), -1).index_copy_(0, keys, torch.arange(len(keys), device=keys.device))
            parents = table.index_select(0, wanted)
        else:
            keys, parents = wanted.unique(return_inverse=True)
        merges.append(parents)
        if iteration == 3:
            break
        sums = means.new_zeros(2, len(keys)).index_add_(1, parents, means.T * counts)
        counts = counts.new_zeros(len(keys)).index_add_(0, parents, counts)
        means, around = (sums / counts).T, keys[:, None] + steps
        near = table[around] if dense else torch.searchsorted(keys, around).clamp(max=len(keys) - 1)
        others = functional.embedding(near.clamp(min=0), means.contiguous())
        weights = (
            (keys[near] == around) * counts[near] * (-(others - means[:, None]).square().sum(2) / (2 * BIN**2)).exp()
        )
        means = (weights[..., None] * others).sum(1) / weights.sum(1, keepdim=True)
    cluster, weights = merges[3][merges[2][merges[1]]].index_select(0, merges[0]), sigmas**-2
    totals = weights.new_zeros(len(keys)).index_add_(0, cluster, weights)
    sums = corners.new_zeros(8, len(keys)).index_add_(1, cluster, corners.T * weights)
    return (sums / totals).T, totals.rsqrt()


def peers(centers: Tensor, corners: Tensor, sigmas: Tensor) -> list[Peer]:
    def check(ours, theirs):  # of the fused corners, in any order
        if len(centers) <= 20_000:
            assert_close(ours[0].sort(0).values, theirs[0].sort(0).values, 1e-3)
        else:  # float32 then moves a few means across a bin's edge
            for one, other in (ours, theirs), (theirs, ours):
                assert (cKDTree(one[0].cpu()).query(other[0].cpu())[0] < 0.01).mean() > 0.99

    return [
        Peer(f"plain torch, {name}", WRITTEN, partial(in_torch, centers, corners, sigmas, dense), check)
        for name, dense in (("dense table", True), ("sorted bins", False))
    ]


def run(bench: Bench) -> Iterator[Row]:
    for count, objects, target in ((20_000, 100, 5), (1000, 20, None), (400_000, 2000, None)):
        boxes = proposals(count, objects).to(bench.device)
        centers, corners = boxes[:, :2].contiguous(), box_corners(boxes)[:, :4, :2].flatten(1)
        yield _race(bench, centers, corners, torch.rand(count, device=bench.device) + 0.1, target)


def _race(bench, centers, corners, sigmas, target):
    def ours():
        return fuse(corners, sigmas, mean_shift(centers))

    work = f"mean shift and fusion, {len(centers):,} boxes"
    return bench.versus(work, ours, peers(centers, corners, sigmas), target)
