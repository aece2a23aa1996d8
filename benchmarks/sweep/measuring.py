"""What a case is, and how it is timed."""

import functools
import statistics
import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import torch

from benchmarks.harness import Work, peak_megabytes
from linkconv import RowLinear

SLOW = 0.5  # seconds; work that takes longer is timed once after its warm-up
MEMORY, MATMUL = "memory's speed", "matmul's rate"


class Case(NamedTuple):
    """With no peers, it stands beside the hardware's limit: for `flops`, or else for copying `touched` bytes."""

    work: str
    ours: Work
    peers: dict[str, Work] | None = None
    flops: float = 0
    touched: float = 0


class Result(NamedTuple):
    group: str
    work: str
    input: str
    milliseconds: float
    megabytes: float
    beside: str
    theirs: float  # milliseconds
    is_limit: bool

    @property
    def ratio(self) -> float:
        return self.theirs / self.milliseconds


def measured(group: str, name: str, case: Case, seconds: float) -> Result:
    times = race({"": case.ours, **(case.peers or {})}, seconds)
    ours = times.pop("")
    if not times:
        times = {MATMUL: case.flops / _matmul_rate()} if case.flops else {MEMORY: case.touched / _memory_rate()}
    best = min(times, key=times.__getitem__)
    return Result(group, case.work, name, ours, peak_megabytes(case.ours), best, times[best], not case.peers)


def race(contenders: dict[str, Work], seconds: float) -> dict[str, float]:
    """Median milliseconds, after a warm-up. They take turns, twice."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for work in contenders.values():
        work()
    for _ in range(2):
        for name, work in contenders.items():
            end, own = time.perf_counter() + seconds / 2, times[name]
            while not own or (own[-1] < SLOW and time.perf_counter() < end):
                start = time.perf_counter()
                work()
                own.append(time.perf_counter() - start)
    return {name: 1000 * statistics.median(own) for name, own in times.items()}


def size_of(*values: Any) -> float:
    """The bytes of tensors and arrays, also within tuples."""
    return sum(size_of(*value) if isinstance(value, tuple | list) else getattr(value, "nbytes", 0) for value in values)


def streaming(work: str, ours: Callable[..., Any], *arguments: Any) -> Case:
    """For an op with no peer, whose limit is to read its arguments and write its result."""
    return Case(work, lambda: ours(*arguments), touched=size_of(*arguments, ours(*arguments)))


def inference(cases: Iterable[Case]) -> Iterable[Case]:
    for case in cases:
        peers = {name: torch.no_grad()(work) for name, work in (case.peers or {}).items()}
        yield case._replace(ours=torch.no_grad()(case.ours), peers=peers)


@functools.cache
def _memory_rate() -> float:
    """Bytes read and written in a millisecond."""
    source, target = torch.ones(2, 2**24)
    return 2 * source.nbytes / race({"": lambda: target.copy_(source)}, 0.5)[""]


@functools.cache
def _matmul_rate() -> float:
    """FLOPs in a millisecond, by the fastest of torch's, NumPy's and linkconv's."""
    rows, out = torch.randn(2, 16384, 256)
    layer = RowLinear(256, 256, bias=False).requires_grad_(False)
    products = {
        "torch": lambda: torch.matmul(rows, layer.weight, out=out),
        "numpy": lambda: np.matmul(rows.numpy(), layer.weight.numpy(), out=out.numpy()),
        "linkconv": lambda: layer(rows),
    }
    return 2 * rows.numel() * 256 / min(race(products, 0.5).values())


def limits() -> str:
    return f"{_memory_rate() / 1e6:.0f} GB/s, {_matmul_rate() / 1e6:.0f} GFLOP/s"
