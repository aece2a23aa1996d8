"""KITTI's AP for a third party's cars in 7,480 frames: a new process that imports, reads the files and scores."""

import os
import subprocess
import sys
import tarfile
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import Bench, Row
from lidar_models.datasets.kitti.results import score_folders

PROGRAM = "import sys; from lidar_models.datasets.kitti.results import score_folders; score_folders(*sys.argv[1:])"
AIM = 3000  # ms


def run(bench: Bench) -> Iterator[Row]:
    source = Path(os.environ.get("LIDAR_SAMPLES", "samples"), "data/evaluators/kitti_object")
    if bench.on_gpu or not source.is_dir():
        return
    with TemporaryDirectory() as unpacked:
        folders = [Path(unpacked, name) for name in ("label_2", "detections")]
        for folder in folders:
            with tarfile.open(source / f"{folder.name}.tar.gz") as archive:
                archive.extractall(unpacked, filter="data")
            (folder / "007480.txt").unlink()  # the kit's recorded run ends before it
        assert abs(score_folders(*folders)["Car/3d/moderate"] - 37.372) < 0.01  # the kit's figure
        times = bench.race(
            {
                "process": lambda: subprocess.run([sys.executable, "-c", PROGRAM, *folders], check=True),
                "call": lambda: score_folders(*folders),
            }
        )
    yield Row("KITTI AP on 7,480 frames, with start-up and reading", times["process"], "the aim", AIM, 1)
    yield Row("the same, in a running process", times["call"])
