"""Two CPU ranks under torchrun, and in the environment that SLURM's srun gives its tasks."""

import json
import os
import subprocess
import sys

import pytest
import torch
from lightning.fabric.plugins.environments.lightning import find_free_network_port

from lidar_models import evaluate, load_model, train
from lidar_models.engine.predict import predict_files
from lidar_models.ranks import launcher
from lidar_models.simulator import simulate
from lidar_models_fixtures import TINY, TINY_SENSOR, narrow

STEP = {"steps": 3, "batch_size": 2, "scans_per_pass": 1, "validations": 1}
LASERMIX = "lasermix-fidnet-semantickitti-small"
JOBS = {
    "link-semantickitti-small": TINY | STEP,
    "link-centerpoint-kitti-small": STEP | {"model.voxel_edges": [0.8, 0.8, 0.5], "model.min_score": 0},
    LASERMIX: narrow(LASERMIX) | STEP | {"semi.label_share": 0.5},
}
# Each rank keeps its own replica's weights, and then goes through the commands.
PROGRAM = """
import json, os, sys, torch
from lidar_models import cli
from lidar_models.engine.lightning_module import TrainingModule

def keep(learner):
    torch.save(dict(learner.named_parameters()), f"{out}-rank{learner.global_rank}.pt")

TrainingModule.on_train_end = keep
for out, (data, settings) in json.loads(sys.argv[1]).items():
    changes = [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]
    for words in (
        ["train", out, "--data", data, "--out", out, *changes],
        ["eval", out, "--data", data, "--json"],
        ["predict", out, data, "--out", f"{out}-results"],
    ):
        cli.app([*words, "--device", "cpu"], standalone_mode=False)
"""


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folders = {layout: tmp_path_factory.mktemp(layout) for layout in ("semantickitti", "kitti")}
    for layout, folder in folders.items():
        simulate(folder, format=layout, train_scenes=4, val_scenes=3, frames=1, sensor=TINY_SENSOR)
    return {name: folders["kitti" if "-kitti" in name else "semantickitti"] for name in JOBS}


def torchrun(arguments, folder):
    options = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={find_free_network_port()}"]
    command = [sys.executable, "-m", "torch.distributed.run", *options, "--no-python", sys.executable, *arguments]
    return [subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True)]


def srun(arguments, folder):
    """As two machines with one task each."""
    job = {"NTASKS": 2, "NTASKS_PER_NODE": 1, "NNODES": 2, "LOCALID": 0, "JOB_ID": 7, "STEP_ID": 0, "JOB_NAME": "job"}
    shared = os.environ | {f"SLURM_{name}": str(value) for name, value in job.items()} | {"OMP_NUM_THREADS": "1"}
    shared |= {"SLURM_NODELIST": "localhost", "MASTER_PORT": str(find_free_network_port())}
    tasks = [shared | {"SLURM_PROCID": rank, "SLURM_NODEID": rank} for rank in "01"]
    command = [sys.executable, *arguments]
    return [subprocess.Popen(command, cwd=folder, env=task, stdout=subprocess.PIPE, text=True) for task in tasks]


def run_jobs(launch, data, folder, jobs):
    processes = launch(["-c", PROGRAM, json.dumps({name: (str(data[name]), JOBS[name]) for name in jobs})], folder)
    try:
        printed = "".join(process.communicate(timeout=600)[0] for process in processes)
    finally:
        for process in processes:
            process.terminate()
    assert [process.returncode for process in processes] == [0] * len(processes)
    return printed


@pytest.mark.parametrize("launch", [torchrun, srun])
def test_two_ranks_equal_one_process(launch, data, tmp_path):
    *outputs, rest = run_jobs(launch, data, tmp_path, JOBS).split("-results\n")
    assert (len(outputs), rest) == (3, "")  # only one rank prints
    for (name, settings), printed in zip(JOBS.items(), outputs, strict=True):
        torch.testing.assert_close(*(torch.load(tmp_path / f"{name}-rank{rank}.pt") for rank in "01"), rtol=0, atol=0)
        model, (scores, _, summary) = load_model(tmp_path / name, device="cpu"), printed.rpartition("Labelled ")
        shared, alone = json.loads(scores), evaluate(model, data[name])
        assert (shared.pop("iou", 0), shared) == (pytest.approx(alone.pop("iou", 0)), pytest.approx(alone))

        written, _ = predict_files(model, [data[name]], tmp_path / f"{name}-alone")
        assert (summary[:6], len(written)) == ("7 of 7", 7)
        for path in (path for path in written if path.suffix == ".label"):
            twin = tmp_path / f"{name}-results" / path.relative_to(tmp_path / f"{name}-alone")
            assert twin.read_bytes() == path.read_bytes()

        train(name, data[name], out=tmp_path / f"{name}-one", settings=settings, device="cpu")
        two, one = (
            json.loads((tmp_path / run / "log.jsonl").read_text().splitlines()[-1]) for run in (name, f"{name}-one")
        )
        assert two["loss"] == pytest.approx(one["loss"], rel=0.05)
        assert all(two[key] == pytest.approx(value) for key, value in shared.items() if key in two)


def test_a_batch_script_or_a_single_task_waits_for_no_other(monkeypatch):
    for name, value in {"SLURM_NTASKS": "4", "SLURM_PROCID": "0", "ENVIRONMENT": "BATCH"}.items():
        monkeypatch.setenv(name, value)
    assert launcher() is None
    monkeypatch.setenv("SLURM_STEP_ID", "0")
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "1")
    assert launcher() is None
