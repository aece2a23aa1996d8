"""Runs the CUDA tests and benchmarks from this checkout, and writes one table. Nothing is installed or downloaded."""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SMALL_PACKAGES = [
    "packages/linkconv",
    "packages/serialize-pc",
    "packages/rangeview",
    "packages/lasermix",
    "packages/mmae3d",
]
SECONDS = 470  # for all the parts together


def parts(device: str) -> dict[str, list[str]]:
    """Only "models" and "recipes" need lidar-models and its dependencies."""
    bench = ["-m", "benchmarks", "--device", device, "--seconds", "0.3"]
    return {
        "tests": ["-m", "pytest", *SMALL_PACKAGES, "--backend", device, "-q", "--tb=short", "--disable-warnings"],
        "ops": [*bench, "ops"],
        "models": [*bench, "networks"],
        "recipes": [*bench, "recipes"],
    }


def run(arguments: list[str], seconds: float) -> tuple[str, str]:
    """A part's verdict, and what it printed, which is kept even if time runs out."""
    folders = [*map(str, ROOT.glob("packages/*/src")), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(folders), "PYTHONUNBUFFERED": "1", "PYTHONUTF8": "1"}
    try:
        done = subprocess.run(
            [sys.executable, *arguments], cwd=ROOT, env=environment, capture_output=True, timeout=seconds
        )
    except subprocess.TimeoutExpired as late:
        return "OUT OF TIME", (late.stdout or b"").decode()
    if done.returncode:
        return "FAILED", f"{done.stdout.decode()}\n```\n{done.stderr.decode()[-4000:]}\n```"
    return "passed", done.stdout.decode()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(parts(''))}; by default all")
    parser.add_argument("--out", type=Path, default=Path("gpu-check.md"))
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu rehearses the check itself")
    options = parser.parse_args()
    commands = parts(options.device)
    if unknown := set(options.parts) - set(commands):
        parser.error(f"unknown part {unknown.pop()!r}; choose from {', '.join(commands)}")
    if options.device == "cuda" and run(["-c", "import torch; torch.zeros(1, device='cuda')"], 60)[0] != "passed":
        sys.exit("torch finds no GPU. `hatch run test-cuda-emulated` checks the kernels without one.")

    title = "# GPU check" if options.device == "cuda" else "# Rehearsal on the CPU: no GPU was used"
    summary, details, verdicts = [title, "", "| Part | Result | Seconds |", "|---|---|--:|"], [], set()
    deadline, names = time.monotonic() + SECONDS, options.parts or list(commands)
    for index, name in enumerate(names):
        start = time.monotonic()
        seconds = deadline - start - 75 * (len(names) - 1 - index)  # later parts get a turn
        verdict, printed = run(commands[name], seconds)
        verdicts.add(verdict)
        summary.append(f"| {name} | {verdict} | {time.monotonic() - start:.0f} |")
        details += ["", f"## {name}", "", printed]
        print(printed, summary[-1], sep="\n", flush=True)
        options.out.write_text("\n".join(summary + details), encoding="utf-8")
    print(f"Wrote {options.out}")
    sys.exit(verdicts != {"passed"})


if __name__ == "__main__":
    main()
