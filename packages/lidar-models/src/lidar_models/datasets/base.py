"""What training and evaluation need of a data set."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from lidar_models.files.clouds import Cloud


class Scan(NamedTuple):
    cloud: Cloud
    labels: np.ndarray  # (N,) from 0 to C - 1, or -1 to ignore


class Dataset(Protocol):
    @property
    def classes(self) -> Sequence[str]: ...

    def scans(self, split: str) -> Sequence[Scan]:
        """The labelled scans of "train", "val" or "trainval", which may be none. They may be read on demand."""
