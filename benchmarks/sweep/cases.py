"""The sweep's cases and results, and the hardware's limits that stand in for a missing peer."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from benchmarks.harness import Peer, Stopwatch, Work
from linkconv import RowLinear

MEMORY, MATMUL = "memory's speed", "matmul's rate"


class Case(NamedTuple):
    """With no peers, it stands beside the hardware's limit: for `flops`, or else for copying `touched` bytes."""

    work: str
    ours: Work
    peers: Sequence[Peer] = ()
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
    stopwatch = Stopwatch(seconds, slow_calls=1)
    row = stopwatch.versus(f"{case.work}, {name}", case.ours, case.peers)
    if row.theirs is not None:
        beside = row.peer, row.theirs
    elif case.flops:
        beside = MATMUL, case.flops / _matmul_rate()
    else:
        beside = MEMORY, case.touched / _memory_rate()
    return Result(group, case.work, name, row.ours, stopwatch.peak_megabytes(case.ours), *beside, not case.peers)


def size_of(*values: Any) -> float:
    """The bytes of tensors and arrays, also within tuples."""
    return sum(size_of(*value) if isinstance(value, tuple | list) else getattr(value, "nbytes", 0) for value in values)


def streaming(work: str, ours: Callable[..., Any], *arguments: Any) -> Case:
    """For an op with no peer, whose limit is to read its arguments and write its result."""
    return Case(work, lambda: ours(*arguments), touched=size_of(*arguments, ours(*arguments)))


def inference(cases: Iterable[Case]) -> Iterable[Case]:
    for case in cases:
        peers = [peer.wrapped(torch.no_grad()) for peer in case.peers]
        yield case._replace(ours=torch.no_grad()(case.ours), peers=peers)


@functools.cache
def _memory_rate() -> float:
    """Bytes read and written in a millisecond."""
    source, target = torch.ones(2, 2**24)
    return 2 * source.nbytes / Stopwatch(0.5).race({"": lambda: target.copy_(source)})[""]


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
    return 2 * rows.numel() * 256 / min(Stopwatch(0.5).race(products).values())


def limits() -> str:
    return f"{_memory_rate() / 1e6:.0f} GB/s, {_matmul_rate() / 1e6:.0f} GFLOP/s"
