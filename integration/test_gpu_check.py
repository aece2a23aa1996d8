import subprocess
import sys
from pathlib import Path

import pytest
import torch

from integration import gpu_check


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
def test_without_a_gpu_it_says_so_and_writes_no_table(tmp_path):
    done = subprocess.run([sys.executable, gpu_check.__file__], cwd=tmp_path, capture_output=True, text=True)
    assert "finds no GPU" in done.stderr
    assert not list(tmp_path.iterdir())


def test_failed_and_late_parts_are_reported_with_their_output(tmp_path, monkeypatch):
    programs = {"good": "print('| a row |')", "bad": "raise SystemExit('the cause')"}
    monkeypatch.setattr(gpu_check, "parts", lambda device: {name: ["-c", code] for name, code in programs.items()})
    monkeypatch.setattr(sys, "argv", ["gpu_check", "--device", "cpu", "--out", str(tmp_path / "out.md")])
    with pytest.raises(SystemExit, match="True"):
        gpu_check.main()
    table = (tmp_path / "out.md").read_text()
    assert all(text in table for text in ("no GPU was used", "| good | passed", "| bad | FAILED", "a row", "the cause"))
    assert gpu_check.run(["-c", "import time; print('so far'); time.sleep(60)"], 2) == ("OUT OF TIME", "so far\n")


def test_the_op_benchmarks_run_without_lidar_models_or_samples():
    code = """
import os, runpy, sys
os.environ["LIDAR_SAMPLES"] = "absent"
sys.modules["lidar_models"] = None
from benchmarks import harness
sector = harness._synthetic_scan(0)[:15_000]  # an eighth of the turn, as dense as the whole
harness._synthetic_scan = lambda seed: sector
sys.argv[1:] = "link_conv", "submanifold_conv3d", "--seconds", "0"
runpy.run_module("benchmarks")
"""
    printed = subprocess.check_output(
        [sys.executable, "-X", "utf8", "-c", code], cwd=Path(__file__).parents[1]
    ).decode()
    assert "synthetic" in printed
    assert "256 channels" in printed
