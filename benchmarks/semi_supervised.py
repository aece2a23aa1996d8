"""What mixing and the teacher's update cost, beside the whole LaserMix step on a pair of scans."""

from collections.abc import Iterator

import numpy as np

from benchmarks.harness import Bench, Row
from lasermix.training import LaserMix, Scans
from lidar_models import create_model, load_recipe
from lidar_models.models.losses import cross_entropy, lovasz_softmax


def run(bench: Bench) -> Iterator[Row]:
    for network in "fidnet", "cylinder3d":
        yield _shares(bench, f"lasermix-{network}-semantickitti{'' if bench.on_gpu else '-small'}")


def _shares(bench, name):
    recipe, random = load_recipe(name), np.random.default_rng(0)
    scan = bench.points[bench.batch == 0].cpu()
    a, b = (recipe.augmentation(scan, random) for _ in range(2))
    a, b = (
        points[recipe.sampling.rows(points, recipe.model.voxelization, random)].to(bench.device) for points in (a, b)
    )
    labels = (a[:, 2] * 4).long() % 19  # any labels take the same time
    student = create_model(recipe).to(bench.device)
    method = LaserMix(student, mix=recipe.mixing, loss=lambda *pair: cross_entropy(*pair) + lovasz_softmax(*pair))
    optimizer = recipe.optimizer.build(student)

    def step():
        optimizer.zero_grad()
        sum(method(Scans.of([a], [labels]), Scans.of([b]), generator=random).values()).backward()
        optimizer.step()
        method.update()

    def extras():
        mix = recipe.mixing(a, b, generator=random)
        return mix(a, b), mix(labels, b[:, 0].long()), method.update()

    times = bench.race({"part": extras, "whole": step})
    return Row(f"`{name}`, mixing and the teacher's update", times["part"], "the whole step", times["whole"], 20)
