"""What the indoor data sets share: each scene is a folder, as released or as Pointcept prepares it."""

from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

import numpy as np

from lidar_models.datasets.base import Benchmark, Scan
from lidar_models.datasets.reading import require_labels, subfolders
from lidar_models.files.clouds.pointcept import is_scene_folder, read_scene_folder, read_scene_labels
from lidar_models.structures.cloud import Cloud


class IndoorBenchmark(Benchmark[Path]):
    """A frame is a scene's folder."""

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

    def scans(self, split: str) -> Sequence[Scan]:
        scenes = self.frames(split)
        require_labels(
            [s / self.prepared_labels if is_scene_folder(s) else self.raw_label_file(s) for s in scenes], split
        )
        return super().scans(split)


def scene_folders(folder: Path) -> list[Path]:
    scenes = subfolders(folder)
    if not scenes and any(folder.glob("*.pth")):
        raise ValueError(
            f"{folder} holds the pickled .pth scenes of Pointcept v1.5.1; give the official release, "
            "or the .npy folders that later versions of Pointcept prepare"
        )
    return scenes
