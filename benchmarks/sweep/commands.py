"""New processes: each command, and each package's first call. Both stand beside `import torch` alone."""

import shlex
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import COMMAND_LINE, process_cost
from benchmarks.sweep.cases import Result

SCAN = "streets/sequences/08/velodyne/000000.bin"
COMMANDS = {
    "--help": "",
    "list": "",
    "info": "",
    "simulate": "streets --train-scenes 4 --val-scenes 4 --frames 1",
    "train": "link-semantickitti-small --data streets --out run --set steps=4 --set validations=0",
    "eval": "run --data streets",
    "predict": "run streets --out labels",
    "score": "semantickitti streets labels",
    "submit": "run --data streets --split val --out entry.zip",
    "show": f"{SCAN} --out a.png",
    "show-mix": f"{SCAN} {SCAN} --out b.png",
    "show-prior": "--data streets --out c.png",
    "receptive-field": f"{SCAN} run --out d.png",
    "export-coco": "rooms --out coco",
    "import": "pimae-sunrgbd absent.pth --out imported",  # up to opening the file
}
FIRST_CALLS = {
    "linkconv": "linkconv.LinKBlock(16)(linkconv.voxelize(torch.randn(999, 16), 0.5)[0])",
    "serialize_pc": "serialize_pc.serialize(torch.randint(99, (999, 3)))",
    "rangeview": "rangeview.nms_rotated(torch.rand(99, 7), torch.rand(99))",
    "mmae3d": "mmae3d.group_points(torch.rand(1, 4096, 3))",
    "lasermix": "lasermix.laser_mix(*torch.randn(2, 999, 4))",
}


def results() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        bare = min(process_cost("import torch", [], folder)[0] for _ in range(3))
        process_cost(COMMAND_LINE, ["simulate", "rooms", "--format", "sunrgbd", "--frames", "1"], folder)
        for name, arguments in COMMANDS.items():
            cost = process_cost(COMMAND_LINE, [name, *shlex.split(arguments)], folder, fails=name == "import")
            yield Result("Commands", f"`{name}`", "64 beams", *cost, "`import torch`", bare, True)
        for package, call in FIRST_CALLS.items():
            for cache in "cold", "warm":
                cost = process_cost(
                    f"import torch, {package}; {call}", [], folder, NUMBA_CACHE_DIR=str(Path(folder, "cache"))
                )
                yield Result("First calls", f"`{package}`", cache, *cost, "`import torch`", bare, True)
