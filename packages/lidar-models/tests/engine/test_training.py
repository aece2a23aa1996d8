import json
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from lidar_models import Cloud, create_model, evaluate, load_model, load_recipe, train
from lidar_models.core.batches import passes_per_step
from lidar_models.datasets import Scan, SemanticKITTI
from lidar_models.datasets.clips import Clip
from lidar_models.engine.lightning_module import TrainingModule
from lidar_models.engine.planning import make_plan
from lidar_models.tasks.segment.learner import SegmentationBatches
from lidar_models_fixtures import TINY, TINY_PTV3, PointNetwork

RECIPE = "link-semantickitti-small"


def weights(run):
    return load_file(run / "model.safetensors")


def log(run):
    return [json.loads(line) for line in (run / "log.jsonl").read_text().splitlines()]


def test_training_learns_and_logs_what_eval_scores(run, streets):
    scores = evaluate(run, streets, device="cpu")
    labels = np.concatenate([scan.labels for scan in SemanticKITTI(streets).scans("val")])
    assert scores["accuracy"] > 10 + 100 * np.bincount(labels[labels >= 0]).max() / (labels >= 0).sum()
    assert [record["step"] for record in log(run)] == [40, 50, 80]
    assert log(run)[-1]["miou"] == scores["miou"]


@pytest.mark.parametrize(
    ("build", "settings"),
    [
        (lambda: RECIPE, TINY),
        (lambda: "link-encoder-semantickitti", TINY | {"batch_size": 3, "keep": "last", "precision": "bf16-mixed"}),
        (
            lambda: "ptv3-semantickitti",
            TINY_PTV3 | {"steps": 4, "batch_size": 4, "keep": "last", "precision": "32-true"},
        ),
        (lambda: torch.manual_seed(1) and PointNetwork(dropout=0.5), {"steps": 4}),
    ],
)
def test_two_steps_resume_two_equals_four(streets, tmp_path, build, settings):
    options = {"data": streets, "settings": settings, "device": "cpu"}
    train(build(), out=tmp_path / "whole", **options)
    train(build(), out=tmp_path / "parts", stop_after=2, **options)
    halfway = weights(tmp_path / "parts")
    for _ in range(2):  # the second finds nothing left to do
        train(build(), out=tmp_path / "parts", resume=True, **options)
        torch.testing.assert_close(weights(tmp_path / "parts"), weights(tmp_path / "whole"), rtol=0, atol=0)
    assert not all(torch.equal(halfway[name], value) for name, value in weights(tmp_path / "whole").items())


def test_workers_change_nothing(streets, tmp_path):
    for workers in (0, 2):
        train(RECIPE, streets, out=tmp_path / str(workers), settings=TINY, workers=workers, device="cpu")
    torch.testing.assert_close(weights(tmp_path / "0"), weights(tmp_path / "2"), rtol=0, atol=0)


