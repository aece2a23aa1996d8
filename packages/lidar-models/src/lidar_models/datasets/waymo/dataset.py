"""The Waymo Open Dataset's 3D semantic segmentation (Sun et al., CVPR 2020): its classes, splits and frames."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from lidar_models.datasets.base import Benchmark
from lidar_models.datasets.checks import check_length, not_this_layout
from lidar_models.datasets.waymo.masks import read_masks
from lidar_models.datasets.waymo.parquet import ParquetFrames, TopReturn, component_file, top_returns
from lidar_models.datasets.waymo.submission import Submission, read_details, write_submission
from lidar_models.files.clouds.pointcept import is_scene_folder, read_field, read_scene_folder, read_scene_labels
from lidar_models.files.errors import naming
from lidar_models.files.folders import subfolders
from lidar_models.files.labels import decode_ids
from lidar_models.structures.cloud import Cloud
from lidar_models.support.settings import look_up

# In the order of their ids, from 1.
CLASSES = (
    "car", "truck", "bus", "other_vehicle", "motorcyclist", "bicyclist", "pedestrian", "sign", "traffic_light", "pole",
    "construction_cone", "bicycle", "motorcycle", "building", "vegetation", "tree_trunk", "curb", "road", "lane_marker",
    "other_ground", "walkable", "sidewalk",
)  # fmt: skip
FOLDERS_OF_SPLIT = {
    "train": ("training",),
    "val": ("validation",),
    "trainval": ("training", "validation"),
    "test": ("testing", "testing_location"),
}
TEST_LIST = "3d_semseg_test_set_frames.txt"
_TEST_LIST_HOME = "the `tutorial` folder of github.com/waymo-research/waymo-open-dataset"
_FOLDERS = (*FOLDERS_OF_SPLIT["trainval"], *FOLDERS_OF_SPLIT["test"])


class Frame(NamedTuple):
    source: Path  # the segment's file in `lidar`, or its prepared folder
    timestamp: int  # in microseconds

    @property
    def prepared(self) -> bool:
        return self.source.suffix != ".parquet"

    @property
    def folder(self) -> Path:
        """Where a prepared frame's files are."""
        return self.source / str(self.timestamp)

    @property
    def segment(self) -> str:
        """The context name. Pointcept's folders have it between `segment-` and `_with_camera_labels`."""
        return re.sub(r"^.*segment-|_with_camera_labels$", "", self.source.stem)


