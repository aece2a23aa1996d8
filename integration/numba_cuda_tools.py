"""Runs and compiles Numba CUDA kernels without a GPU, for every package's tests."""

import sys
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch


def _arrays(arguments):
    return [item.numpy() if isinstance(item, torch.Tensor) else item for item in arguments]


def simulate_numba(body, blocks, arguments):
    """Stands in for `_launch._start_numba`. The grid is small, so that every thread strides."""
    from numba import cuda

    assert blocks > 0
    with np.errstate(over="ignore"):
        cuda.jit(body)[2, 1](*_arrays(arguments))


def assert_all_kernels_compile(module, launcher, calls, capability):
    """`calls` are recorded arguments of `_start_numba`, and must cover every kernel of `module`."""
    from cuda.core import Linker, LinkerOptions, ObjectCode
    from numba import cuda
    from numba.cuda.typing.typeof import typeof

    launched = {body: arguments for body, _, arguments in calls}
    functions = [item for item in vars(module).values() if hasattr(item, "__code__")]
    assert set(launched) == {function for function in functions if "gridsize" in function.__code__.co_names}
    device, arch = SimpleNamespace(compute_capability=capability), f"sm_{capability[0]}{capability[1]}"
    with mock.patch.object(cuda.dispatcher, "get_current_device", return_value=device):
        for body, arguments in launched.items():
            kernel = launcher.numba_kernel(body).py_func
            ptx, _ = cuda.compile_ptx(kernel, tuple(map(typeof, _arrays(arguments))), cc=capability)
            assert f".target {arch}" in ptx
            linker = Linker(ObjectCode.from_ptx(ptx.encode()), options=LinkerOptions(arch=arch))
            assert linker.link("cubin").code.startswith(b"\x7fELF")


def use_backend(name, package, monkeypatch):
    """Make a package pick that back end. Returns the device for a test's tensors."""
    if name == "emulated":
        if sys.platform != "linux":
            pytest.skip("the test environment has numba-cuda on Linux alone")
        monkeypatch.setattr(f"{package}._launch._start_numba", simulate_numba)
    if name in ("emulated", "reference"):
        monkeypatch.setattr(f"{package}._backends.forced", "cuda" if name == "emulated" else name)
    return torch.device("cuda" if name == "cuda" else "cpu")
