"""Data sets in their official layouts."""

from os import PathLike
from pathlib import Path
from typing import Any

from lidar_models.boxes import Boxes, Scene
from lidar_models.datasets.base import Benchmark, Dataset, DetectionBenchmark, DetectionDataset, Layout, Scan
from lidar_models.datasets.kitti import KITTI
from lidar_models.datasets.nuscenes import NuScenesLidarseg
from lidar_models.datasets.nuscenes_detection import NuScenesDetection
from lidar_models.datasets.rgbd import RGBDFrames
from lidar_models.datasets.s3dis import S3DIS
from lidar_models.datasets.scannet import ScanNet
from lidar_models.datasets.scannet_detection import ScanNetDetection
from lidar_models.datasets.semantickitti import ScribbleKITTI, SemanticKITTI
from lidar_models.datasets.simulated import SimulatedStreets
from lidar_models.datasets.sunrgbd import SUNRGBD
from lidar_models.datasets.waymo import Waymo
from lidar_models.settings import look_up

__all__ = [
    "DATASETS",
    "KITTI",
    "S3DIS",
    "SUNRGBD",
    "Benchmark",
    "Boxes",
    "Dataset",
    "DetectionBenchmark",
    "DetectionDataset",
    "NuScenesDetection",
    "NuScenesLidarseg",
    "RGBDFrames",
    "Scan",
    "ScanNet",
    "ScanNetDetection",
    "Scene",
    "ScribbleKITTI",
    "SemanticKITTI",
    "SimulatedStreets",
    "Waymo",
    "open_dataset",
    "task_of",
]

DATASETS: dict[str, type[Layout] | type[RGBDFrames]] = {
    "semantickitti": SemanticKITTI,
    "scribblekitti": ScribbleKITTI,
    "nuscenes-lidarseg": NuScenesLidarseg,
    "waymo": Waymo,
    "scannet": ScanNet,
    "s3dis": S3DIS,
    "kitti": KITTI,
    "nuscenes": NuScenesDetection,
    "simulated": SimulatedStreets,
    "sunrgbd": SUNRGBD,
    "scannet-boxes": ScanNetDetection,
    "rgbd": RGBDFrames,
}


def task_of(dataset: Any) -> str:
    """What a data set, or its class, serves."""
    return "detect" if hasattr(dataset, "scenes") else "pretrain" if hasattr(dataset, "pairs") else "segment"


def open_dataset(data: str | PathLike | Dataset | DetectionDataset, layout: str) -> Any:
    """`data` itself, or if it is a folder, the data set that lies there in `layout`."""
    return look_up(DATASETS, layout, "data set")(Path(data)) if isinstance(data, str | PathLike) else data
