"""What all the tests share."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--backend",
        choices=["cpu", "reference", "cuda", "emulated"],
        help="run only the tests that take a `device`, on this back end; emulated runs the CUDA kernels on the CPU",
    )
    parser.addoption(
        "--floors", type=Path, metavar="FOLDER", help="train the small recipes in full, and keep them there"
    )


def pytest_configure(config):
    if config.getoption("backend") == "emulated":  # both libraries read these when they are imported
        os.environ.update(NUMBA_ENABLE_CUDASIM="1", TRITON_INTERPRET="1")


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        chosen, present = (
            metafunc.config.getoption("backend"),
            ["cpu", "reference"] + ["cuda"] * torch.cuda.is_available(),
        )
        metafunc.parametrize("device", [chosen] if chosen else present, indirect=True)


def pytest_collection_modifyitems(config, items):
    if config.getoption("backend"):
        config.hook.pytest_deselected(items=[item for item in items if "device" not in item.fixturenames])
        items[:] = [item for item in items if "device" in item.fixturenames]


@pytest.fixture(scope="session")
def samples():
    """The folder of `data/` (real scans) and `golden/` (the authors' outputs), whose licences keep them out of git."""
    if not os.environ.get("LIDAR_SAMPLES"):
        pytest.skip("needs real samples: set LIDAR_SAMPLES to the folder that holds data/ and golden/")
    return Path(os.environ["LIDAR_SAMPLES"]).resolve()


@pytest.fixture
def python_threads(pytestconfig):
    """A pool that lives until all tests end. A thread that exits holds MKL's locks even after it has been joined, and a
    process forked just then hangs in its first matrix product."""
    pool = ThreadPoolExecutor(3)
    pytestconfig.add_cleanup(pool.shutdown)
    return pool


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)
