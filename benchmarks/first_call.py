"""How long a new process waits for its first `LinKBlock` result, once torch is imported."""

import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator

import torch

from benchmarks.harness import Bench, Row

PROGRAM = """
import sys, time, torch
points = torch.load(sys.argv[1])
start = time.perf_counter()
import linkconv
x, _ = linkconv.voxelize(points, 0.05)
linkconv.LinKBlock(64).to(points.device)(x.with_features(x.features.repeat(1, 16))).features.sum().item()
print(1000 * (time.perf_counter() - start))
"""


def run(bench: Bench) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        torch.save(bench.points[bench.batch == 0], f"{folder}/points.pt")
        caches = dict.fromkeys(("NUMBA_CACHE_DIR", "CUPY_CACHE_DIR", "TRITON_CACHE_DIR"), folder)
        command = [sys.executable, "-c", PROGRAM, f"{folder}/points.pt"]
        cold, *warm = (float(subprocess.check_output(command, env=os.environ | caches)) for _ in range(4))
    for title, spent, limit in [("warm", statistics.median(warm), 1500), ("cold", cold, 20_000)]:
        name = f"first `LinKBlock` result, {title} kernel cache"
        yield Row(name, spent) if bench.on_gpu else Row(name, spent, "the limit", limit, 1)
