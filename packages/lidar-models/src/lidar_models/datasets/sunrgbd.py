"""SUN RGB-D's 3D detection benchmark (Song et al., CVPR 2015), as VoteNet extracts and prepares it."""

from os import PathLike
from pathlib import Path
from typing import ClassVar, Self

import numpy as np

from lidar_models.datasets.checks import not_this_layout
from lidar_models.datasets.indoor import IndoorDetection, read_rows
from lidar_models.datasets.splits import SPLIT_PARTS
from lidar_models.files.clouds import read_cloud
from lidar_models.files.clouds.arrays import colored_cloud
from lidar_models.files.errors import naming
from lidar_models.files.folders import absolute
from lidar_models.structures.boxes import Boxes
from lidar_models.structures.cloud import Cloud
from lidar_models.support.settings import look_up

CLASSES = ("bed", "table", "sofa", "chair", "toilet", "desk", "dresser", "night_stand", "bookshelf", "bathtub")
LAST_VALIDATION_ID = 5050  # the ids after it train
EXTRACTION = "sunrgbd_trainval"
PREPARED = {part: f"sunrgbd_pc_bbox_votes_50k_v1_{part}" for part in ("train", "val")}


class SUNRGBD(IndoorDetection):
    """SUN RGB-D's indoor 3D detection, in 10 classes. A frame is a cloud's path.

    Args:
        root: the folder that holds VoteNet's prepared folders or `sunrgbd_trainval`, or one of those.

    Example:
        >>> len(SUNRGBD.classes), SUNRGBD.classes[:2]
        (10, ('bed', 'table'))
    """

    classes: ClassVar[tuple[str, ...]] = CLASSES

    def __init__(self, root: str | PathLike) -> None:
        folder = absolute(root)
        self.root = folder.parent if folder.name in (EXTRACTION, *PREPARED.values()) and folder.is_dir() else folder
        self.prepared = any((self.root / name).is_dir() for name in PREPARED.values())
        if not self.prepared and not (self.root / EXTRACTION / "depth").is_dir():
            raise not_this_layout(root, f"`{PREPARED['train']}` or `{EXTRACTION}/depth` folder, as SUN RGB-D does")

    def frames(self, split: str) -> list[Path]:
        return [frame for part in look_up(SPLIT_PARTS, split, "split") for frame in self._frames(part)]

    def cloud(self, frame: Path) -> Cloud:
        return read_points(frame)

    def label_file(self, frame: Path) -> Path:
        if frame.suffix == ".mat":
            return frame.parent.parent / "label_v1" / f"{frame.stem}.txt"
        return frame.with_name(frame.name.replace("_pc.npz", "_bbox.npy"))

    def objects(self, frame: Path) -> Boxes:
        path = self.label_file(frame)
        with naming(path, EOFError):
            rows = _read_label_lines(path) if path.suffix == ".txt" else read_rows(path, 8)
            boxes = rows[:, :7] * (1, 1, 1, 2, 2, 2, -1)  # from half sizes and a clockwise angle
            objects = Boxes(boxes.astype(np.float32), rows[:, 7].astype(np.int64))
            objects.check(len(CLASSES))
        return objects

    @classmethod
    def locate(cls, path: Path) -> tuple[Self, Path] | None:
        path = path.absolute()
        if path.name.endswith("_pc.npz") and path.parent.name in PREPARED.values():
            return cls(path.parent), path
        inside = path.suffix == ".mat" and path.parts[-3:-1] == (EXTRACTION, "depth")
        return (cls(path.parent.parent), path) if inside else None

    def _frames(self, part: str) -> list[Path]:
        if self.prepared and part in PREPARED:
            return sorted((self.root / PREPARED[part]).glob("[!.]*_pc.npz"))
        files = sorted((self.root / EXTRACTION / "depth").glob("[0-9]" * 6 + ".mat"))
        return [file for file in files if official_part(file.stem) == part]


def official_part(frame_id: str) -> str:
    """The split of a frame's id: "train" or "val"."""
    return "val" if int(frame_id) <= LAST_VALIDATION_ID else "train"


def read_points(path: Path) -> Cloud:
    """Read VoteNet's `_pc.npz`, or the extraction's `.mat`."""
    if path.suffix != ".mat":
        return read_cloud(path)
    from scipy.io.matlab import MatReadError, loadmat

    with naming(path, MatReadError, OSError):
        return colored_cloud(loadmat(str(path))["instance"])


def _read_label_lines(path: Path) -> np.ndarray:
    """(M, 8) as VoteNet stores them. A line has a class, a 2D box, the centre, half of w, l and h, and a heading."""
    rows = []
    for name, *numbers in filter(None, map(str.split, path.read_text("utf-8-sig").lower().splitlines())):
        if name in CLASSES:
            x, y, z, width, length, height, ahead_x, ahead_y = map(float, numbers[4:])
            rows.append([x, y, z, length, width, height, -np.arctan2(ahead_y, ahead_x), CLASSES.index(name)])
    return np.reshape(rows, (-1, 8))
