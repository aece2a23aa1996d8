"""What nuScenes' segmentation and detection benchmarks share: scans, splits and poses."""

from os import PathLike
from pathlib import Path
from typing import Self

import numpy as np

from lidar_models.datasets.base import Layout
from lidar_models.datasets.nuscenes.tables import NuScenesTables, Sweep
from lidar_models.files.clouds import read_cloud
from lidar_models.structures.cloud import Cloud


class NuScenesLayout(Layout[Sweep]):
    """The official tree. Scans may be missing, except from the test split."""

    def __init__(self, root: str | PathLike) -> None:
        self.tables = NuScenesTables(Path(root))

    def frames(self, split: str) -> list[Sweep]:
        listed = self.tables.key_frames(split)
        present = [frame for frame in listed if frame.path.exists()]
        if len(present) < len(listed) and (not present or split.lower() == "test"):
            example = next(frame.path for frame in listed if not frame.path.exists())
            missing = len(listed) - len(present)
            raise FileNotFoundError(f"{missing} of the {len(listed)} {split} scans are missing, such as {example}")
        return present

    def cloud(self, frame: Sweep) -> Cloud:
        return read_cloud(frame.path)

    def pose(self, frame: Sweep) -> np.ndarray:
        return self.tables.pose(frame)

    @classmethod
    def locate(cls, path: Path) -> tuple[Self, Sweep] | None:
        path = path.absolute()
        if path.parent.name != "LIDAR_TOP":
            return None
        try:
            dataset = cls(path.parent.parent.parent)
        except FileNotFoundError:
            return None
        frame = dataset.tables.find(path)
        return None if frame is None else (dataset, frame)
