"""SemanticKITTI (Behley et al., ICCV 2019): its classes, official splits and label files."""

import math
import zipfile
from collections.abc import Iterable, Iterator
from os import PathLike
from pathlib import Path
from typing import Self

import numpy as np

from lidar_models.datasets.base import Benchmark
from lidar_models.datasets.checks import check_length, not_this_layout
from lidar_models.files.calibration import read_calibration, read_poses
from lidar_models.files.clouds import read_cloud
from lidar_models.files.errors import naming
from lidar_models.files.labels import decode_ids, encode_labels, read_packed_labels
from lidar_models.files.saving import atomic
from lidar_models.structures.cloud import Cloud
from lidar_models.support.settings import look_up

# Each class's raw ids. The first is the one that result files carry; ids from 252 up are moving objects.
RAW_IDS = {
    "car": (10, 252),
    "bicycle": (11,),
    "motorcycle": (15,),
    "truck": (18, 258),
    "other-vehicle": (20, 13, 16, 256, 257, 259),
    "person": (30, 254),
    "bicyclist": (31, 253),
    "motorcyclist": (32, 255),
    "road": (40, 60),
    "parking": (44,),
    "sidewalk": (48,),
    "other-ground": (49,),
    "building": (50,),
    "fence": (51,),
    "vegetation": (70,),
    "trunk": (71,),
    "terrain": (72,),
    "pole": (80,),
    "traffic-sign": (81,),
}
IGNORED_IDS = (0, 1, 52, 99)  # unlabelled, outlier, other-structure, other-object
CLASSES = tuple(RAW_IDS)
FURTHEST_PAST = 1000  # metres. A scan further off is of another drive, as in a sequence of simulated streets
SPLITS = {"train": (0, 1, 2, 3, 4, 5, 6, 7, 9, 10), "val": (8,), "test": tuple(range(11, 22))}


class SemanticKITTI(Benchmark[Path]):
    """SemanticKITTI's semantic segmentation, in 19 classes. A frame is a scan's path.

    Args:
        root: the folder with `sequences/SS/velodyne/*.bin` and `labels/*.label`, the one above it, or `sequences`
            itself. Sequences and frames may be missing.

    Example:
        >>> Path("sequences/08/velodyne").mkdir(parents=True)
        >>> np.float32([[1, 2, 3, 0.5]]).tofile("sequences/08/velodyne/000000.bin")
        >>> data = SemanticKITTI(".")
        >>> len(data.frames("val")), data.classes[:2]
        (1, ('car', 'bicycle'))
    """

    classes = CLASSES
    label_ids = tuple(ids[0] for ids in RAW_IDS.values())

    def __init__(self, root: str | PathLike) -> None:
        self.sequences = _sequences_folder(Path(root))
        self._poses: dict[Path, np.ndarray] = {}

    def frames(self, split: str) -> list[Path]:
        numbers = look_up({**SPLITS, "trainval": SPLITS["train"] + SPLITS["val"]}, split, "split")
        folders = (self.sequences / f"{number:02d}" / "velodyne" for number in numbers)
        return [path for folder in folders for path in sorted(folder.glob("[!.]*.bin"))]

    def cloud(self, frame: Path) -> Cloud:
        return read_cloud(frame)

    def labels(self, frame: Path, points: int | None = None) -> np.ndarray:
        return read_label_file(self.label_file(frame), points)

    def label_file(self, frame: Path) -> Path:
        return label_file(frame)

    def pose(self, frame: Path) -> np.ndarray:
        sequence = frame.parent.parent
        if sequence not in self._poses:
            self._poses[sequence] = _lidar_poses(sequence)
        if not frame.stem.isdecimal() or int(frame.stem) >= len(self._poses[sequence]):
            raise ValueError(f"{sequence / 'poses.txt'}: has no line for the scan {frame.name}")
        return self._poses[sequence][int(frame.stem)]

    def earlier(self, frame: Path, count: int) -> list[Path]:
        numbers = range(int(frame.stem))[::-1][:count] if frame.stem.isdecimal() else ()
        paths = [path for number in numbers if (path := frame.with_stem(f"{number:06d}")).exists()]
        return [path for path in paths if math.dist(self.pose(path)[:3, 3], self.pose(frame)[:3, 3]) < FURTHEST_PAST]

    @classmethod
    def locate(cls, path: Path) -> tuple[Self, Path] | None:
        folders = path.absolute().parents
        inside = len(folders) > 2 and (folders[0].name, folders[2].name) == ("velodyne", "sequences")
        return (cls(folders[2]), path.absolute()) if inside else None

    def results(self, folder: Path, split: str) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each scan's predicted labels, from `folder/sequences/SS/predictions`, and its true ones."""
        sequences = _sequences_folder(folder)
        for path in self.frames(split):
            truth = read_label_file(label_file(path))
            yield read_label_file(sequences / _result_name(path), len(truth)), truth

    def write_submission(self, out: Path, split: str, predictions: Iterable[tuple[Path, np.ndarray]]) -> None:
        """Zip the labels of each scan file as the benchmark's server wants them, with an entry for every folder."""
        with atomic(out) as draft, zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            folders: set[Path] = set()
            for path, labels in predictions:
                name = "sequences" / _result_name(path)
                for folder in sorted(set(name.parents[:-1]) - folders):
                    archive.mkdir(folder.as_posix())
                    folders.add(folder)
                archive.writestr(name.as_posix(), encode_labels(labels, self.label_ids))


class ScribbleKITTI(SemanticKITTI):
    """ScribbleKITTI (Unal et al., CVPR 2022): training takes the scribbles, and validation the dense labels.

    Args:
        root: SemanticKITTI's folder, with `scribbles` beside each training sequence's `labels`.

    Example:
        >>> Path("sequences").mkdir()
        >>> ScribbleKITTI(".").label_file(Path("sequences/00/velodyne/000000.bin")).as_posix()
        'sequences/00/scribbles/000000.label'
    """

    def label_file(self, frame: Path) -> Path:
        scribbled = int(frame.parent.parent.name) in SPLITS["train"]
        return frame.parent.parent / "scribbles" / f"{frame.stem}.label" if scribbled else label_file(frame)


def label_file(scan: Path) -> Path:
    return scan.absolute().parent.parent / "labels" / f"{scan.stem}.label"


def read_label_file(path: Path, points: int | None = None) -> np.ndarray:
    with naming(path):
        ids = read_packed_labels(path)
    return decode_ids(path, check_length(path, ids, points), list(RAW_IDS.values()), IGNORED_IDS)


def _lidar_poses(sequence: Path) -> np.ndarray:
    """(frames, 4, 4). The file holds the poses of camera 0."""
    to_camera = read_calibration(sequence / "calib.txt", "Tr")["Tr"]
    return np.linalg.inv(to_camera) @ read_poses(sequence / "poses.txt") @ to_camera


def _result_name(scan: Path) -> Path:
    return Path(scan.parent.parent.name, "predictions", f"{scan.stem}.label")


def _sequences_folder(root: Path) -> Path:
    """The official archives unpack to `dataset/sequences`; users point at any of those three levels."""
    for folder in (root / "sequences", root / "dataset" / "sequences", root):
        if folder.is_dir() and folder.absolute().name == "sequences":
            return folder
    raise not_this_layout(root, "`sequences` folder, as SemanticKITTI's layout does")
