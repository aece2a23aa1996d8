"""The README's table: each figure's range over several runs, each run in a new process."""

import multiprocessing
import re
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import torch

from benchmarks import link_conv, link_unet, nms_rotated, point_ops, ptv3, submanifold_conv3d
from benchmarks.harness import Bench, Row, short_name

SECONDS = 0.9  # for each contender; the networks, which take longer, are timed twice in a run
BENCHMARKS = submanifold_conv3d, link_conv, link_unet, ptv3, nms_rotated, point_ops
# The README's rows, each with a pattern for the measured rows that it covers.
SUMMARY = {
    "Submanifold convolution, 32 channels": r"convolution, 32",
    "Submanifold convolution, 64 channels": r"convolution, 64",
    "Submanifold convolution, 128 channels": r"convolution, 128",
    "`link_conv` in four recipes' forms, forward": r"link_conv.*forward$",
    "`link_conv` in four recipes' forms, with backward": r"link_conv.*backward$",
    "LinK UNet, inference": r"UNet",
    "Point Transformer V3, inference": r"PTv3",
    "Rotated NMS": r"NMS",
    "Farthest point sampling": r"farthest",
}


def print_headline(runs: int, seconds: float | None, device: torch.device, threads: int) -> None:
    rows = []
    for _ in range(runs):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            rows += pool.apply(_run, (SECONDS if seconds is None else seconds, device, threads))
    print(*tables(rows), sep="\n")


def tables(rows: Sequence[Row]) -> Iterator[str]:
    """Every measured row with its median times, and then the README's rows. A row that had no peer is left out."""
    by_work = defaultdict(list)
    for row in rows:
        if row.theirs is not None:
            by_work[row.work].append(row)
    yield "| Work | Ours | Beside | Theirs | Times as fast |\n|---|--:|---|--:|--:|"
    for work, runs in by_work.items():
        ours, theirs = statistics.median(row.ours for row in runs), statistics.median(row.theirs for row in runs)
        yield f"| {work} | {ours:,.5g} ms | {short_name(runs[0].peer)} | {theirs:,.5g} ms | {_range(runs)} |"
    yield "\n| Work | Beside | Times as fast |\n|---|---|--:|"
    for title, pattern in SUMMARY.items():
        if covered := [row for work, runs in by_work.items() if re.search(pattern, work) for row in runs]:
            yield f"| {title} | {short_name(covered[0].peer)} | {_range(covered)} |"


def _run(seconds: float, device: torch.device, threads: int) -> list[Row]:
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    bench, rows = Bench(seconds, device, slow_calls=2), []
    for benchmark in BENCHMARKS:
        for row in benchmark.headline(bench):
            print(row, file=sys.stderr, flush=True)
            rows.append(row)
    return rows


def _range(rows: Iterable[Row]) -> str:
    ratios = [row.theirs / row.ours for row in rows]
    digits = 0 if min(ratios) >= 10 else 1
    return f"{min(ratios):.{digits}f}–{max(ratios):.{digits}f}"
