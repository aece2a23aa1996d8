"""What the indoor data sets share."""

from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

import numpy as np

from lidar_models.datasets.base import Benchmark, DetectionBenchmark
from lidar_models.datasets.checks import check_detections
from lidar_models.files.clouds.pointcept import is_scene_folder, read_scene_folder, read_scene_labels
from lidar_models.files.folders import subfolders
from lidar_models.structures.boxes import Boxes
from lidar_models.structures.cloud import Cloud


class IndoorBenchmark(Benchmark[Path]):
    """Indoor segmentation. A frame is a scene's folder, as released (raw) or as Pointcept prepares it."""

    prepared_labels: ClassVar[str]  # the label file in a prepared scene

    @abstractmethod
    def raw_cloud(self, scene: Path) -> Cloud: ...

    @abstractmethod
    def raw_labels(self, scene: Path, points: int | None) -> np.ndarray: ...

    @abstractmethod
    def raw_label_file(self, scene: Path) -> Path:
        """A path that exists if a released scene is labelled."""

    def cloud(self, frame: Path) -> Cloud:
        return read_scene_folder(frame) if is_scene_folder(frame) else self.raw_cloud(frame)

    def labels(self, frame: Path, points: int | None = None) -> np.ndarray:
        if is_scene_folder(frame):
            return read_scene_labels(frame / self.prepared_labels, len(self.classes), points)
        return self.raw_labels(frame, points)

    def label_file(self, frame: Path) -> Path:
        return frame / self.prepared_labels if is_scene_folder(frame) else self.raw_label_file(frame)


def scene_folders(folder: Path) -> list[Path]:
    """List a folder's scenes, and refuse Pointcept's old pickles."""
    scenes = subfolders(folder)
    if not scenes and any(folder.glob("*.pth")):
        raise ValueError(
            f"{folder} holds the pickled .pth scenes of Pointcept v1.5.1; give the official release, "
            "or the .npy folders that later versions of Pointcept prepare"
        )
    return scenes


class IndoorDetection(DetectionBenchmark[Path]):
    """What SUN RGB-D and ScanNet share: a label file for each frame, and AP25 and AP50."""

    headline = "ap25"

    def score(self, split: str, detections: Sequence[Boxes]) -> dict[str, float]:
        from lidar_models.metrics.indoor import average_precisions  # which imports torch

        frames = self.frames(split)
        check_detections(split, frames, detections)
        return average_precisions(detections, [self.objects(frame) for frame in frames], self.classes)


def read_rows(path: Path, columns: int) -> np.ndarray:
    """Read VoteNet's `_bbox.npy`: (M, columns)."""
    rows = np.load(path)
    if rows.size and rows.shape[1:] != (columns,):
        raise ValueError(f"expected boxes of shape (M, {columns}), but got {rows.shape}")
    return rows.reshape(-1, columns)