class Waymo(Benchmark[Frame]):
    """The Waymo Open Dataset's 3D semantic segmentation, in 22 classes. A frame is a segment and a timestamp.

    Args:
        root: the folder with `training`, `validation` or `testing`, each as v2 Parquet or as Pointcept prepares it.

    Example:
        >>> len(Waymo.classes), Waymo.classes[:2]
        (22, ('car', 'truck'))
    """

    classes = CLASSES
    label_ids = tuple(range(1, len(CLASSES) + 1))
    absent_iou = 1.0

    def __init__(self, root: str | PathLike) -> None:
        self.root = Path(root).absolute()
        if not any((self.root / name).is_dir() for name in _FOLDERS):
            raise not_this_layout(root, "`training`, `validation` or `testing` folder, as Waymo's layout does")
        self.parquet = ParquetFrames()

    def frames(self, split: str) -> Sequence[Frame]:
        sources = [
            source for name in look_up(FOLDERS_OF_SPLIT, split, "split") for source in _sources(self.root / name)
        ]
        frames = [frame for source in sources for frame in self._segment_frames(source)]
        if split.lower() == "test" and any(source.suffix == ".parquet" for source in sources):
            self._require_test_segments({frame.segment for frame in frames})
        return frames

    def label_file(self, frame: Frame) -> Path:
        return frame.folder / "segment.npy" if frame.prepared else component_file(frame.source, "lidar_segmentation")

    def cloud(self, frame: Frame) -> Cloud:
        if frame.prepared:
            return read_scene_folder(frame.folder)
        points = self.parquet.points(*frame)
        return Cloud(points.xyz.copy(), np.tanh(points.intensity), 1.0)

    def labels(self, frame: Frame, points: int | None = None) -> np.ndarray:
        path = self.label_file(frame)
        if frame.prepared:
            return read_scene_labels(path, len(CLASSES), points)
        images = self.parquet.top_images(frame.source, "lidar_segmentation", frame.timestamp)
        with naming(path):
            ids = [image[:, :, 1] for image in images]  # channel 0 is the instance
        decoded = self.parquet.points(*frame)
        return check_length(path, _point_labels(path, ids, decoded.top, len(decoded.xyz)), points)

    def pose(self, frame: Frame) -> np.ndarray:
        if frame.prepared:
            return read_field(frame.folder / "pose.npy", 4, 4).astype(np.float64)
        return self.parquet.pose(*frame)

    def earlier(self, frame: Frame, count: int) -> Sequence[Frame]:
        return [other for other in self._segment_frames(frame.source)[::-1] if other < frame][:count]

    @classmethod
    def locate(cls, path: Path) -> tuple[Self, Frame] | None:
        """Find the data set around a frame that Pointcept prepared. A Parquet frame has no path of its own."""
        path = path.absolute()
        if path.name.isdecimal() and path.parent.parent.name in _FOLDERS and is_scene_folder(path):
            return cls(path.parents[2]), Frame(path.parent, int(path.name))
        return None

    def write_submission(self, out: Path, split: str, predictions: Iterable[tuple[Frame, np.ndarray]]) -> None:
        """The account and method come from `waymo-submission.json`, beside `out` or in the data folder."""
        details = read_details([out.absolute().parent, self.root])
        frames = (
            (frame.segment, frame.timestamp, _id_images(labels, self._top(frame))) for frame, labels in predictions
        )
        write_submission(out, details, frames)

    def results(self, folder: Path, split: str) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """`folder` is the submission's file itself, or holds it as one or more `.bin` files."""
        submission = Submission(folder)
        for frame in self.frames(split):
            truth, images = self.labels(frame), submission.images(frame.segment, frame.timestamp)
            yield _point_labels(folder, images, self._top(frame), len(truth)), truth

    def _top(self, frame: Frame) -> list[TopReturn]:
        if not frame.prepared:
            return self.parquet.points(*frame).top
        masks = read_masks(frame.folder / "mask.npy")
        marked, points = np.sum([mask.sum() for both in masks for mask in both]), len(self.cloud(frame))
        if marked != points:
            raise ValueError(f"{frame.folder / 'mask.npy'}: marks {marked} pixels; its scan has {points} points")
        return top_returns(masks)

    def _segment_frames(self, source: Path) -> list[Frame]:
        if source.suffix != ".parquet":
            timestamps = sorted(int(folder.name) for folder in subfolders(source) if folder.name.isdecimal())
        elif source.parent.parent.name in FOLDERS_OF_SPLIT["test"]:
            timestamps = sorted(self._test_frames.get(source.stem, ()))
        else:
            timestamps = self.parquet.labelled(source)
        return [Frame(source, timestamp) for timestamp in timestamps]

    @cached_property
    def _test_frames(self) -> dict[str, set[int]]:
        """The official list, by segment."""
        path, frames = self.root / TEST_LIST, defaultdict(set)
        if not path.exists():
            raise FileNotFoundError(f"{path}, which lists the test frames, is missing; copy it from {_TEST_LIST_HOME}")
        for number, line in enumerate(path.read_text("utf-8-sig", "replace").splitlines(), 1):
            if match := re.fullmatch(r"\s*(\w+)\s*,\s*(\d+)\s*", line):
                frames[match[1]].add(int(match[2]))
            elif line.strip():
                raise ValueError(f"{path}: line {number} is not a segment's name, a comma and a timestamp")
        return dict(frames)

    def _require_test_segments(self, present: set[str]) -> None:
        if missing := sorted(self._test_frames.keys() - present):
            raise FileNotFoundError(
                f"{len(missing)} segments of {self.root / TEST_LIST}, such as {missing[0]}, "
                "are in neither testing/lidar nor testing_location/lidar"
            )


def _sources(folder: Path) -> list[Path]:
    """The segments in a split's folder."""
    if (folder / "lidar").is_dir():
        return sorted((folder / "lidar").glob("[!.]*.parquet"))
    prepared = [segment for segment in subfolders(folder) if any(segment.glob("*/coord.npy"))]
    if not prepared and any(folder.glob("[!.]*")):
        raise not_this_layout(folder, "`lidar/*.parquet` (v2) or `*/*/coord.npy` (Pointcept); TFRecords cannot be read")
    return prepared


def _point_labels(path: Path, images: list[np.ndarray], top: list[TopReturn], points: int) -> np.ndarray:
    """Labels (N,) from the label images of the top LiDAR's two returns. The other LiDARs' points get -1."""
    ids = np.zeros(points, np.int64)
    for image, (rows, pixels) in zip(images, top, strict=True):
        if image.shape != pixels.shape:
            raise ValueError(f"{path}: holds a label image of {image.shape} for a range image of {pixels.shape}")
        ids[rows] = image[pixels]
    return decode_ids(path, ids, Waymo.label_ids, range(len(CLASSES) + 1))


def _id_images(labels: np.ndarray, top: list[TopReturn]) -> list[np.ndarray]:
    """The label images of the top LiDAR's two returns, from labels (N,)."""
    images = [np.zeros(pixels.shape, np.int32) for _, pixels in top]
    for image, (rows, pixels) in zip(images, top, strict=True):
        image[pixels] = labels[rows] + 1
    return images
