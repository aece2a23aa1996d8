"""`predict` on simulated LAZ surveys of up to 20 million points: the whole command's time and peak memory."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import laspy
import torch

from benchmarks.harness import Bench, Row
from lidar_models import train
from lidar_models.simulator import simulate

PROGRAM = """
import atexit, pathlib, re, sys, torch
from lidar_models.cli import main
torch.set_num_threads(int(sys.argv.pop()))
atexit.register(lambda: print(re.findall(r"VmHWM:\\s+(\\d+)", pathlib.Path("/proc/self/status").read_text())[0]))
main()
"""
MEMORY_LIMIT = 4000  # MB


def run(bench: Bench) -> Iterator[Row]:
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
            command = [
                "predict",
                folder / "run",
                survey,
                "--out",
                folder / f"{blocks}/out",
                "--device",
                str(bench.device),
            ]
            start = time.perf_counter()
            printed = subprocess.check_output([sys.executable, "-c", PROGRAM, *command, str(torch.get_num_threads())])
            seconds, peak = time.perf_counter() - start, int(printed.split()[-1]) * 1024 / 1e6
            yield Row(f"`predict` on a survey of {millions:.1f} M points", seconds, unit="s")
            yield Row("… for each million", seconds / millions, unit="s")
            yield Row("… its peak memory", peak, "the limit", MEMORY_LIMIT, 1, unit="MB")
