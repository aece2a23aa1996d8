"""Trains and predicts through the public functions: under autocast on a GPU, else with the small recipes."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch

from benchmarks.harness import Bench, Row
from lidar_models import train
from lidar_models.datasets import SemanticKITTI
from lidar_models.recipes import RECIPES
from lidar_models.simulator import simulate


def run(bench: Bench) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        data = bench.files[0].parents[2] if bench.files else Path(folder, "simulated")
        if not bench.files:
            simulate(data, frames=1)
        for name, recipe in RECIPES.items():
            if recipe.dataset == "semantickitti" and (bench.on_gpu or name.endswith("-small")):
                yield from _time(bench, name, data, Path(folder, name))


def _time(bench, name, data, out) -> Iterator[Row]:
    steps, scans = (10, 2) if bench.on_gpu else (5, 1)  # the first third warms up
    settings = {"steps": 3 * steps, "log_every": steps, "batch_size": scans, "validations": 0}
    settings["precision"] = "bf16-mixed" if bench.on_gpu else "32-true"
    model = train(name, data, out=out, settings=settings, device=bench.device)
    first, _, last = map(json.loads, (out / "log.jsonl").read_text().splitlines())
    seconds, waiting = (last[key] - first[key] for key in ("seconds", "seconds_waiting_for_data"))
    yield Row(f"`{name}`, training", 2 * steps * scans / seconds, unit="scans/s")
    yield Row("… of which waiting for data", 100 * waiting / seconds, unit="%")

    cloud = SemanticKITTI(data).scans("train")[0].cloud
    with torch.autocast(bench.device.type, torch.bfloat16, enabled=bench.on_gpu):
        if not (model.predict(cloud).scores > 0).all():
            raise RuntimeError(f"{name} predicts scores that are not finite")
        milliseconds = bench.race({name: lambda: model.predict(cloud)})[name]
    yield Row(f"`{name}`, `predict`", 1000 / milliseconds, unit="scans/s")
