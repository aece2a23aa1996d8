"""`link_conv` beside the better of two plain torch forms. Both sides build their maps inside the timing."""

import sys
from collections.abc import Iterator
from functools import partial

import torch

from benchmarks.harness import Bench, Row, check_agreement, with_backward
from benchmarks.peers import LINK_FORMS, plain_link
from linkconv import SparseTensor, link_conv


def run(bench: Bench) -> Iterator[Row]:
    coords = bench.cells(0.05)
    targets = (None, 5, None) if bench.on_gpu else (8, 8, 3)
    yield from _case(bench, "`link_conv`, 64 channels, 5 cm, cos 3×7", coords, 64, 1, 7, 3, "cos", targets)
    yield from _case(bench, "the same in 2 groups", coords, 64, 2, 7, 3, "cos", targets)
    yield from _case(bench, "`link_conv`, 64 channels, 5 cm, cos_x 2×3", coords, 64, 1, 3, 2, "cos_x")
    yield from _case(bench, "`link_conv`, 20 channels, 1,000 voxels", coords[:1000], 20, 1, 7, 3, "cos")


def _case(bench, name, coords, channels, groups, size, reach, kernel, targets=None) -> Iterator[Row]:
    features = torch.randn(len(coords), channels, device=bench.device, requires_grad=True)
    frequencies = (torch.rand(channels // groups, 3, device=bench.device) - 0.5).requires_grad_()

    def ours():
        x = SparseTensor(features, coords)
        return link_conv(x, frequencies, block_size=size, block_range=reach, kernel=kernel).features

    forms = {
        f"plain torch, {form}": partial(plain_link, features, coords, frequencies, size, reach, kernel, form)
        for form in LINK_FORMS
    }
    for form in forms.values():
        check_agreement(ours, form, 1e-3)
    passes = {
        "forward": torch.no_grad(),
        "forward + backward": lambda work: with_backward(work, [features, frequencies]),
    }
    for index, (title, wrap) in enumerate(passes.items()):
        peers = {peer: wrap(form) for peer, form in forms.items()}
        yield bench.versus(f"{name}, {title}", wrap(ours), peers, targets and targets[index])
        if targets and (bench.on_gpu or sys.platform == "linux"):
            peaks = {peer: bench.peak_megabytes(work) for peer, work in peers.items()}
            leanest = min(peaks, key=peaks.get)
            yield Row("… its peak memory", bench.peak_megabytes(wrap(ours)), leanest, peaks[leanest], targets[2], "MB")
