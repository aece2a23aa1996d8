"""What training and evaluation need of a data set, and what the official layouts offer besides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from lidar_models.files.results import Results
from lidar_models.structures.boxes import Boxes, Scene
from lidar_models.structures.cloud import Cloud

Frame = TypeVar("Frame")
Item = TypeVar("Item")


class Scan(NamedTuple):
    """A cloud with a label for each point: one example for a segmenter.

    Args:
        cloud: N points.
        labels: (N,) from 0 to C - 1, or -1 to ignore.

    Example:
        >>> scan = Scan(Cloud(np.ones((3, 3))), np.array([0, 1, -1]))
        >>> len(scan.cloud[scan.labels >= 0])
        2
    """

    cloud: Cloud
    labels: np.ndarray


class Dataset(Protocol):
    """A segmentation data set: any object with `classes` and `scans(split)`.

    Example:
        >>> class Ground:
        ...     classes = "ground", "other"
        ...
        ...     def scans(self, split):
        ...         return [Scan(Cloud(np.eye(3)), np.array([0, 0, 1]))]
        >>> len(Ground().scans("train"))
        1
    """

    @property
    def classes(self) -> Sequence[str]:
        """The classes' names, in the order of their labels."""

    def scans(self, split: str) -> Sequence[Scan]:
        """List a split's labelled scans.

        Args:
            split: "train", "val" or "trainval".

        Returns:
            The scans, which may be none, and may be read on demand.

        Example:
            >>> from lidar_models.datasets import S3DIS
            >>> Path("Area_5/office_1/Annotations").mkdir(parents=True)
            >>> _ = Path("Area_5/office_1/Annotations/wall_1.txt").write_text("1 2 3 255 0 0")
            >>> data = S3DIS(".")
            >>> len(data.scans("val")), len(data.scans("train"))
            (1, 0)
        """


class DetectionDataset(Protocol):
    """A 3D detection data set: any object with `classes` and `scenes(split)`.

    Example:
        >>> class Cars:
        ...     classes = ("car",)
        ...
        ...     def scenes(self, split):
        ...         return [Scene(Cloud(np.eye(3)), Boxes(np.ones((1, 7)), np.array([0])))]
        >>> len(Cars().scenes("train"))
        1
    """

    @property
    def classes(self) -> Sequence[str]:
        """The classes' names, in the order of their labels."""

    def scenes(self, split: str) -> Sequence[Scene]:
        """List a split's clouds with their boxes.

        Args:
            split: "train", "val" or "trainval".

        Returns:
            The scenes, which may be none, and may be read on demand.

        Example:
            >>> from lidar_models.datasets import ScanNetDetection
            >>> np.save("scene0000_00_vert.npy", np.ones((4, 6)))
            >>> np.save("scene0000_00_bbox.npy", [[0, 0, 0.5, 2, 1, 1, 4]])  # centre, size and the NYU40 id of a bed
            >>> data = ScanNetDetection(".")
            >>> len(data.scenes("train")), len(data.scenes("val"))
            (1, 0)
        """


