"""S3DIS (Armeni et al., CVPR 2016): its classes, areas and text files."""

import io
import re
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import numpy as np

from lidar_models.datasets.base import Scan
from lidar_models.datasets.checks import check_length, not_this_layout
from lidar_models.datasets.indoor import IndoorBenchmark, scene_folders
from lidar_models.files.clouds.pointcept import is_scene_folder
from lidar_models.files.errors import naming
from lidar_models.structures.cloud import Cloud
from lidar_models.support.settings import look_up

CLASSES = (
    "ceiling", "floor", "wall", "beam", "column", "window", "door", "table", "chair", "sofa", "bookcase", "board",
    "clutter",
)  # fmt: skip
AREAS = (1, 2, 3, 4, 5, 6)
SPLITS = {
    "train": (1, 2, 3, 4, 6),
    "val": (5,),
    "test": (5,),
    "trainval": AREAS,
    **{f"area{area}": (area,) for area in AREAS},
    **{f"not-area{area}": tuple(other for other in AREAS if other != area) for area in AREAS},
}
_RELEASE_FOLDERS = ("Stanford3dDataset_v1.2_Aligned_Version", "Stanford3dDataset_v1.2")
_CONTROL = rb"[\x00-\x08\x0e-\x1f]"


class S3DIS(IndoorBenchmark):
    """S3DIS's indoor semantic segmentation, in 13 classes. A frame is a room's folder.

    Beside the usual splits it has "area1" to "area6" and "not-area1" to "not-area6", for six-fold validation.

    Args:
        root: the folder with `Area_1` to `Area_6`, as released or as Pointcept prepares them. Rooms may be missing.

    Example:
        >>> Path("Area_5/office_1/Annotations").mkdir(parents=True)
        >>> _ = Path("Area_5/office_1/Annotations/wall_1.txt").write_text("1 2 3 255 0 0")
        >>> data = S3DIS(".")
        >>> [room.name for room in data.frames("area5")]
        ['office_1']
    """

    classes = CLASSES
    label_ids = tuple(range(1, len(CLASSES) + 1))
    prepared_labels = "segment.npy"

    def __init__(self, root: str | PathLike) -> None:
        for self.root in (Path(root, name).absolute() for name in (".", *_RELEASE_FOLDERS)):
            if any((self.root / f"Area_{area}").is_dir() for area in AREAS):
                return
        raise not_this_layout(root, "folder from `Area_1` to `Area_6`, as S3DIS's layout does")

    def frames(self, split: str) -> Sequence[Path]:
        """Also of "area1" to "area6", and "not-area1" to "not-area6", for six-fold validation."""
        return [room for area in look_up(SPLITS, split, "split") for room in scene_folders(self.root / f"Area_{area}")]

    def scan(self, frame: Path) -> Scan:
        return super().scan(frame) if is_scene_folder(frame) else read_room(frame)

    def raw_cloud(self, scene: Path) -> Cloud:
        return read_room(scene).cloud

    def raw_label_file(self, scene: Path) -> Path:
        return scene / "Annotations"

    def raw_labels(self, scene: Path, points: int | None) -> np.ndarray:
        return check_length(self.raw_label_file(scene), read_room(scene).labels, points)


def read_room(room: Path) -> Scan:
    """A released room: the points of its objects, in the order of their file names."""
    paths = sorted((room / "Annotations").glob("[!.]*.txt"), key=lambda path: path.name)
    if not paths:
        raise FileNotFoundError(f"{room} has neither Annotations/*.txt nor Pointcept's coord.npy")
    labels, objects = [_label(path) for path in paths], [read_object(path) for path in paths]
    rows = np.concatenate(objects)
    cloud = Cloud(rows[:, :3].copy(), colors=rows[:, 3:].astype(np.uint8))
    return Scan(cloud, np.repeat(labels, [len(points) for points in objects]))


def read_object(path: Path) -> np.ndarray:
    """(N, 6) x, y, z, red, green, blue."""
    text = path.read_bytes()
    if not text.strip():
        return np.empty((0, 6), np.float32)
    with naming(path):
        try:
            rows = _parse(text)
        except ValueError:
            # Both releases have a stray control character: in a decimal digit's place ("103.0\x100000", in Area 5's
            # office_19) or in a space's ("185\x00187", in its hallway_6).
            rows = _parse(re.sub(_CONTROL, b" ", re.sub(rb"(\.\d*)" + _CONTROL, rb"\g<1>0", text)))
        if rows.shape[1] != 6 or not ((rows[:, 3:] >= 0) & (rows[:, 3:] <= 255)).all():
            raise ValueError("expected rows of x, y, z and three colours from 0 to 255")
    return rows


def _parse(text: bytes) -> np.ndarray:
    return np.loadtxt(io.StringIO(text.decode("utf-8-sig")), np.float32, ndmin=2)


def _label(path: Path) -> int:
    name = path.stem.partition("_")[0].lower()
    if name not in (*CLASSES, "stairs"):
        raise ValueError(f"{path}: {name!r} is none of S3DIS's classes")
    return CLASSES.index("clutter" if name == "stairs" else name)
