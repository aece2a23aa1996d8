import pytest
from hatchling.builders.wheel import WheelBuilder

from integration.environments import PACKAGES, ROOT, Environment, requirements
from integration.tiny_recipes import write_layouts


@pytest.fixture(scope="session")
def wheels(tmp_path_factory):
    folder = str(tmp_path_factory.mktemp("wheels"))
    return {
        name: next(WheelBuilder(str(ROOT / "packages" / name)).build(directory=folder, versions=["standard"]))
        for name in PACKAGES
    }


@pytest.fixture(scope="session")
def from_wheels(wheels, tmp_path_factory):
    """An environment with all six, and no extra."""
    environment = Environment(tmp_path_factory.mktemp("whole"), requirements("lidar-models"))
    environment.install(*wheels.values())
    return environment


@pytest.fixture(scope="session")
def layouts(tmp_path_factory):
    """Every data set in small. Do not change them."""
    return write_layouts(tmp_path_factory.mktemp("layouts"))
