"""Prints one Markdown table. Set LIDAR_SAMPLES to time real scans; without it the scans are synthetic."""

import argparse
import importlib
import platform

import torch

from benchmarks.harness import HEADER, Bench
from linkconv import describe_backend

BENCHMARKS = (
    "link_conv",
    "submanifold_conv3d",
    "serialize",
    "nms_rotated",
    "project",
    "mean_shift",
    "laser_mix",
    "point_ops",
    "pimae",
    "first_call",
    "link_unet",
    "ptv3",
    "lasernet",
    "centerpoint",
    "kitti_ap",
    "semi_supervised",
    "recipes",
    "surveys",
)

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(BENCHMARKS)}; by default all")
parser.add_argument("--device", default="cpu")
parser.add_argument("--threads", type=int, default=2, help="for every side")
parser.add_argument("--seconds", type=float, default=1.5, help="to spend on each contender")
options = parser.parse_args()
if unknown := set(options.names) - set(BENCHMARKS):
    parser.error(f"unknown benchmark {unknown.pop()!r}; choose from {', '.join(BENCHMARKS)}")

torch.set_num_threads(options.threads)
torch.manual_seed(0)
bench = Bench(torch.device(options.device), options.seconds)
cpu = f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}, {options.threads} threads"
machine = torch.cuda.get_device_name(bench.device) if bench.on_gpu else cpu
print(
    f"{machine}; torch {torch.__version__}; {bench.source}\nlinkconv: {describe_backend(bench.device)}\n\n{HEADER}",
    flush=True,
)
for name in options.names or BENCHMARKS:
    for row in importlib.import_module(f"benchmarks.{name}").run(bench):
        print(row, flush=True)
