import pytest
import torch

import linkconv


@pytest.fixture(params=["cpu", "reference"])
def device(request):
    """Runs a test once on each back end, and gives the device to put its tensors on."""
    if request.param == "reference":
        with linkconv.use_reference():
            yield torch.device("cpu")
    else:
        yield torch.device(request.param)
