"""What all the tests share."""

import os
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def samples():
    """The folder of `data/` (real scans) and `golden/` (the authors' outputs), whose licences keep them out of git."""
    if not os.environ.get("LIDAR_SAMPLES"):
        pytest.skip("needs real samples: set LIDAR_SAMPLES to the folder that holds data/ and golden/")
    return Path(os.environ["LIDAR_SAMPLES"]).resolve()


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)
