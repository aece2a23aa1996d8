"""Data sets in their official layouts."""

from os import PathLike
from pathlib import Path
from typing import Any

from lidar_models.datasets.base import Benchmark, Dataset, DetectionBenchmark, DetectionDataset, Layout, Scan
from lidar_models.datasets.checks import NotThisLayoutError
from lidar_models.datasets.coco.dataset import COCO
from lidar_models.datasets.few_shot.dataset import CIFARFS, FC100, ImageFolders, MiniImageNet
from lidar_models.datasets.kitti.dataset import KITTI
from lidar_models.datasets.kitti.simulated import SimulatedStreets
from lidar_models.datasets.kitti_images import KITTIImages
from lidar_models.datasets.nuscenes.detection import NuScenesDetection
from lidar_models.datasets.nuscenes.lidarseg import NuScenesLidarseg
from lidar_models.datasets.own import OwnData, OwnScans, OwnScenes
from lidar_models.datasets.rgbd import RGBDFrames
from lidar_models.datasets.s3dis import S3DIS
from lidar_models.datasets.scannet.detection import ScanNetDetection
from lidar_models.datasets.scannet.scannet200 import ScanNet200
from lidar_models.datasets.scannet.segmentation import ScanNet
from lidar_models.datasets.semantickitti import ScribbleKITTI, SemanticKITTI
from lidar_models.datasets.sunrgbd import SUNRGBD
from lidar_models.datasets.waymo.dataset import Waymo
from lidar_models.structures.boxes import Boxes, Scene
from lidar_models.support.settings import look_up

__all__ = [
    "CIFARFS",
    "COCO",
    "DATASETS",
    "FC100",
    "KITTI",
    "OWN_LAYOUTS",
    "S3DIS",
    "SUNRGBD",
    "Benchmark",
    "Boxes",
    "Dataset",
    "DetectionBenchmark",
    "DetectionDataset",
    "ImageFolders",
    "KITTIImages",
    "Layout",
    "MiniImageNet",
    "NuScenesDetection",
    "NuScenesLidarseg",
    "OwnData",
    "OwnScans",
    "OwnScenes",
    "RGBDFrames",
    "Scan",
    "ScanNet",
    "ScanNet200",
    "ScanNetDetection",
    "Scene",
    "ScribbleKITTI",
    "SemanticKITTI",
    "SimulatedStreets",
    "Waymo",
    "open_dataset",
    "task_of",
]

DATASETS: dict[str, type[Any]] = {
    "semantickitti": SemanticKITTI,
    "scribblekitti": ScribbleKITTI,
    "nuscenes-lidarseg": NuScenesLidarseg,
    "waymo": Waymo,
    "scannet": ScanNet,
    "scannet200": ScanNet200,
    "s3dis": S3DIS,
    "kitti": KITTI,
    "nuscenes": NuScenesDetection,
    "simulated": SimulatedStreets,
    "sunrgbd": SUNRGBD,
    "scannet-boxes": ScanNetDetection,
    "rgbd": RGBDFrames,
    "coco": COCO,
    "kitti-images": KITTIImages,
    "folders": ImageFolders,
    "cifar-fs": CIFARFS,
    "fc100": FC100,
    "miniimagenet": MiniImageNet,
    "own": OwnScans,
    "own-boxes": OwnScenes,
}
OWN_LAYOUTS = {"segment": "own", "detect": "own-boxes"}  # by task


def task_of(dataset: Any) -> str:
    """Tell which task a data set serves.

    Args:
        dataset: a data set, or its class.

    Returns:
        "segment", "detect", "pretrain", "detect-2d", "detect-mono" or "classify".

    Example:
        >>> task_of(KITTI), task_of(SemanticKITTI)
        ('detect', 'segment')
    """
    by_method = "detect" if hasattr(dataset, "scenes") else "pretrain" if hasattr(dataset, "pairs") else "segment"
    return getattr(dataset, "task", by_method)


def open_dataset(data: Any, layout: str, own: OwnData | None = None, split: str = "train", **options: Any) -> Any:
    """Open a folder as a data set.

    Args:
        data: a folder. Anything else is taken to be a data set already, and is returned as it is.
        layout: a name in `DATASETS`. A folder of clouds in another layout is read as your own files.
        own: how to read your own files.
        split: the one that will be used.
        **options: for `OwnScans` or `OwnScenes`.

    Returns:
        The data set.

    Example:
        >>> Path("sequences/08/velodyne").mkdir(parents=True)
        >>> np.float32([[1, 2, 3, 0.5]]).tofile("sequences/08/velodyne/000000.bin")
        >>> type(open_dataset(".", "semantickitti")).__name__
        'SemanticKITTI'
    """
    if not isinstance(data, str | PathLike):
        return data
    kind, root = look_up(DATASETS, layout, "data set"), Path(data)
    if kind in (OwnScans, OwnScenes):
        return kind(root, own, **options)
    if task_of(kind) not in OWN_LAYOUTS:
        return kind(root)
    try:
        dataset = kind(root)
        splits = split if split.lower() != "all" else "val", "train", "val", "test"
        if any(map(dataset.frames, splits)):
            return dataset
        mismatch = f"{root} has no scans in the layout of {layout}"
    except NotThisLayoutError as error:
        mismatch = str(error)
    try:
        return DATASETS[OWN_LAYOUTS[task_of(kind)]](root, own, **options)
    except (ValueError, FileNotFoundError) as error:
        raise type(error)(f"{error} (read as your own files, since {mismatch})") from None
