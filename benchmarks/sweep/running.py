"""Runs the sweep's parts."""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

from benchmarks.sweep import commands, files, geometry, models, report, sparse
from benchmarks.sweep.cases import Result, limits, measured
from benchmarks.sweep.clouds import inputs

ON_INPUTS = {
    "sparse": ("Sparse and serialized ops", sparse.cases),
    "geometry": ("Geometry ops", geometry.cases),
    "models": ("Models", models.cases),
    "files": ("Files", files.cases),
}
# Both sides then use no wider vectors.
AVX2 = {
    "NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi2,+f16c", "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2", "MKL_ENABLE_INSTRUCTIONS": "AVX2", "OPENBLAS_CORETYPE": "Haswell",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
}  # fmt: skip


def sweep(parts: Sequence[str], *, seconds: float, work: str, given: str, out: Path) -> None:
    """Of the rows whose work and input match these patterns. It writes `sweep.json` and `sweep.png` in `out`."""
    results = []
    for result in (result for part in parts for result in _part(part, seconds, work, given)):
        results.append(result)
        print(f"{result.work}, {result.input}: {result.milliseconds:.3g} ms, {result.ratio:.2g}×", file=sys.stderr)
    order = [*dict.fromkeys(result.group for result in results if not result.input.endswith("AVX2"))]
    results.sort(key=lambda result: order.index(result.group) if result.group in order else 0)
    out.mkdir(parents=True, exist_ok=True)
    (out / "sweep.json").write_text(json.dumps(results), encoding="utf-8")
    report.plot(results, out / "sweep.png")
    print(f"The limits: {limits()}", *report.tables(results), *report.gaps(results), sep="\n")


def _part(part: str, seconds: float, work: str, given: str) -> Iterator[Result]:
    if part in ON_INPUTS:
        group, cases = ON_INPUTS[part]
        for own in (own for own in inputs() if re.search(given, own.name)):
            torch.manual_seed(0)
            yield from (measured(group, own.name, case, seconds) for case in cases(own) if re.search(work, case.work))
    elif part == "datasets":
        yield from (measured("Data sets", name, case, seconds) for name, case in files.dataset_cases())
    elif part == "commands":
        yield from commands.results()
    elif torch.backends.cpu.get_cpu_capability() == "AVX512":
        with tempfile.TemporaryDirectory() as folder:
            options = [
                f"--seconds={seconds}",
                f"--threads={torch.get_num_threads()}",
                f"--work={work}",
                f"--out={folder}",
            ]
            command = [sys.executable, "-m", "benchmarks", "sparse", "geometry", "--input=64", *options]
            subprocess.run(command, env=os.environ | AVX2, check=True, stdout=subprocess.DEVNULL)
            rows = json.loads(Path(folder, "sweep.json").read_bytes())
        yield from (Result(*row)._replace(input="64 beams, AVX2") for row in rows)
