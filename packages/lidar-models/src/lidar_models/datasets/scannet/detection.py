"""ScanNet v2's 3D detection benchmark as VoteNet defines it: the axis-aligned extents of 18 classes' instances."""

import re
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import ClassVar, Self

import numpy as np

from lidar_models.datasets.checks import check_length, not_this_layout
from lidar_models.datasets.indoor import IndoorDetection, read_rows
from lidar_models.datasets.scannet.scene import CATEGORY_TABLE, read_categories, read_mesh, read_objects
from lidar_models.datasets.scannet.segmentation import NYU40_IDS
from lidar_models.datasets.scannet.splits import official_part
from lidar_models.datasets.splits import SPLIT_PARTS
from lidar_models.files.clouds import read_cloud
from lidar_models.files.errors import naming
from lidar_models.files.folders import subfolders
from lidar_models.structures.boxes import Boxes
from lidar_models.structures.cloud import Cloud
from lidar_models.support.settings import look_up

PREPARED = "scannet_train_detection_data"
_VERTICES = "_vert.npy"
_IDS = {name: nyu40_id for name, nyu40_id in NYU40_IDS.items() if name not in ("wall", "floor")}
_LABELS = {nyu40_id: label for label, nyu40_id in enumerate(_IDS.values())}


class ScanNetDetection(IndoorDetection):
    """ScanNet v2's indoor 3D detection, in 18 classes. A frame is a `_vert.npy` file, or a released scene's folder.

    Args:
        root: the folder with VoteNet's prepared files, or with `scans`.

    Example:
        >>> np.save("scene0000_00_vert.npy", np.ones((4, 6)))
        >>> np.save("scene0000_00_bbox.npy", [[0, 0, 0.5, 2, 1, 1, 4]])  # centre, size and the NYU40 id of a bed
        >>> data = ScanNetDetection(".")
        >>> data.classes[data.scenes("train")[0].objects.box_labels[0]]
        'bed'
    """

    classes: ClassVar[tuple[str, ...]] = tuple(_IDS)

    def __init__(self, root: str | PathLike) -> None:
        folder = Path(root).absolute()
        prepared = [sorted(place.glob(f"[!.]*{_VERTICES}")) for place in (folder, folder / PREPARED)]
        self._frames = prepared[0] or prepared[1] or subfolders(folder if folder.name == "scans" else folder / "scans")
        if not self._frames:
            raise not_this_layout(root, f"scenes in `scans`, as ScanNet does, nor VoteNet's `ID{_VERTICES}` files")

    def frames(self, split: str) -> list[Path]:
        parts = look_up(SPLIT_PARTS, split, "split")
        return [frame for part in parts for frame in self._frames if official_part(_scene(frame)) == part]

    def cloud(self, frame: Path) -> Cloud:
        if frame.suffix == ".npy":
            return replace(read_cloud(frame), intensity=None, normals=None)
        cloud, alignment = read_mesh(frame), _read_alignment(frame / f"{frame.name}.txt")
        turn, shift = alignment[:3, :3].T, alignment[:3, 3]
        normals = None if cloud.normals is None else (cloud.normals @ turn).astype(np.float32)
        return replace(cloud, xyz=(cloud.xyz @ turn + shift).astype(np.float32), normals=normals)

    def label_file(self, frame: Path) -> Path:
        if frame.suffix == ".npy":
            return frame.with_name(f"{_scene(frame)}_bbox.npy")
        return frame / f"{frame.name}.aggregation.json"

    def objects(self, frame: Path) -> Boxes:
        path = self.label_file(frame)
        extents = None if frame.suffix == ".npy" else self._extents(frame)
        with naming(path, EOFError):
            rows = read_rows(path, 7) if extents is None else extents
            labels = np.array([_LABELS.get(nyu40_id, -1) for nyu40_id in rows[:, 6]], np.int64)
            objects = Boxes(np.pad(rows[:, :6], ((0, 0), (0, 1))).astype(np.float32), labels)[labels >= 0]
            objects.check(len(self.classes))
        return objects

    @classmethod
    def locate(cls, path: Path) -> tuple[Self, Path] | None:
        path = path.absolute()
        return (cls(path.parent), path) if path.name.endswith(_VERTICES) and path.is_file() else None

    def _extents(self, scene: Path) -> np.ndarray:
        """(M, 7) as VoteNet stores them: each instance's centre, size and NYU40 id."""
        xyz, (owners, categories) = self.cloud(scene).xyz, read_objects(scene)
        check_length(self.label_file(scene), owners, len(xyz))
        ids, rows = read_categories(scene.parent.parent / CATEGORY_TABLE), []
        for number, category in enumerate(categories):
            if len(own := xyz[owners == number]):
                low, high = own.min(0), own.max(0)
                rows.append([*(low + high) / 2, *(high - low), ids.get(category, 0)])
        return np.reshape(rows, (-1, 7))


def _scene(frame: Path) -> str:
    return frame.name.removesuffix(_VERTICES)


def _read_alignment(path: Path) -> np.ndarray:
    with naming(path):
        if not (line := re.search(r"axisAlignment\s*=(.*)", path.read_text("utf-8-sig"))):
            raise ValueError("it has no axisAlignment")
        return np.array(line[1].split(), np.float64).reshape(4, 4)
