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
    cloud: Cloud
    labels: np.ndarray  # (N,) from 0 to C - 1, or -1 to ignore


class Dataset(Protocol):
    @property
    def classes(self) -> Sequence[str]: ...

    def scans(self, split: str) -> Sequence[Scan]:
        """The labelled scans of "train", "val" or "trainval", which may be none. They may be read on demand."""


class DetectionDataset(Protocol):
    @property
    def classes(self) -> Sequence[str]: ...

    def scenes(self, split: str) -> Sequence[Scene]:
        """The same, with boxes for labels."""


class Layout(ABC, Generic[Frame]):
    """A data set on disk, opened as `Layout(folder)`. A frame is a cheap, picklable handle on one of its scans."""

    classes: ClassVar[tuple[str, ...]]

    @abstractmethod
    def __init__(self, root: str | PathLike) -> None: ...

    @abstractmethod
    def frames(self, split: str) -> Sequence[Frame]:
        """The frames of "train", "val", "trainval" or "test" that the benchmark scores, in a fixed order."""

    @abstractmethod
    def cloud(self, frame: Frame) -> Cloud: ...

    def label_file(self, frame: Frame) -> Path | None:
        return None

    def is_labelled(self, frame: Frame) -> bool:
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
        """A frame's cloud as it joins a later one."""
        return self.cloud(frame)

    def pose(self, frame: Frame) -> np.ndarray:
        """(4, 4) float64, from the frame's points to its sequence's fixed coordinates."""
        raise ValueError(f"{type(self).__name__} has no poses, so it cannot supply past frames")

    def earlier(self, frame: Frame, count: int) -> Sequence[Frame]:
        """Up to `count` frames that precede `frame` in its sequence, the latest first."""
        raise ValueError(f"{type(self).__name__} has no sequences, so it cannot supply past frames")

    @classmethod
    def locate(cls, path: Path) -> tuple[Self, Frame] | None:
        """The data set around a cloud's file, and its frame there; None if it does not lie in this layout."""
        return None


class Benchmark(Layout[Frame]):
    """A layout with a label for each point."""

    label_ids: ClassVar[tuple[int, ...]]  # what stands for each class in a result file; 0 stands for none
    absent_iou: ClassVar[float | None] = 0.0  # of a class neither present nor predicted; None leaves it out of the mean

    @abstractmethod
    def labels(self, frame: Frame, points: int | None = None) -> np.ndarray:
        """(N,) for the rows of `cloud(frame)`. Another length than `points` is an error that names the file."""

    def scan(self, frame: Frame) -> Scan:
        cloud = self.cloud(frame)
        return Scan(cloud, self.labels(frame, len(cloud)))

    def scans(self, split: str) -> Sequence[Scan]:
        return OnDemand(self._labelled_frames(split), self.scan)

    def write_submission(self, out: Path, split: str, predictions: Iterable[tuple[Frame, np.ndarray]]) -> None:
        """Pack each frame's labels as the benchmark's server wants them."""
        raise ValueError(f"{type(self).__name__} has no test server; score it with eval")

    def results(self, folder: Path, split: str) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each frame's predicted labels, from a submission (unpacked, if it is a zip), and its true ones."""
        raise ValueError(f"{type(self).__name__} has no format for results; score it with eval")


class DetectionBenchmark(Layout[Frame]):
    """A layout with boxes. `cloud` leaves out the points of any region where objects are not labelled."""

    headline: str | None = None  # the key of `score` that ranks models

    @abstractmethod
    def objects(self, frame: Frame) -> Boxes:
        """The labels to train on, in the frame of `cloud(frame)`."""

    def scene(self, frame: Frame) -> Scene:
        return Scene(self.cloud(frame), self.objects(frame))

    def scenes(self, split: str) -> Sequence[Scene]:
        return OnDemand(self._labelled_frames(split), self.scene)

    def score(self, split: str, detections: Sequence[Boxes]) -> dict[str, float]:
        """The official metric, if there is one, of the detections in each of `frames(split)`."""
        return {}

    def result_text(self, frame: Frame, detections: Boxes) -> str | None:
        """The content of the frame's own `.txt` result file, if the benchmark has such files."""
        return None

    def write_submission(self, out: Path, split: str, predictions: Iterable[tuple[Frame, Boxes]]) -> None:
        """Pack each frame's detections as the benchmark's server wants them."""
        raise ValueError(f"{type(self).__name__} has no test server; score it with eval")


class OnDemand(Sequence[Item]):
    """`read` of each frame, called when the item is asked for."""

    def __init__(self, frames: Sequence[Any], read: Callable[[Any], Item]) -> None:
        self.frames, self.read = frames, read

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, index: Any) -> Any:
        return OnDemand(self.frames[index], self.read) if isinstance(index, slice) else self.read(self.frames[index])