def test_a_kill_during_a_save_leaves_the_last_good_one(streets, tmp_path):
    settings = TINY | {"save_every": 1}
    program = f"""
import os, torch, lidar_models
save = torch.save
def die_at_step_3(checkpoint, path):
    if checkpoint["global_step"] == 3:
        path.write_bytes(b"half")
        os._exit(9)
    save(checkpoint, path)
torch.save = die_at_step_3
lidar_models.train({RECIPE!r}, {str(streets)!r}, out={str(tmp_path / "killed")!r}, settings={settings}, device="cpu")
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True).returncode == 9
    load_model(tmp_path / "killed")
    train(RECIPE, streets, out=tmp_path / "killed", settings=settings, resume=True, device="cpu")
    train(RECIPE, streets, out=tmp_path / "whole", settings=settings, device="cpu")
    torch.testing.assert_close(weights(tmp_path / "killed"), weights(tmp_path / "whole"), rtol=0, atol=0)


def test_the_best_validation_is_kept_across_a_resume(streets, tmp_path, monkeypatch):
    scores = iter([1, 9, 3, 2])
    monkeypatch.setattr(TrainingModule, "validate", lambda task: {"miou": next(scores)})
    options = {"out": tmp_path, "settings": TINY | {"validations": 4, "keep": "best"}, "device": "cpu"}
    train(RECIPE, streets, stop_after=2, **options)
    best = weights(tmp_path)
    returned = train(RECIPE, streets, resume=True, **options)
    torch.testing.assert_close(weights(tmp_path), best, rtol=0, atol=0)
    torch.testing.assert_close(dict(returned.network.state_dict()), best, rtol=0, atol=0)


def test_runs_are_not_overwritten_or_resumed_wrongly(run, streets, tmp_path):
    before = weights(run)
    with pytest.raises(FileExistsError, match="--resume"):
        train(RECIPE, streets, out=run, settings=TINY)
    with pytest.raises(ValueError, match="started with another steps"):
        train(RECIPE, streets, out=run, settings=TINY, resume=True)
    with pytest.raises(FileNotFoundError, match="no run to resume"):
        train(RECIPE, streets, out=tmp_path / "typo", resume=True)
    torch.testing.assert_close(weights(run), before)


def test_a_diverged_run_stops_before_it_saves(streets, tmp_path):
    with pytest.raises(ValueError, match="the loss is nan"):
        train(RECIPE, streets, out=tmp_path, settings=TINY | {"optimizer.learning_rate": 1e30, "validations": 0})
    assert not (tmp_path / "model.safetensors").exists()


def test_own_module_on_own_data(tmp_path):
    clouds = [np.random.default_rng(seed).uniform(-1, 1, (300, 4)) for seed in range(3)]
    scans = [Scan(Cloud.from_rows(rows), (rows[:, 2] > 0).astype(np.uint8)) for rows in clouds]
    scans.append(Scan(Cloud.from_rows(np.zeros((0, 4))), np.zeros(0, int)))
    data = SimpleNamespace(classes=["low", "high"], scans=lambda split: scans)
    model = train(PointNetwork(2), data, out=tmp_path / "run", settings={"steps": 200})
    assert evaluate(model, data)["accuracy"] > 95
    assert evaluate(load_model(tmp_path / "run", network=PointNetwork(2)), data) == evaluate(model, data)
    with pytest.raises(ValueError, match=r"network=PointNetwork\("):
        load_model(tmp_path / "run")
    with pytest.raises(ValueError, match=r"2 classes.*but gave"):
        train(PointNetwork(5), data, out=tmp_path / "wide")
    with pytest.raises(ValueError, match="the model's classes are"):
        train(create_model(RECIPE), data, out=tmp_path / "other")


@pytest.mark.parametrize("devices", [1, 3, 4, 16])
def test_a_step_holds_the_same_scans_on_any_number_of_devices(streets, devices):
    recipe, scans = load_recipe("link-semantickitti"), SemanticKITTI(streets).scans("train")

    def second_step(devices):
        passes = passes_per_step(recipe, devices)
        ranks = [
            SegmentationBatches(
                [Clip(cloud, (), labels) for cloud, labels in scans], recipe, recipe.config(), rank, devices
            )
            for rank in range(devices)
        ]
        return [batches[passes + turn] for turn in range(passes) for batches in ranks]

    shared = second_step(devices)
    assert sum(len(batch.batch.unique()) for batch in shared) == 8
    assert max(len(batch.batch.unique()) for batch in shared) <= 2
    assert np.mean([batch.weight for batch in shared]) == pytest.approx(1)
    assert torch.equal(torch.cat([b.points for b in shared]), torch.cat([b.points for b in second_step(2)]))


def test_two_ranks_equal_one_process(streets, tmp_path):
    """One scan has only ignored labels and one no points; three validation scans do not divide by two."""
    data = shutil.copytree(streets, tmp_path / "data") / "sequences"
    (data / "00/labels/000000.label").write_bytes(bytes((data / "00/labels/000000.label").stat().st_size))
    for name in ("01/velodyne/000000.bin", "01/labels/000000.label"):
        (data / name).write_bytes(b"")
    settings = TINY | {"batch_size": 2, "scans_per_pass": 1, "steps": 3, "optimizer.name": "sgd"}
    command = [
        Path(sys.executable).with_name("lidar-models"),
        "train",
        RECIPE,
        "--data",
        data,
        "--out",
        tmp_path / "two",
    ]
    command += ["--devices", "2", "--device", "cpu", *(f"--set={key}={value}" for key, value in settings.items())]
    for extra in (["--stop-after", "1"], ["--resume"]):
        done = subprocess.run([*command, *extra], capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr

    one = train(RECIPE, data, out=tmp_path / "one", settings=settings, device="cpu")
    two = load_model(tmp_path / "two", device="cpu")
    torch.testing.assert_close(dict(two.named_parameters()), dict(one.named_parameters()), rtol=0, atol=2e-4)
    assert log(tmp_path / "two")[-1]["loss"] == pytest.approx(log(tmp_path / "one")[-1]["loss"], rel=1e-3)
    assert log(tmp_path / "two")[-1]["accuracy"] == pytest.approx(evaluate(two, data)["accuracy"], abs=0.02)


def test_validating_on_training_frames_is_said(streets):
    notes = [make_plan(RECIPE, streets, None, {"train_split": split}).notes for split in ("train", "trainval")]
    assert notes == [[], ["trainval holds frames of val, so validation shows only the fit"]]
