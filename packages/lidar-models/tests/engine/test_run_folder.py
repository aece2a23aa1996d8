"""A run's folder loses nothing, and goes on only as it started."""

import json
import shutil

import numpy as np
import pytest
import torch
from filelock import FileLock
from safetensors.torch import load_file, save_file

from lidar_models import create_model, load_model, train
from lidar_models.datasets.own.scans import OwnScans
from lidar_models.datasets.own.settings import OwnData
from lidar_models_fixtures import QUICK, QUICK_RECIPE, TINY, random_scan, write_scan, write_scans

SETTINGS = QUICK | {"steps": 4, "log_every": 1}


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    folder = tmp_path_factory.mktemp("started")
    train(QUICK_RECIPE, write_scans(folder / "data", 5), out=folder / "run", settings=SETTINGS, stop_after=2)
    return folder


@pytest.fixture
def half(started, tmp_path):
    """A folder with `data`, and a `run` that has taken two of its four steps."""
    return shutil.copytree(started, tmp_path / "half")


def resume(folder, **changes):
    return train(QUICK_RECIPE, folder / "data", out=folder / "run", settings=SETTINGS | changes, resume=True)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.unlink(), "is missing"),
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "cut off or damaged"),
        (lambda path: path.write_bytes(b""), "cut off or damaged"),
        (
            lambda path: path.write_bytes(path.read_bytes()[:99_000] + b"\1" * 900 + path.read_bytes()[99_900:]),
            "damaged",
        ),
    ],
)
def test_without_a_whole_checkpoint_the_model_stays(half, damage, cause):
    weights = (half / "run/model.safetensors").read_bytes()
    damage(half / "run/checkpoint.ckpt")
    with pytest.raises((ValueError, FileNotFoundError), match=f"checkpoint.ckpt.*{cause}"):
        resume(half)
    assert (half / "run/model.safetensors").read_bytes() == weights


def test_a_second_training_in_one_folder_is_refused(half):
    with FileLock(half / "run/.lock"), pytest.raises(FileExistsError, match="another training is running"):
        resume(half)


def test_a_run_that_never_saved_does_not_block_its_folder(half):
    with pytest.raises(ValueError, match="the loss is"):
        train(QUICK_RECIPE, half / "data", out=half / "new", settings=SETTINGS | {"optimizer.learning_rate": 1e30})
    train(QUICK_RECIPE, half / "data", out=half / "new", settings=SETTINGS)
    (half / "mine").mkdir()
    (half / "mine/recipe.json").write_text("{}")
    with pytest.raises(FileExistsError, match="already exists"):
        train(QUICK_RECIPE, half / "data", out=half / "mine", settings=SETTINGS)


def test_the_log_has_each_step_once_and_new_files_stay_out(half):
    with (half / "run/log.jsonl").open("a") as log:
        log.write('{"step": 3}\n{"step": 4, "lo')
    write_scans(half / "data/new", 5, first=5)
    whole = train(QUICK_RECIPE, write_scans(half / "same", 5), out=half / "whole", settings=SETTINGS)
    torch.testing.assert_close(resume(half).state_dict(), whole.state_dict(), rtol=0, atol=0)
    assert [json.loads(line)["step"] for line in (half / "run/log.jsonl").read_text().splitlines()] == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda path: write_scan(path, random_scan(1), label=np.arange(200) % 2), "labels of s01.npy have changed"),
        (lambda path: write_scan(path, random_scan(1)[::-1]), "labels of s01.npy have changed"),
        (lambda path: write_scan(path, random_scan(77)), "s01.npy, of the run's split, has other points"),
        (lambda path: path.unlink(), "s01.npy, of the run's split, is missing"),
    ],
)
def test_changed_data_is_not_resumed_on(half, change, cause):
    change(half / "data/s01.npy")
    with pytest.raises((ValueError, FileNotFoundError), match=cause):
        resume(half)


