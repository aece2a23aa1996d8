"""Inputs, clocks and the row that every benchmark reports."""

import ctypes
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

import linkconv

Work = Callable[[], object]
COMMAND_LINE = "from lidar_models.cli import main; main()"
_PRINT_PEAK = (
    "import atexit; atexit.register(lambda: print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]))\n"
)


@dataclass
class Row:
    """`ours` and `theirs` are costs, so a ratio above 1 is in our favour. A target is the least ratio wanted."""

    work: str
    ours: float
    peer: str = ""
    theirs: float | None = None
    target: float | None = None
    unit: str = "ms"

    def __str__(self) -> str:
        ratio = None if self.theirs is None else self.theirs / self.ours
        verdict = (
            ""
            if ratio is None or self.target is None
            else f"{self.target:g}×, " + ("met" if ratio >= self.target else "MISSED")
        )
        theirs = "" if self.theirs is None else f"{self.theirs:,.5g} {self.unit}"
        cells = self.work, f"{self.ours:,.5g} {self.unit}", self.peer, theirs, f"{ratio:.2f}×" if ratio else "", verdict
        return f"| {' | '.join(cells)} |"


HEADER = "| Work | Ours | Beside | Theirs | Ratio | Target |\n|---|--:|---|--:|--:|---|"


@dataclass
class Bench:
    """One scan on the CPU, a batch of four on a GPU."""

    device: torch.device
    seconds: float  # spent on each contender, after its warm-up

    def __post_init__(self) -> None:
        self.on_gpu = self.device.type == "cuda"
        folder = Path(os.environ.get("LIDAR_SAMPLES", "samples"), "data/semantickitti/sequences")
        self.files = sorted(folder.glob("*/velodyne/000000.bin"))[: 4 if self.on_gpu else 1]
        scans = [np.fromfile(path, np.float32).reshape(-1, 4) for path in self.files]
        scans = scans or [_synthetic_scan(seed) for seed in range(4 if self.on_gpu else 1)]
        self.points = torch.from_numpy(np.concatenate(scans)).to(self.device)
        self.batch = torch.from_numpy(np.repeat(np.arange(len(scans)), [len(scan) for scan in scans])).to(self.device)
        self.source = (
            f"{len(scans)} {'real SemanticKITTI' if self.files else 'synthetic'} scan(s), {len(self.points):,} points"
        )

    def cells(self, voxel_size: float) -> Tensor:
        coords = linkconv.voxelize(self.points, voxel_size, batch=self.batch)[0].coords
        return coords - coords.amin(0)

    def race(self, contenders: dict[str, Work]) -> dict[str, float]:
        """Median milliseconds. Contenders take turns in short bursts, so that a busy spell hits all alike."""
        times: dict[str, list[float]] = {name: [] for name in contenders}
        for _ in range(3):
            for name, work in contenders.items():
                self._time(work)
                end = time.perf_counter() + self.seconds / 3
                times[name].append(self._time(work))
                while time.perf_counter() < end:
                    times[name].append(self._time(work))
        return {name: statistics.median(values) for name, values in times.items()}

    def versus(self, work: str, ours: Work, peers: dict[str, Work], target: float | None = None) -> Row:
        """Ours beside the fastest of the peers."""
        times = self.race({"": ours, **peers})
        best = min(peers, key=times.__getitem__, default="")
        return Row(work, times[""], best, times[best] if peers else None, target)

    def peak_megabytes(self, work: Work) -> float:
        """How far memory in use rises during `work`."""
        if self.on_gpu:
            torch.cuda.reset_peak_memory_stats(self.device)
            before = torch.cuda.memory_allocated(self.device)
            work()
            return (torch.cuda.max_memory_allocated(self.device) - before) / 1e6
        return peak_megabytes(work)

    def _time(self, work: Work) -> float:
        start = time.perf_counter()
        work()
        if self.on_gpu:
            torch.cuda.synchronize(self.device)
        return 1000 * (time.perf_counter() - start)


def peak_megabytes(work: Work) -> float:
    """How far the resident size rises during `work`. It needs Linux."""
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = _resident_peak()
    work()
    return (_resident_peak() - before) / 1e6


def process_cost(
    code: str, arguments: list[str], folder: str, fails: bool = False, **environment: str
) -> tuple[float, float]:
    """The milliseconds and peak megabytes of a new Python process. It needs Linux."""
    start, command = time.perf_counter(), [sys.executable, "-c", _PRINT_PEAK + code, *arguments]
    done = subprocess.run(command, cwd=folder, env=os.environ | environment, capture_output=True, text=True)
    if bool(done.returncode) != fails:
        raise RuntimeError(done.stderr)
    return 1000 * (time.perf_counter() - start), int(done.stdout.split()[-1]) * 1024 / 1e6


def with_backward(forward: Callable[[], Tensor], inputs: list[Tensor]) -> Work:
    def work() -> object:
        out = forward()
        return torch.autograd.grad(out, inputs, out.detach())

    return work


def check_agreement(ours: Work, theirs: Work, tolerance: float) -> None:
    """A race counts only if both sides compute the same. spconv's CPU build does so only on one thread."""
    threads = torch.get_num_threads()
    with torch.no_grad():
        mine = ours()
        torch.set_num_threads(1)
        other = theirs()
        torch.set_num_threads(threads)
    torch.testing.assert_close(mine, other, rtol=0, atol=tolerance * mine.abs().max().item())


def _resident_peak() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0])


def _synthetic_scan(seed: int) -> np.ndarray:
    """64 beams over flat ground, ringed by walls at random distances."""
    random = np.random.default_rng(seed)
    elevation, azimuth = np.meshgrid(np.radians(np.linspace(-24, 2, 64)), np.linspace(0, 2 * np.pi, 1920))
    walls = random.uniform(6, 50, (48, 1)).repeat(40, axis=0)
    reach = np.minimum(walls, 1.73 / np.tan(np.maximum(-elevation, 1e-3))) + random.normal(0, 0.03, azimuth.shape)
    columns = reach * np.cos(azimuth), reach * np.sin(azimuth), reach * np.tan(elevation), random.random(azimuth.shape)
    return np.stack(columns, axis=-1, dtype=np.float32).reshape(-1, 4)
