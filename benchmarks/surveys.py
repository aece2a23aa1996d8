"""`predict` on simulated LAZ surveys of up to 20 million points: the whole command's time and peak memory."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import laspy
import torch

from benchmarks.harness import COMMAND_LINE, Bench, Row, process_cost
from lidar_models import train
from lidar_models.simulator import simulate

MEMORY_LIMIT = 4000  # MB


def run(bench: Bench) -> Iterator[Row]:
    program = f"import torch; torch.set_num_threads({torch.get_num_threads()}); {COMMAND_LINE}"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        simulate(folder / "train", format="survey", train_scenes=4, val_scenes=0)
        settings = {"steps": 1, "validations": 0}  # the time does not depend on the weights
        train("link-semantickitti-small", folder / "train", out=folder / "run", settings=settings, device="cpu")
        for blocks in 9, 20, 40:
            simulate(folder / f"{blocks}", format="survey", train_scenes=blocks, val_scenes=0)
            survey = folder / f"{blocks}/train/survey.laz"
            with laspy.open(survey) as reader:
                millions = reader.header.point_count / 1e6
            command = ["predict", "run", str(survey), "--out", f"{blocks}/out", "--device", str(bench.device)]
            milliseconds, peak = process_cost(program, command, name)
            seconds = milliseconds / 1000
            yield Row(f"`predict` on a survey of {millions:.1f} M points", seconds, unit="s")
            yield Row("… for each million", seconds / millions, unit="s")
            yield Row("… its peak memory", peak, "the limit", MEMORY_LIMIT, 1, unit="MB")
