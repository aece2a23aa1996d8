"""A user's own network, loggers and callbacks, and the switch for tracebacks."""

import json
import sys

import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, LambdaCallback, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger

from lidar_models import evaluate, load_model, load_recipe, train
from lidar_models.engine.lightning_module import TrainingModule
from lidar_models_fixtures import QUICK, QUICK_RECIPE, write_scans

MODULE = """
from torch import nn

class PointMLP(nn.Sequential):
    def __init__(self, in_channels, classes, width=4, bias=True):
        super().__init__(nn.Linear(in_channels, width, bias), nn.Tanh(), nn.Linear(width, classes))

    def forward(self, points, batch):
        return super().forward(points)
"""
NETWORK = "--network", "my_networks:PointMLP"


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The current directory, with `data` and a module that is not on the path."""
    write_scans(tmp_path / "data", 5)
    (tmp_path / "my_networks.py").write_text(MODULE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path not in ("", ".")])
    yield tmp_path
    sys.modules.pop("my_networks", None)


def test_a_users_network_trains_resumes_scores_and_predicts(command, project):
    (project / "mine.toml").write_text(f'base = "{QUICK_RECIPE}"\nsteps = 150\nmodel.bias = false')
    arguments = "train", "mine.toml", "--data", "data", "--out", "run", *NETWORK, "--set", "model.width=8"
    command(*arguments, "--stop-after", 5)
    command(*arguments, "--resume")
    stored = json.loads((project / "run/config.json").read_text())["model"]
    assert stored == {"name": "own", "class_name": "PointMLP", "arguments": {"bias": False, "width": 8}}
    assert json.loads(command("eval", "run", "--data", "data", "--json", *NETWORK))["accuracy"] > 85
    assert "5 of 5" in command("predict", "run", "data", "--out", "out", *NETWORK)

    model = load_model("run", network=sys.modules["my_networks"].PointMLP)
    assert (model.network[0].weight.shape, model.network[0].bias) == ((8, 3), None)
    again = train("run/recipe.json", "data", out="again", network="my_networks.py:PointMLP")
    torch.testing.assert_close(again.state_dict(), model.state_dict(), rtol=0, atol=0)

    del sys.modules["my_networks"]
    assert "--network MODULE:PointMLP" in command("predict", "run", "data", "--out", "other", fails=True)
    assert "my_networks" not in sys.modules


@pytest.mark.parametrize(
    ("recipe", "options", "cause"),
    [
        (QUICK_RECIPE, ("--network", "PointMLP"), "takes module:Class"),
        (QUICK_RECIPE, ("--network", "my_network:PointMLP"), "No module named 'my_network'"),
        (QUICK_RECIPE, ("--network", "my_networks:PointMPL"), "did you mean 'PointMLP'"),
        (QUICK_RECIPE, (*NETWORK, "--set", "model.widht=8"), "unexpected keyword argument 'widht'"),
        (QUICK_RECIPE, ("--set", "cuboid_crop=0.5"), "is a setting of a 3D detector, and this is a segmenter"),
        (QUICK_RECIPE, ("--set", "dataset=kitti"), "minkunet is a segmenter, but kitti has 3D boxes"),
    ],
)
def test_mistakes_are_named(command, project, recipe, options, cause):
    assert cause in command("train", recipe, "--data", "data", "--out", "run", *options, fails=True)
    assert not (project / "run").exists()


def test_a_built_in_model_takes_no_network(command, project, run):
    assert "leave out --network" in command("predict", run, "data", "--out", "out", *NETWORK, fails=True)


def test_loggers_and_callbacks_get_the_runs_figures(project, monkeypatch):
    scores = iter([1.0, 5.0, 4.0, 9.0])
    monkeypatch.setattr(TrainingModule, "validate", lambda module: {"miou": next(scores)})
    best = ModelCheckpoint(project / "best", monitor="miou", mode="max")
    callbacks = [EarlyStopping("miou", mode="max", patience=1), best]
    settings = QUICK | {"steps": 4, "validations": 4}
    train(QUICK_RECIPE, "data", out="run", settings=settings, logger=CSVLogger("csv"), callbacks=callbacks)
    logged = [json.loads(line) for line in (project / "run/log.jsonl").read_text().splitlines()]
    assert [record["miou"] for record in logged] == [1, 5, 4]
    assert str(logged[-1]["loss"]) in next(project.rglob("metrics.csv")).read_text().splitlines()[-1]
    assert best.best_model_path.endswith("step=2.ckpt")


def test_a_run_that_a_callback_stops_is_saved(project):
    stop = LambdaCallback(on_train_batch_end=lambda trainer, *_: setattr(trainer, "should_stop", True))
    model = train(QUICK_RECIPE, "data", out="run", settings=QUICK | {"steps": 9}, callbacks=stop)
    assert torch.load("run/checkpoint.ckpt")["global_step"] == evaluate(model, "data")["scans"] == 1


def test_the_command_logs_to_tensorboard(command, project):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    command("train", QUICK_RECIPE, "--data", "data", "--out", "run", *NETWORK, "--set", "steps=2", "--tensorboard")
    last = json.loads((project / "run/log.jsonl").read_text().splitlines()[-1])
    scalar = events.EventAccumulator("run/tensorboard").Reload().Scalars("miou")[-1]
    assert (scalar.step, scalar.value) == (2, pytest.approx(last["miou"]))


@pytest.mark.parametrize("arguments", [("--traceback", "eval", "gone"), ("eval", "gone", "--traceback")])
def test_one_switch_shows_the_traceback(command, arguments):
    with pytest.raises(FileNotFoundError, match="not a model folder"):
        command(*arguments, "--data", "data")


def test_a_recipe_that_lists_every_tasks_settings_opens(tmp_path):
    """As release 0.3.0 stored them, with values that the task never read."""
    recipe = load_recipe("lasernet-kitti-small")
    unread = {"mix3d": 0.0, "lovasz_weight": 0.5, "mixing": {"pitch_degrees": [-20, 3]}, "image_crop": 1.0}
    unread["semi"] = {"method": "supervised", "label_share": 1.0, "decay": 0.99}
    (tmp_path / "recipe.json").write_text(json.dumps(recipe.model_dump(mode="json") | unread))
    assert load_recipe(tmp_path / "recipe.json") == recipe
    with pytest.raises(ValueError, match="lovasz_weight is a setting of a segmenter"):
        load_recipe(recipe, {"lovasz_weight": 0.5})
