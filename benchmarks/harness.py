"""The one harness: peers and the check that they agree with us, the clock, the inputs, and the row that is reported."""

import ctypes
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

import linkconv

Work = Callable[[], object]
Check = Callable[[Any, Any], object]  # takes our result and a peer's, and raises an AssertionError if they differ
INSTALLED, WRITTEN = "installed", "our baseline"  # a peer is a program that users can install, or code that we wrote
ROUNDS = 3
SLOW = 500  # milliseconds
COMMAND_LINE = "from lidar_models.cli import main; main()"
_PRINT_PEAK = (
    "import atexit; atexit.register(lambda: print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]))\n"
)


def assert_close(ours: Any, theirs: Any, tolerance: float = 1e-5) -> None:
    """For tensors, arrays and lists of them. `tolerance` is a share of our largest value; integers must be equal."""
    if isinstance(ours, tuple | list):
        for pair in zip(ours, theirs, strict=True):
            assert_close(*pair, tolerance)
        return
    ours, theirs = (torch.as_tensor(side).detach().cpu() for side in (ours, theirs))
    limit = tolerance * ours.abs().max().item() if ours.is_floating_point() and ours.numel() else 0
    torch.testing.assert_close(ours, theirs, rtol=0, atol=limit, check_dtype=False)


def assert_mostly_equal(ours: Any, theirs: Any, share: float = 0.999) -> None:
    """For discrete results, where rounding may send a few elements either way."""
    ours, theirs = (torch.as_tensor(side).cpu() for side in (ours, theirs))
    assert ours.shape == theirs.shape, f"the shapes are {tuple(ours.shape)} and {tuple(theirs.shape)}"
    equal = (ours == theirs).double().mean().item()
    assert equal >= share, f"only {equal:.2%} are equal"


def within(tolerance: float) -> Check:
    return lambda ours, theirs: assert_close(ours, theirs, tolerance)


@dataclass(frozen=True)
class Peer:
    """Another way to do our work. It is timed only once its result has passed `check`."""

    name: str
    kind: str  # INSTALLED or WRITTEN
    work: Work
    check: Check = assert_close
    differs: str = ""  # why its values cannot agree with ours; there is then no check
    check_threads: int | None = None  # for a peer that is right only on some number of threads

    def __str__(self) -> str:
        return f"{self.name} ({self.kind})"

    def wrapped(self, wrap: Callable[[Work], Work]) -> "Peer":
        return replace(self, work=wrap(self.work))

    def verify(self, ours: object) -> None:
        """Run it once, and compare the result with ours."""
        threads = torch.get_num_threads()
        torch.set_num_threads(self.check_threads or threads)
        try:
            theirs = self.work()
        finally:
            torch.set_num_threads(threads)
        if not self.differs:
            self.check(ours, theirs)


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
class Stopwatch:
    seconds: float  # spent on each contender, after its warm-up
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    slow_calls: int = ROUNDS  # how often work that takes over `SLOW` is timed

    @property
    def on_gpu(self) -> bool:
        return self.device.type == "cuda"

    def versus(self, work: str, ours: Work, peers: Sequence[Peer] = (), target: float | None = None) -> Row:
        """Ours beside the fastest of the peers, after a check that each one's result agrees with ours."""
        result = ours()
        for peer in peers:
            try:
                peer.verify(result)
            except AssertionError as error:
                raise AssertionError(f"{work}: {peer.name} gives another result. {error}") from error
        del result
        times = self.race({"": ours} | {str(peer): peer.work for peer in peers}, warm=True)
        own = times.pop("")
        best = min(times, key=times.__getitem__, default="")
        return Row(work, own, best, times.get(best), target)

    def race(self, contenders: dict[str, Work], *, warm: bool = False) -> dict[str, float]:
        """Median milliseconds of different jobs; for peers, use `versus`. `warm` says that each has run already.

        They take turns in short bursts, so that a busy spell hits all alike.
        """
        times: dict[str, list[float]] = {name: [] for name in contenders}
        for work in () if warm else contenders.values():
            self._time(work)
        for _ in range(ROUNDS):
            for name, work in contenders.items():
                if len(times[name]) < self.slow_calls or times[name][-1] < SLOW:
                    times[name] += self._burst(work)
        return {name: statistics.median(values) for name, values in times.items()}

    def peak_megabytes(self, work: Work) -> float:
        """How far memory in use rises during `work`. On a CPU that is the resident size, and it needs Linux."""
        if self.on_gpu:
            torch.cuda.reset_peak_memory_stats(self.device)
            before = torch.cuda.memory_allocated(self.device)
            work()
            return (torch.cuda.max_memory_allocated(self.device) - before) / 1e6
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
        before = _resident_peak()
        work()
        return (_resident_peak() - before) / 1e6

    def _burst(self, work: Work) -> list[float]:
        end = time.perf_counter() + self.seconds / ROUNDS
        times = [self._time(work)]
        while time.perf_counter() < end:
            times.append(self._time(work))
        return times[1:] or times  # the first call finds the caches full of another contender's data

    def _time(self, work: Work) -> float:
        start = time.perf_counter()
        work()
        if self.on_gpu:
            torch.cuda.synchronize(self.device)
        return 1000 * (time.perf_counter() - start)


@dataclass
class Bench(Stopwatch):
    """A stopwatch with its input: one scan on the CPU, a batch of four on a GPU."""

    def __post_init__(self) -> None:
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


def short_name(peer: str) -> str:
    """A row's peer without its variant: "plain torch (our baseline)" for "plain torch, index_add (our baseline)"."""
    return re.sub(r",[^(]*?( \(|$)", r"\1", peer)


def process_cost(
    code: str, arguments: list[str], folder: str, fails: bool = False, **environment: str
) -> tuple[float, float]:
    """The milliseconds and peak megabytes of a new Python process. It needs Linux."""
    start, command = time.perf_counter(), [sys.executable, "-c", _PRINT_PEAK + code, *arguments]
    done = subprocess.run(command, cwd=folder, env=os.environ | environment, capture_output=True, text=True)
    if bool(done.returncode) != fails:
        raise RuntimeError(done.stderr)
    return 1000 * (time.perf_counter() - start), int(done.stdout.split()[-1]) * 1024 / 1e6


def with_backward(forward: Callable[[], Any], inputs: list[Tensor]) -> Work:
    """`forward` and then its backward pass, for one tensor or a list of them. The result is the inputs' gradients."""

    def work() -> object:
        out = forward()
        return torch.autograd.grad(out, inputs, [part.detach() for part in out] if type(out) is list else out.detach())

    return work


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
