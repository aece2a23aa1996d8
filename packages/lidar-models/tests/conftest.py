import sys
from functools import partial

import pytest

from lidar_models import cli, train
from lidar_models.simulator import simulate
from lidar_models_fixtures import TINY, TINY_SENSOR


@pytest.fixture(scope="session")
def streets(shared_folder):
    """Five training scans and three validation scans, simulated, in SemanticKITTI's layout. Do not change it."""
    return shared_folder("streets", partial(simulate, train_scenes=5, val_scenes=3, frames=1, sensor=TINY_SENSOR))


@pytest.fixture(scope="session")
def run(streets, shared_folder):
    """A briefly trained run folder. Do not change it."""
    options = {"settings": TINY | {"steps": 80}, "device": "cpu"}
    return shared_folder("run", lambda folder: train("link-semantickitti-small", streets, out=folder, **options))


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs the command line, and returns what it printed, or with `fails` its error."""

    def call(*arguments, fails=False):
        monkeypatch.setattr(sys, "argv", ["lidar-models", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        assert bool(stop.value.code) == fails, stop.value.code
        printed = capsys.readouterr().out
        return stop.value.code if fails else printed

    return call
