import pytest

from integration.numba_cuda_tools import use_backend


@pytest.fixture
def device(request, monkeypatch):
    """Runs a test once on each back end, and gives the device to put its tensors on."""
    return use_backend(request.param, "serialize_pc", monkeypatch)
