"""The sweep's tables, its ranking of gaps, and its plot."""

import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.harness import short_name
from benchmarks.sweep.cases import Result

GOAL = 2  # times the best peer's speed
RANKED = 12


def tables(results: Sequence[Result]) -> Iterator[str]:
    """A cell has milliseconds, megabytes, and the ratio to the peer, the share of the limit, or a multiple of it."""
    for group in dict.fromkeys(result.group for result in results):
        own = [result for result in results if result.group == group]
        columns = list(dict.fromkeys(result.input for result in own))
        yield from (
            f"\n### {group}\n",
            f"| Work | Beside | {' | '.join(columns)} |",
            "|---|---|" + "--:|" * len(columns),
        )
        for work, row in _by_work(own).items():
            cells = {result.input: _cell(result) for result in row}
            beside = statistics.mode(short_name(result.beside) for result in row)
            yield f"| {work} | {beside} | {' | '.join(cells.get(column, '') for column in columns)} |"


def gaps(results: Sequence[Result]) -> Iterator[str]:
    """Ranked by the geometric mean over the inputs: first beside peers, and then beside the hardware's limit."""
    for is_limit in False, True:
        rows = _by_work([result for result in results if result.is_limit == is_limit and result.input != "tiny"])
        means = {work: statistics.geometric_mean(result.ratio for result in row) for work, row in rows.items()}
        yield "\nFurthest from the limit:" if is_limit else f"\nFurthest from {GOAL}× the best peer:"
        for work in sorted(means, key=means.__getitem__)[:RANKED]:
            worst = min(rows[work], key=lambda result: result.ratio)
            yield f"- {work}: {means[work]:.2g}×; least {worst.ratio:.2g}×, {worst.milliseconds:.3g} ms, {worst.input}"


def plot(results: Sequence[Result], out: Path) -> None:
    raced = [result for result in results if not result.is_limit]
    rows = _by_work(raced)
    works = sorted(rows, key=lambda work: statistics.geometric_mean(result.ratio for result in rows[work]))
    figure = Figure(figsize=(9, 1.5 + 0.2 * len(works)), layout="constrained")
    axes = figure.subplots()
    for name in dict.fromkeys(result.input for result in raced):
        own = [result for result in raced if result.input == name]
        axes.scatter([result.ratio for result in own], [works.index(result.work) for result in own], s=16, label=name)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.axvline(GOAL, color="grey", linestyle="dashed", linewidth=0.8, label="the goal")
    axes.set(xscale="log", xlabel="times as fast as the best peer", ylim=(-1, len(works)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_yticks(range(len(works)), [work.replace("`", "") for work in works], fontsize=8)
    axes.grid(axis="y", linewidth=0.3)
    axes.legend(loc="lower right")
    figure.savefig(out, dpi=90)


def _by_work(results: Sequence[Result]) -> dict[str, list[Result]]:
    rows: dict[str, list[Result]] = {}
    for result in results:
        rows.setdefault(result.work, []).append(result)
    return rows


def _cell(result: Result) -> str:
    if result.group in ("Commands", "First calls"):
        ratio = f"{1 / result.ratio:.2g}"
    elif result.is_limit:
        ratio = f"{_rounded(100 * result.ratio, 2)}%"
    else:
        ratio = f"{_rounded(result.ratio, 2)}×"
    return f"{_rounded(result.milliseconds, 3)} · {result.megabytes:,.0f} · **{ratio}**"


def _rounded(value: float, digits: int) -> str:
    return f"{float(f'{value:.{digits}g}'):,g}"
