"""Trains and predicts through the public functions: under autocast on a GPU, else with the small recipes.

The segmenters are those for SemanticKITTI, on real scans if there are any. Detectors get simulated streets.
"""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch

from benchmarks.harness import Bench, Row
from lidar_models import train
from lidar_models.datasets import open_dataset
from lidar_models.datasets.clips import labelled_clips
from lidar_models.recipes import RECIPES
from lidar_models.simulator import simulate


def run(bench: Bench) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        data = {layout: Path(folder, layout) for layout in ("semantickitti", "kitti", "nuscenes", "sunrgbd")}
        for layout, path in data.items():
            simulate(path, format=layout, train_scenes=4, val_scenes=1, frames=2)
        data["semantickitti"] = bench.files[0].parents[2] if bench.files else data["semantickitti"]
        for name, recipe in RECIPES.items():
            if recipe.dataset in data and bench.on_gpu != name.endswith("-small"):
                yield from _time(bench, name, data[recipe.dataset], Path(folder, name))


def _time(bench, name, data, out) -> Iterator[Row]:
    steps, scans = (10, 2) if bench.on_gpu else (5, 1)  # the first third warms up
    settings = {"steps": 3 * steps, "log_every": steps, "batch_size": scans, "validations": 0}
    settings["precision"] = "bf16-mixed" if bench.on_gpu else "32-true"
    if RECIPES[name].semi.label_share < 1:
        settings["semi.label_share"] = 0.5
    model = train(name, data, out=out, settings=settings, device=bench.device)
    first, _, last = map(json.loads, (out / "log.jsonl").read_text().splitlines())
    seconds, waiting = (last[key] - first[key] for key in ("seconds", "seconds_waiting_for_data"))
    yield Row(f"`{name}`, training", 2 * steps * scans / seconds, unit="scans/s")
    yield Row("… of which waiting for data", 100 * waiting / seconds, unit="%")

    cloud, past, _ = labelled_clips(open_dataset(data, model.config.dataset), "train", model.config.past_frames)[-1]
    with torch.autocast(bench.device.type, torch.bfloat16, enabled=bench.on_gpu):
        if not (model.predict(cloud, past=past).scores > 0).all():
            raise RuntimeError(f"{name} predicts scores that are not finite")
        milliseconds = bench.race({name: lambda: model.predict(cloud, past=past)})[name]
    yield Row(f"`{name}`, `predict`", 1000 / milliseconds, unit="scans/s")
