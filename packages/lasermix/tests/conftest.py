import pytest
import torch


@pytest.fixture
def device(request, monkeypatch):
    """CPU tensors are worked on as arrays, so the other back ends take them down the path of a GPU's."""
    if request.param in ("reference", "emulated"):
        monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    return torch.device("cuda" if request.param == "cuda" else "cpu")
