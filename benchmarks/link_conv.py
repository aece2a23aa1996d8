"""`link_conv` as the recipes call it, beside the better of two plain torch forms.

A row is the calls of all four stages of one network. Both sides build their block maps inside the timing.
"""

import sys
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from benchmarks.harness import Bench, Row, with_backward
from benchmarks.peers import link_peers, plain_link
from linkconv import SparseTensor, link_conv, sparse_conv3d, voxelize


class Form(NamedTuple):
    kernel: str
    block_range: int
    block_size: int
    groups: int
    channels: tuple[int, ...]  # of each stage

    def __str__(self) -> str:
        widths = f"{self.channels[0]}" + f" to {self.channels[-1]}" * (len(set(self.channels)) > 1)
        groups = f" in {self.groups} groups" * (self.groups > 1)
        return f"{self.kernel} {self.block_range}×{self.block_size}, {widths} channels{groups}"


# Written out, as the op benchmarks run without lidar-models. A test holds them equal to the recipes'.
FORMS = {
    "link-semantickitti": Form("cos_x", 2, 3, 1, (64, 64, 64, 64)),
    "link-cos-semantickitti": Form("cos", 3, 7, 2, (64, 64, 64, 64)),
    "link-encoder-cos-semantickitti": Form("cos", 3, 5, 2, (64, 64, 64, 64)),
    "link-centerpoint-nuscenes": Form("cos", 3, 7, 2, (16, 32, 64, 128)),
}
FORWARD, BOTH = "forward", "forward + backward"


def run(bench: Bench) -> Iterator[Row]:
    for recipe, form in FORMS.items():
        yield from _case(bench, f"`link_conv` in `{recipe}`, {form}", form, stages(bench, recipe), memory=True)
    small = Form("cos", 3, 7, 1, (20,))
    yield from _case(bench, f"`link_conv` on 1,000 voxels, {small}", small, [bench.cells(0.05)[:1000]], targets=False)


def headline(bench: Bench) -> Iterator[Row]:
    for recipe, form in FORMS.items():
        yield from _case(bench, f"`link_conv` in `{recipe}`, {form}", form, stages(bench, recipe))


def stages(bench: Bench, recipe: str) -> list[Tensor]:
    """The cells of the scan at each stage of a recipe's network."""
    if "centerpoint" not in recipe:  # the segmenters halve their 5 cm voxels before each stage
        cells = bench.cells(0.05)
        return [(cells // cells.new_tensor([1, stride, stride, stride])).unique(dim=0) for stride in (2, 4, 8, 16)]
    x = voxelize(bench.points, (0.075, 0.075, 0.2), batch=bench.batch, bounds=(-54, -54, -5, 54, 54, 3))[0]
    levels = [SparseTensor(x.features[:, :1], x.coords, (1440, 1440, 41))]
    for padding in 1, 1, (1, 1, 0):
        levels.append(sparse_conv3d(levels[-1], x.features.new_ones(3, 3, 3, 1, 1), stride=2, padding=padding))
    return [level.coords for level in levels]


def _case(bench, name, form, levels, *, targets=True, memory=False) -> Iterator[Row]:
    calls, learned = [], []
    for coords, channels in zip(levels, form.channels, strict=True):
        features = torch.randn(len(coords), channels, device=bench.device, requires_grad=True)
        frequencies = (torch.rand(channels // form.groups, 3, device=bench.device) - 0.5).requires_grad_()
        calls.append((features, coords, frequencies))
        learned += features, frequencies

    def ours():
        options = {"block_size": form.block_size, "block_range": form.block_range, "kernel": form.kernel}
        return [link_conv(SparseTensor(*call[:2]), call[2], **options).features for call in calls]

    def plainly(summing):
        return [plain_link(*call, form.block_size, form.block_range, form.kernel, summing) for call in calls]

    speed_targets = {FORWARD: None, BOTH: 5} if bench.on_gpu else {FORWARD: 8, BOTH: 8}
    for title, wrap in (FORWARD, torch.no_grad()), (BOTH, partial(with_backward, inputs=learned)):
        peers = [peer.wrapped(wrap) for peer in link_peers(plainly)]
        yield bench.versus(f"{name}, {title}", wrap(ours), peers, speed_targets[title] if targets else None)
        if memory and (bench.on_gpu or sys.platform == "linux"):
            least, leanest = min((bench.peak_megabytes(peer.work), str(peer)) for peer in peers)
            peak = bench.peak_megabytes(wrap(ours))
            yield Row("… its peak memory", peak, leanest, least, None if bench.on_gpu else 3, "MB")
