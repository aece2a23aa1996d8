import sys

import pytest
import torch

import linkconv


@pytest.fixture
def device(request, monkeypatch, tmp_path_factory):
    """Runs a test once on each back end, and gives the device to put its tensors on."""
    if request.param == "emulated":
        if sys.platform != "linux":
            pytest.skip("Triton runs on Linux alone")
        from linkconv_emulation import emulate_cuda

        emulate_cuda(monkeypatch, tmp_path_factory.getbasetemp())
    elif request.param == "reference":
        monkeypatch.setattr(linkconv._backends, "forced", "reference")
    return torch.device("cuda" if request.param == "cuda" else "cpu")
