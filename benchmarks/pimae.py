"""PiMAE's tokenising and masking beside a whole pre-training step, at the published size, with random images."""

from collections.abc import Iterator

import torch

from benchmarks.harness import Bench, Row
from benchmarks.point_ops import rooms
from mmae3d import PiMAE, camera_projection


def run(bench: Bench) -> Iterator[Row]:
    batch = 16 if bench.on_gpu else 4
    points, source = rooms(batch, 20_000)
    projection = camera_projection(torch.tensor([[529.5, 0, 364], [0, 529.5, 264], [0, 0, 1]]).expand(batch, 3, 3))
    inputs = [tensor.to(bench.device) for tensor in (points, torch.rand(batch, 3, 530, 730), projection)]
    model = PiMAE().to(bench.device)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)

    def step():
        optimizer.zero_grad()
        sum(model(*inputs).losses.values()).backward()
        optimizer.step()

    work = f"PiMAE's tokenising and masking, {batch} {source} clouds of 20,000 points with 530 × 730 images"
    times = bench.race({"part": lambda: model.mask(model.tokenize(*inputs)), "whole": step})
    yield Row(work, times["part"], "the whole pre-training step", times["whole"], 10)
