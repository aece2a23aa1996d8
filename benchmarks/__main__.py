"""Prints Markdown tables: by default the targets, and then the sweep. Without LIDAR_SAMPLES, clouds are synthetic."""

import argparse
import importlib
import platform
from pathlib import Path

import torch

from benchmarks.harness import HEADER, Bench
from linkconv import describe_backend

OPS = (
    "link_conv", "submanifold_conv3d", "serialize", "nms_rotated", "project", "mean_shift", "laser_mix", "point_ops",
    "pimae", "first_call",
)  # fmt: skip
NETWORKS = "link_unet", "ptv3", "lasernet", "centerpoint", "semi_supervised", "spconv_compat"
BENCHMARKS = *OPS, *NETWORKS, "kitti_ap", "recipes", "surveys", "degenerate_inputs"
SWEEP = "sparse", "geometry", "models", "files", "datasets", "commands", "avx2"  # on the CPU, and on Linux
GROUPS = {"targets": BENCHMARKS, "ops": OPS, "networks": NETWORKS, "sweep": SWEEP}
NAMES = "headline", *GROUPS, *BENCHMARKS, *SWEEP

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(NAMES)}")
parser.add_argument("--device", default="cpu")
parser.add_argument("--threads", type=int, default=2, help="for every side")
parser.add_argument(
    "--seconds", type=float, help="to spend on each contender; by default 1.5, 0.9 in the headline, 0.1 in the sweep"
)
parser.add_argument("--runs", type=int, default=3, help="of the headline, each in a new process")
parser.add_argument("--work", default="", help="a pattern for the sweep's rows")
parser.add_argument("--input", default="", help="a pattern for its columns")
parser.add_argument("--out", type=Path, default=Path("runs/bench"), help="for its figures and plot")
options = parser.parse_args()
if unknown := set(options.names) - set(NAMES):
    parser.error(f"unknown benchmark {unknown.pop()!r}; choose from {', '.join(NAMES)}")

torch.set_num_threads(options.threads)
torch.manual_seed(0)
bench = Bench(1.5 if options.seconds is None else options.seconds, torch.device(options.device))
cpu = f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}, {options.threads} threads"
machine = torch.cuda.get_device_name(bench.device) if bench.on_gpu else cpu
print(f"{machine}; torch {torch.__version__}; {bench.source}\nlinkconv: {describe_backend(bench.device)}\n", flush=True)
names = [
    own for name in options.names or ["targets", *["sweep"] * (not bench.on_gpu)] for own in GROUPS.get(name, [name])
]
if "headline" in names:
    from benchmarks.headline import print_headline

    print_headline(options.runs, options.seconds, bench.device, options.threads)
if set(names) & set(BENCHMARKS):
    print(HEADER, flush=True)
for name in (name for name in names if name in BENCHMARKS):
    for row in importlib.import_module(f"benchmarks.{name}").run(bench):
        print(row, flush=True)
if parts := [name for name in names if name in SWEEP]:
    from benchmarks.sweep.running import sweep

    seconds = 0.1 if options.seconds is None else options.seconds
    sweep(parts, seconds=seconds, work=options.work, given=options.input, out=options.out)
