"""Data sets in their official layouts."""

from os import PathLike
from pathlib import Path

from lidar_models.datasets.base import Dataset, Scan
from lidar_models.datasets.semantickitti import SemanticKITTI
from lidar_models.settings import look_up

__all__ = ["DATASETS", "Dataset", "Scan", "SemanticKITTI", "open_dataset"]

DATASETS = {"semantickitti": SemanticKITTI}


def open_dataset(data: str | PathLike | Dataset, layout: str) -> Dataset:
    """`data` itself, or if it is a folder, the data set that lies there in `layout`."""
    return look_up(DATASETS, layout, "data set")(Path(data)) if isinstance(data, str | PathLike) else data
