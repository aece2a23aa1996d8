"""What all the tests share."""

import gc
import importlib.util
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from filelock import FileLock
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

collect_ignore = [] if importlib.util.find_spec("spconv") else ["packages/linkconv/src/linkconv/spconv.py"]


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
    if config.getoption("numprocesses", None):
        # Workers inherit these. They share the cores, so an idle thread must sleep instead of spinning.
        os.environ.update(OMP_WAIT_POLICY="PASSIVE", OPENBLAS_NUM_THREADS="1")


def pytest_ignore_collect(collection_path):
    """Doctests are collected by importing their module, which for a GPU kernel needs a GPU's libraries."""
    is_test = collection_path.name.startswith("test_")
    if collection_path.suffix == ".py" and not is_test and b">>>" not in collection_path.read_bytes():
        return True
    return None


def pytest_collect_file(file_path):
    """Left to itself, pytest would run a module a second time after its package had imported it."""
    for source in Path(__file__).parent.glob("packages/*/src"):
        if file_path.suffix == ".py" and file_path.is_relative_to(source):
            parts = file_path.relative_to(source).with_suffix("").parts
            importlib.import_module(".".join(parts).removesuffix(".__init__"))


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


def pytest_collection_finish():
    gc.freeze()  # spares every later garbage collection a walk through torch, Numba and Lightning


@pytest.fixture(scope="session")
def samples():
    """The folder of `data/` (real scans) and `golden/` (the authors' outputs), whose licences keep them out of git."""
    if not os.environ.get("LIDAR_SAMPLES"):
        pytest.skip("needs real samples: set LIDAR_SAMPLES to the folder that holds data/ and golden/")
    return Path(os.environ["LIDAR_SAMPLES"]).resolve()


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory, pytestconfig):
    """`shared_folder(name, fill)` gives a folder that `fill(folder)` has filled once, for all of xdist's workers."""
    root = tmp_path_factory.getbasetemp()
    if hasattr(pytestconfig, "workerinput"):
        root = root.parent

    def get(name, fill):
        folder, done = root / name, root / f"{name}.done"
        with FileLock(root / f"{name}.lock"):
            if not done.exists():
                shutil.rmtree(folder, ignore_errors=True)  # what a failed attempt left
                folder.mkdir()
                fill(folder)
                done.touch()
        return folder

    return get


@pytest.fixture
def one_thread(pytestconfig):
    """For tests that only drive tiny networks. Where workers fill the cores, more threads cost a quarter more."""
    before = torch.get_num_threads()
    if hasattr(pytestconfig, "workerinput"):
        torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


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


@pytest.fixture(autouse=True)
def _doctest_setting(request, doctest_namespace):
    """A docstring's example has `np` and `torch`, and runs in an empty folder."""
    if isinstance(request.node, pytest.DoctestItem):
        doctest_namespace.update(np=np, torch=torch)
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