@pytest.mark.parametrize("change", [{"data.ignore": 0}, {"data.val": "s00"}, {"seed": 1}])
def test_changed_settings_are_not_resumed_with(half, change):
    with pytest.raises(ValueError, match=f"started with another {next(iter(change))}"):
        resume(half, **change)


def test_a_benchmarks_changed_labels_are_not_resumed_on(streets, tmp_path):
    data = shutil.copytree(streets, tmp_path / "data")
    train(QUICK_RECIPE, data, out=tmp_path / "run", settings=TINY, stop_after=1)
    path = data / "sequences/02/labels/000000.label"
    np.full(path.stat().st_size // 4, 40, "<u4").tofile(path)
    with pytest.raises(ValueError, match=r"no longer gives the labels.json"):
        train(QUICK_RECIPE, data, out=tmp_path / "run", settings=TINY, resume=True)


def test_an_earlier_releases_run_keeps_its_classes_and_settings(tmp_path):
    """There 0 was no class by default, and the recipe had other settings and fewer."""
    for seed in range(3):
        write_scan(tmp_path / f"data/{seed}.npy", random_scan(seed), label=np.arange(200) % 3)
    earlier = SETTINGS | {"data.ignore": 0, "lovasz_weight": 0.5}
    train(QUICK_RECIPE, tmp_path / "data", out=tmp_path / "run", settings=earlier, stop_after=2)
    stored = json.loads((tmp_path / "run/recipe.json").read_text())
    del stored["data"]["columns"]
    (tmp_path / "run/recipe.json").write_text(json.dumps(stored))
    (tmp_path / "run/files.json").write_text('{"train": ["0.npy", "1.npy"], "val": ["2.npy"]}')
    with pytest.raises(ValueError, match="started with another steps"):
        resume(tmp_path, steps=5)
    whole = train(QUICK_RECIPE, tmp_path / "data", out=tmp_path / "whole", settings=earlier)
    resumed = resume(tmp_path)
    assert resumed.classes == ("1", "2")
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)


def test_a_failed_save_names_the_file_and_keeps_the_last(half, monkeypatch):
    def full(*_):
        raise RuntimeError("[enforce fail at inline_container.cc] . unexpected pos 64 vs 0")

    before = {name: (half / "run" / name).read_bytes() for name in ("checkpoint.ckpt", "model.safetensors")}
    monkeypatch.setattr(torch, "save", full)
    with pytest.raises(OSError, match=r"checkpoint.ckpt cannot be written"):
        resume(half)
    assert before == {name: (half / "run" / name).read_bytes() for name in before}


def test_damaged_weights_are_refused(half):
    path = half / "run/model.safetensors"
    content, weights = path.read_bytes(), {name: value.clone() for name, value in load_file(path).items()}
    middle = len(content) // 2
    path.write_bytes(content[:middle] + bytes(4096) + content[middle + 4096 :])
    with pytest.raises(ValueError, match=r"model.safetensors: the file is damaged"):
        load_model(half / "run")
    next(value for value in weights.values() if value.ndim > 1).view(-1)[0] = torch.nan
    save_file(weights, path)  # with no checksum
    with pytest.raises(ValueError, match="holds NaN"):
        load_model(half / "run")


def test_a_network_that_gives_nan_labels_nothing():
    model = create_model(QUICK_RECIPE, settings=TINY)
    list(model.parameters())[-1].data.fill_(torch.nan)
    with pytest.raises(ValueError, match="the network gave NaN"):
        model.predict(np.ones((5, 4)))


def test_an_opened_folder_resumes_only_if_it_splits_alike(half):
    with pytest.raises(ValueError, match="does not give the files"):
        train(
            QUICK_RECIPE,
            OwnScans(half / "data", OwnData(val=["s00"])),
            out=half / "run",
            settings=SETTINGS,
            resume=True,
        )
    train(QUICK_RECIPE, OwnScans(half / "data"), out=half / "run", settings=SETTINGS, resume=True)