class Layout(ABC, Generic[Frame]):
    """The base of data sets on disk. A frame is a cheap, picklable handle on one scan, such as its path.

    Args:
        root: the data set's folder.

    Example:
        >>> from lidar_models.datasets import S3DIS
        >>> Path("Area_5/office_1/Annotations").mkdir(parents=True)
        >>> _ = Path("Area_5/office_1/Annotations/wall_1.txt").write_text("1 2 3 255 0 0")
        >>> data = S3DIS(".")
        >>> isinstance(data, Layout)
        True
    """

    classes: ClassVar[tuple[str, ...]]

    @abstractmethod
    def __init__(self, root: str | PathLike) -> None: ...

    @abstractmethod
    def frames(self, split: str) -> Sequence[Frame]:
        """List a split's frames, without reading them.

        Args:
            split: "train", "val", "trainval" or "test".

        Returns:
            Those that the benchmark scores, in a fixed order.

        Example:
            >>> from lidar_models.datasets import SemanticKITTI
            >>> Path("sequences/08/velodyne").mkdir(parents=True)
            >>> np.float32([[1, 2, 3, 0.5]]).tofile("sequences/08/velodyne/000000.bin")
            >>> data = SemanticKITTI(".")
            >>> [frame.name for frame in data.frames("val")]
            ['000000.bin']
        """

    @abstractmethod
    def cloud(self, frame: Frame) -> Cloud:
        """Read a frame's cloud.

        Args:
            frame: one of `frames(split)`.

        Returns:
            Its N points, in metres with z up.

        Example:
            >>> from lidar_models.datasets import SemanticKITTI
            >>> Path("sequences/08/velodyne").mkdir(parents=True)
            >>> np.float32([[1, 2, 3, 0.5]]).tofile("sequences/08/velodyne/000000.bin")
            >>> data = SemanticKITTI(".")
            >>> data.cloud(data.frames("val")[0]).xyz.tolist()
            [[1.0, 2.0, 3.0]]
        """

    def label_file(self, frame: Frame) -> Path | None:
        """Say where a frame's labels are. A split is then checked for them before it is used.

        Args:
            frame: one of `frames(split)`.

        Returns:
            A path, which need not exist; or None if frames have no label files of their own.

        Example:
            >>> from lidar_models.datasets import SemanticKITTI
            >>> Path("sequences/08/velodyne").mkdir(parents=True)
            >>> np.float32([[1, 2, 3, 0.5]]).tofile("sequences/08/velodyne/000000.bin")
            >>> data = SemanticKITTI(".")
            >>> data.label_file(data.frames("val")[0]).name
            '000000.label'
        """
        return None

    def is_labelled(self, frame: Frame) -> bool:
        """Tell whether a frame has labels.

        Args:
            frame: one of `frames(split)`.

        Returns:
            False for a test frame, or one whose label file is missing.

        Example:
            >>> from lidar_models.datasets import SemanticKITTI
            >>> Path("sequences/08/velodyne").mkdir(parents=True)
            >>> np.float32([[1, 2, 3, 0.5]]).tofile("sequences/08/velodyne/000000.bin")
            >>> data = SemanticKITTI(".")
            >>> data.is_labelled(data.frames("val")[0])
            False
        """
        file = self.label_file(frame)
        return file is None or file.exists()

    def _labelled_frames(self, split: str) -> Sequence[Frame]:
        """Refuse a split whose label files are missing, or are our own results, before any work is spent on it."""
        frames = self.frames(split)
        files = list(filter(None, map(self.label_file, frames)))
        if missing := [path for path in files if not path.exists()]:
            raise FileNotFoundError(
                f"{len(missing)} of the {len(files)} {split} scans lack labels, such as {missing[0]}"
            )
        if result := next(filter(Results().unchanged, files), None):
            raise ValueError(f"{result} is a result of predict, and no label; move the results out of the data set")
        return frames

    def past_cloud(self, frame: Frame) -> Cloud:
        """Read a frame's cloud for use as a past sweep of a later frame.

        Args:
            frame: one of `frames(split)`.

        Returns:
            By default, `cloud(frame)`. It is not yet aligned.

        Example:
            >>> from lidar_models.datasets import SemanticKITTI
            >>> Path("sequences/08/velodyne").mkdir(parents=True)
            >>> np.float32([[1, 2, 3, 0.5]]).tofile("sequences/08/velodyne/000000.bin")
            >>> data = SemanticKITTI(".")
            >>> len(data.past_cloud(data.frames("val")[0]))
            1
        """
        return self.cloud(frame)

    def pose(self, frame: Frame) -> np.ndarray:
        """Read a frame's pose. A layout without poses raises a ValueError.

        Args:
            frame: one of `frames(split)`.

        Returns:
            (4, 4) float64, from the frame's points to its sequence's fixed coordinates, in metres.

        Example:
            >>> from lidar_models.datasets import SemanticKITTI
            >>> Path("sequences/08/velodyne").mkdir(parents=True)
            >>> np.float32([[1, 2, 3, 0.5]]).tofile("sequences/08/velodyne/000000.bin")
            >>> data = SemanticKITTI(".")
            >>> _ = Path("sequences/08/calib.txt").write_text("Tr: 1 0 0 0 1 0 0 0 1")
            >>> _ = Path("sequences/08/poses.txt").write_text("1 0 0 5 0 1 0 0 0 0 1 0")
            >>> data.pose(data.frames("val")[0])[:3, 3].tolist()
            [5.0, 0.0, 0.0]
        """
        raise ValueError(f"{type(self).__name__} has no poses, so it cannot supply past frames")

    def earlier(self, frame: Frame, count: int) -> Sequence[Frame]:
        """List the frames before one in its sequence. A layout without sequences raises a ValueError.

        Args:
            frame: one of `frames(split)`.
            count: the most that are wanted.

        Returns:
            Up to `count` frames, the latest first.

        Example:
            >>> from lidar_models.datasets import SemanticKITTI
            >>> Path("sequences/08/velodyne").mkdir(parents=True)
            >>> np.float32([[1, 2, 3, 0.5]]).tofile("sequences/08/velodyne/000000.bin")
            >>> data = SemanticKITTI(".")
            >>> data.earlier(data.frames("val")[0], 2)
            []
        """
        raise ValueError(f"{type(self).__name__} has no sequences, so it cannot supply past frames")

    @classmethod
    def locate(cls, path: Path) -> tuple[Self, Frame] | None:
        """Find the data set around a cloud's file.

        Args:
            path: the file.

        Returns:
            The data set and the file's frame in it; or None if it does not lie in this layout.

        Example:
            >>> from lidar_models.datasets import SemanticKITTI
            >>> Path("sequences/08/velodyne").mkdir(parents=True)
            >>> np.float32([[1, 2, 3, 0.5]]).tofile("sequences/08/velodyne/000000.bin")
            >>> data = SemanticKITTI(".")
            >>> data, frame = SemanticKITTI.locate(Path("sequences/08/velodyne/000000.bin"))
            >>> len(data.cloud(frame))
            1
        """
        return None


