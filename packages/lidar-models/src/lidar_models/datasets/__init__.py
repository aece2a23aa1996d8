"""Data sets in their official layouts."""

from os import PathLike
from pathlib import Path

from lidar_models.datasets.base import Benchmark, Dataset, Scan
from lidar_models.datasets.nuscenes import NuScenesLidarseg
from lidar_models.datasets.s3dis import S3DIS
from lidar_models.datasets.scannet import ScanNet
from lidar_models.datasets.semantickitti import SemanticKITTI
from lidar_models.datasets.waymo import Waymo
from lidar_models.settings import look_up

__all__ = [
    "DATASETS",
    "S3DIS",
    "Benchmark",
    "Dataset",
    "NuScenesLidarseg",
    "Scan",
    "ScanNet",
    "SemanticKITTI",
    "Waymo",
    "open_dataset",
]

DATASETS: dict[str, type[Benchmark]] = {
    "semantickitti": SemanticKITTI,
    "nuscenes-lidarseg": NuScenesLidarseg,
    "waymo": Waymo,
    "scannet": ScanNet,
    "s3dis": S3DIS,
}


def open_dataset(data: str | PathLike | Dataset, layout: str) -> Dataset:
    """`data` itself, or if it is a folder, the data set that lies there in `layout`."""
    return look_up(DATASETS, layout, "data set")(Path(data)) if isinstance(data, str | PathLike) else data
