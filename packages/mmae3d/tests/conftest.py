import sys

import pytest
import torch

from integration.numba_cuda_tools import simulate_numba


@pytest.fixture
def device(request, monkeypatch):
    """Runs a test once on each back end, and gives the device to put its tensors on."""
    from mmae3d import _dispatch, _launch  # not earlier: Numba must first see whether to simulate

    if request.param == "emulated":
        if sys.platform != "linux":
            pytest.skip("the test environment has numba-cuda on Linux alone")
        monkeypatch.setattr(_launch, "_start_numba", simulate_numba)
        monkeypatch.setattr(_dispatch, "backend_name", lambda tensor: "cuda")
    elif request.param == "reference":
        monkeypatch.setattr(_dispatch, "backend_name", lambda tensor: "reference")
    return torch.device("cuda" if request.param == "cuda" else "cpu")
