"""ScanNet v2's 3D semantic labels (Dai et al., CVPR 2017): its classes, official splits and submissions."""

import zipfile
from collections.abc import Iterable, Iterator, Sequence
from os import PathLike
from pathlib import Path

import numpy as np

from lidar_models.datasets.checks import check_length, not_this_layout
from lidar_models.datasets.indoor import IndoorBenchmark, scene_folders
from lidar_models.datasets.scannet.scene import label_file, read_mesh, read_nyu40_ids
from lidar_models.datasets.scannet.splits import official_part
from lidar_models.datasets.splits import SPLIT_PARTS
from lidar_models.files.errors import naming
from lidar_models.files.labels import decode_ids
from lidar_models.files.saving import atomic
from lidar_models.structures.cloud import Cloud
from lidar_models.support.settings import look_up

NYU40_IDS = {
    "wall": 1, "floor": 2, "cabinet": 3, "bed": 4, "chair": 5, "sofa": 6, "table": 7, "door": 8, "window": 9,
    "bookshelf": 10, "picture": 11, "counter": 12, "desk": 14, "curtain": 16, "refrigerator": 24, "shower curtain": 28,
    "toilet": 33, "sink": 34, "bathtub": 36, "otherfurniture": 39,
}  # fmt: skip


class ScanNet(IndoorBenchmark):
    """ScanNet v2's indoor semantic segmentation, in 20 classes. A frame is a scene's folder.

    Args:
        root: the folder with `scans` or `scans_test`, or with Pointcept's `train`, `val` or `test`. Scenes may be
            missing.

    Example:
        >>> len(ScanNet.classes), ScanNet.classes[:2]
        (20, ('wall', 'floor'))
    """

    classes = tuple(NYU40_IDS)
    label_ids = tuple(NYU40_IDS.values())
    absent_iou = None  # the official script gives such a class NaN
    prepared_labels = "segment20.npy"
    result_ids = range(41)  # any other in a result file is a mistake

    def __init__(self, root: str | PathLike) -> None:
        folder = Path(root).absolute()
        self.root = folder.parent if folder.name == "scans" and folder.is_dir() else folder
        if not any((self.root / name).is_dir() for name in ("scans", "scans_test", "train", "val", "test")):
            raise not_this_layout(root, "`scans` folder, as ScanNet does, nor Pointcept's `train`, `val` or `test`")

    def frames(self, split: str) -> Sequence[Path]:
        return [scene for part in look_up(SPLIT_PARTS, split, "split") for scene in self._scenes(part)]

    def raw_cloud(self, scene: Path) -> Cloud:
        return read_mesh(scene)

    def raw_label_file(self, scene: Path) -> Path:
        return label_file(scene)

    def raw_labels(self, scene: Path, points: int | None) -> np.ndarray:
        """As in the official script, every id but the twenty is ignored, even one that NYU40 does not have."""
        return self.decode(label_file(scene), read_nyu40_ids(scene), points)

    def decode(self, path: Path, stored: np.ndarray, points: int | None, known: range = range(2**16)) -> np.ndarray:
        """Map a file's ids (N,) to labels. Any other id in `known` is -1."""
        return decode_ids(path, check_length(path, stored, points), self.label_ids, known)

    def write_submission(self, out: Path, split: str, predictions: Iterable[tuple[Path, np.ndarray]]) -> None:
        lines = np.array([f"{label_id}\n" for label_id in (*self.label_ids, 0)], object)
        with atomic(out) as draft, zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for scene, labels in predictions:
                archive.writestr(f"{scene.name}.txt", "".join(lines[labels]))

    def results(self, folder: Path, split: str) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for scene in self.frames(split):
            truth, path = self.labels(scene), folder / f"{scene.name}.txt"
            with naming(path, OverflowError):
                ids = np.array(path.read_text("utf-8-sig").split(), np.int64)
            yield self.decode(path, ids, len(truth), self.result_ids), truth

    def _scenes(self, part: str) -> list[Path]:
        if prepared := scene_folders(self.root / part):
            return prepared
        if part == "test":
            return scene_folders(self.root / "scans_test")
        return [scene for scene in scene_folders(self.root / "scans") if official_part(scene.name) == part]