class Benchmark(Layout[Frame]):
    """The base of segmentation data sets on disk: a `Layout` with a label for each point.

    A subclass sets `classes` and `label_ids`, and defines `__init__`, `frames`, `cloud` and `labels`.

    Args:
        root: the data set's folder.

    Example:
        >>> from lidar_models.datasets import S3DIS
        >>> Path("Area_5/office_1/Annotations").mkdir(parents=True)
        >>> _ = Path("Area_5/office_1/Annotations/wall_1.txt").write_text("1 2 3 255 0 0")
        >>> data = S3DIS(".")
        >>> isinstance(data, Benchmark), len(data.classes)
        (True, 13)
    """

    label_ids: ClassVar[tuple[int, ...]]  # what stands for each class in a result file; 0 stands for none
    absent_iou: ClassVar[float | None] = 0.0  # of a class neither present nor predicted; None leaves it out of the mean

    @abstractmethod
    def labels(self, frame: Frame, points: int | None = None) -> np.ndarray:
        """Read a frame's labels.

        Args:
            frame: one of `frames(split)`.
            points: the cloud's length, if it is known. Another number of labels is an error that names the file.

        Returns:
            (N,) from 0 to C - 1, or -1, for the rows of `cloud(frame)`.

        Example:
            >>> from lidar_models.datasets import S3DIS
            >>> Path("Area_5/office_1/Annotations").mkdir(parents=True)
            >>> _ = Path("Area_5/office_1/Annotations/wall_1.txt").write_text("1 2 3 255 0 0")
            >>> data = S3DIS(".")
            >>> data.labels(data.frames("val")[0]).tolist()
            [2]
        """

    def scan(self, frame: Frame) -> Scan:
        """Read a frame's cloud and labels.

        Args:
            frame: one of `frames(split)`.

        Returns:
            N points, and their labels (N,).

        Example:
            >>> from lidar_models.datasets import S3DIS
            >>> Path("Area_5/office_1/Annotations").mkdir(parents=True)
            >>> _ = Path("Area_5/office_1/Annotations/wall_1.txt").write_text("1 2 3 255 0 0")
            >>> data = S3DIS(".")
            >>> cloud, labels = data.scan(data.frames("val")[0])
            >>> len(cloud), data.classes[labels[0]]
            (1, 'wall')
        """
        cloud = self.cloud(frame)
        return Scan(cloud, self.labels(frame, len(cloud)))

    def scans(self, split: str) -> Sequence[Scan]:
        """List a split's labelled scans. Missing label files are refused at once.

        Args:
            split: "train", "val", "trainval" or "test".

        Returns:
            A scan for each frame, read on demand.

        Example:
            >>> from lidar_models.datasets import S3DIS
            >>> Path("Area_5/office_1/Annotations").mkdir(parents=True)
            >>> _ = Path("Area_5/office_1/Annotations/wall_1.txt").write_text("1 2 3 255 0 0")
            >>> data = S3DIS(".")
            >>> data.scans("val")[0].labels.tolist()
            [2]
        """
        return OnDemand(self._labelled_frames(split), self.scan)

    def write_submission(self, out: Path, split: str, predictions: Iterable[tuple[Frame, np.ndarray]]) -> None:
        """Pack predictions as the benchmark's test server wants them. With no server, it raises a ValueError.

        Args:
            out: the file to write.
            split: "train", "val", "trainval" or "test".
            predictions: each frame, and its predicted labels (N,).

        Example:
            >>> from lidar_models.datasets import SemanticKITTI
            >>> Path("sequences/08/velodyne").mkdir(parents=True)
            >>> np.float32([[1, 2, 3, 0.5]]).tofile("sequences/08/velodyne/000000.bin")
            >>> data = SemanticKITTI(".")
            >>> data.write_submission(Path("out.zip"), "val", [(data.frames("val")[0], np.array([0]))])
            >>> Path("out.zip").exists()
            True
        """
        raise ValueError(f"{type(self).__name__} has no test server; score it with eval")

    def results(self, folder: Path, split: str) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Read a submission beside the true labels, to score it.

        Args:
            folder: the submission, unpacked if it is a zip.
            split: "train", "val", "trainval" or "test".

        Returns:
            Each frame's predicted labels (N,) and true labels (N,).

        Example:
            >>> from lidar_models.datasets import SemanticKITTI
            >>> Path("sequences/08/velodyne").mkdir(parents=True)
            >>> np.float32([[1, 2, 3, 0.5]]).tofile("sequences/08/velodyne/000000.bin")
            >>> data = SemanticKITTI(".")
            >>> for name, raw_id in ("labels", 10), ("predictions", 40):  # car and road
            ...     Path("sequences/08", name).mkdir()
            ...     np.uint32([raw_id]).tofile(f"sequences/08/{name}/000000.label")
            >>> next(data.results(Path("."), "val"))
            (array([8]), array([0]))
        """
        raise ValueError(f"{type(self).__name__} has no format for results; score it with eval")


class DetectionBenchmark(Layout[Frame]):
    """The base of 3D detection data sets on disk: a `Layout` with boxes.

    A subclass sets `classes`, and defines `__init__`, `frames`, `cloud` and `objects`. Its `cloud` leaves out the
    points of any region where objects are not labelled.

    Args:
        root: the data set's folder.

    Example:
        >>> from lidar_models.datasets import ScanNetDetection
        >>> np.save("scene0000_00_vert.npy", np.ones((4, 6)))
        >>> np.save("scene0000_00_bbox.npy", [[0, 0, 0.5, 2, 1, 1, 4]])  # centre, size and the NYU40 id of a bed
        >>> data = ScanNetDetection(".")
        >>> isinstance(data, DetectionBenchmark), data.headline
        (True, 'ap25')
    """

    headline: str | None = None  # the key of `score` that ranks models

    @abstractmethod
    def objects(self, frame: Frame) -> Boxes:
        """Read a frame's ground-truth boxes.

        Args:
            frame: one of `frames(split)`.

        Returns:
            The M boxes to train on, in the coordinates of `cloud(frame)`.

        Example:
            >>> from lidar_models.datasets import ScanNetDetection
            >>> np.save("scene0000_00_vert.npy", np.ones((4, 6)))
            >>> np.save("scene0000_00_bbox.npy", [[0, 0, 0.5, 2, 1, 1, 4]])  # centre, size and the NYU40 id of a bed
            >>> data = ScanNetDetection(".")
            >>> data.objects(data.frames("train")[0]).boxes.tolist()
            [[0.0, 0.0, 0.5, 2.0, 1.0, 1.0, 0.0]]
        """

    def scene(self, frame: Frame) -> Scene:
        """Read a frame's cloud and boxes.

        Args:
            frame: one of `frames(split)`.

        Returns:
            N points and M boxes.

        Example:
            >>> from lidar_models.datasets import ScanNetDetection
            >>> np.save("scene0000_00_vert.npy", np.ones((4, 6)))
            >>> np.save("scene0000_00_bbox.npy", [[0, 0, 0.5, 2, 1, 1, 4]])  # centre, size and the NYU40 id of a bed
            >>> data = ScanNetDetection(".")
            >>> cloud, objects = data.scene(data.frames("train")[0])
            >>> len(cloud), data.classes[objects.box_labels[0]]
            (4, 'bed')
        """
        return Scene(self.cloud(frame), self.objects(frame))

    def scenes(self, split: str) -> Sequence[Scene]:
        """List a split's clouds with their boxes. Missing label files are refused at once.

        Args:
            split: "train", "val", "trainval" or "test".

        Returns:
            A scene for each frame, read on demand.

        Example:
            >>> from lidar_models.datasets import ScanNetDetection
            >>> np.save("scene0000_00_vert.npy", np.ones((4, 6)))
            >>> np.save("scene0000_00_bbox.npy", [[0, 0, 0.5, 2, 1, 1, 4]])  # centre, size and the NYU40 id of a bed
            >>> data = ScanNetDetection(".")
            >>> len(data.scenes("train")[0].objects)
            1
        """
        return OnDemand(self._labelled_frames(split), self.scene)

    def score(self, split: str, detections: Sequence[Boxes]) -> dict[str, float]:
        """Score detections by the benchmark's official metric.

        Args:
            split: "train", "val", "trainval" or "test".
            detections: those in each of `frames(split)`, with scores.

        Returns:
            The scores by name; none if there is no such metric.

        Example:
            >>> from lidar_models.datasets import ScanNetDetection
            >>> np.save("scene0000_00_vert.npy", np.ones((4, 6)))
            >>> np.save("scene0000_00_bbox.npy", [[0, 0, 0.5, 2, 1, 1, 4]])  # centre, size and the NYU40 id of a bed
            >>> data = ScanNetDetection(".")
            >>> nothing = Boxes(np.zeros((0, 7)), np.zeros(0, int), scores=np.zeros(0))
            >>> data.score("train", [nothing])["ap25"]
            0.0
        """
        return {}

    def result_text(self, frame: Frame, detections: Boxes) -> str | None:
        """Write one frame's detections in the benchmark's own text format.

        Args:
            frame: one of `frames(split)`.
            detections: with scores.

        Returns:
            The content of the frame's `.txt` result file; or None if the benchmark has no such files.

        Example:
            >>> from lidar_models.datasets import ScanNetDetection
            >>> np.save("scene0000_00_vert.npy", np.ones((4, 6)))
            >>> np.save("scene0000_00_bbox.npy", [[0, 0, 0.5, 2, 1, 1, 4]])  # centre, size and the NYU40 id of a bed
            >>> data = ScanNetDetection(".")
            >>> frame = data.frames("train")[0]
            >>> data.result_text(frame, data.objects(frame)) is None
            True
        """
        return None

    def write_submission(self, out: Path, split: str, predictions: Iterable[tuple[Frame, Boxes]]) -> None:
        """Pack detections as the benchmark's test server wants them. With no server, it raises a ValueError.

        Args:
            out: the file to write.
            split: "train", "val", "trainval" or "test".
            predictions: each frame, and its detections.

        Example:
            >>> from lidar_models.datasets import ScanNetDetection
            >>> np.save("scene0000_00_vert.npy", np.ones((4, 6)))
            >>> np.save("scene0000_00_bbox.npy", [[0, 0, 0.5, 2, 1, 1, 4]])  # centre, size and the NYU40 id of a bed
            >>> data = ScanNetDetection(".")
            >>> data.write_submission(Path("out.zip"), "train", [])
            Traceback (most recent call last):
            ValueError: ScanNetDetection has no test server; score it with eval
        """
        raise ValueError(f"{type(self).__name__} has no test server; score it with eval")


class OnDemand(Sequence[Item]):
    """A lazy sequence: `read` is called on a frame when its item is asked for."""

    def __init__(self, frames: Sequence[Any], read: Callable[[Any], Item]) -> None:
        self.frames, self.read = frames, read

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, index: Any) -> Any:
        return OnDemand(self.frames[index], self.read) if isinstance(index, slice) else self.read(self.frames[index])
