"""KITTI's 3D object benchmark (Geiger et al., CVPR 2012): scans in the camera's view, boxes and result files."""

import zipfile
from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path
from typing import ClassVar, Self

import numpy as np

from lidar_models.datasets.base import DetectionBenchmark, OnDemand
from lidar_models.datasets.checks import check_detections, not_this_layout
from lidar_models.datasets.kitti.splits import split_names
from lidar_models.files.calibration import read_camera, require_calibration
from lidar_models.files.clouds import read_cloud
from lidar_models.files.folders import absolute
from lidar_models.files.kitti_objects import parse_objects, read_objects
from lidar_models.files.saving import atomic
from lidar_models.structures.boxes import Boxes, Scene
from lidar_models.structures.camera import Camera
from lidar_models.structures.cloud import Cloud
from lidar_models.support.settings import look_up

_TYPES = "car", "van", "truck", "pedestrian", "person_sitting", "cyclist", "tram", "misc"
_RESULT_LINE = "%s -1 -1 %.4f" + " %.2f" * 4 + " %.4f" * 7 + " %.8g\n"


class KITTI(DetectionBenchmark[Path]):
    """KITTI's 3D object detection. A frame is a scan's path, and its cloud is cropped to the camera's view.

    For other classes, subclass it and set `classes` and `type_labels`.

    Args:
        root: the folder that holds `training` and `testing`, or either of those.

    Example:
        >>> KITTI.classes
        ('Car', 'Pedestrian', 'Cyclist')
    """

    classes: ClassVar[tuple[str, ...]] = ("Car", "Pedestrian", "Cyclist")
    # Any other type is -1. A detection is written as the first type that has its label.
    type_labels: ClassVar[dict[str, int]] = {"Car": 0, "Pedestrian": 1, "Cyclist": 2}
    headline: str | None = "Car/3d/moderate"
    inputs: ClassVar[tuple[str, str]] = "velodyne", ".bin"  # the frames' folder and suffix

    def __init__(self, root: str | PathLike) -> None:
        folder = absolute(root)
        inside = (folder / self.inputs[0]).is_dir()
        self.root = folder.parent if inside else folder
        self.training = folder if inside and folder.name != "testing" else self.root / "training"
        self.testing = self.root / "testing"
        if not any((part / self.inputs[0]).is_dir() for part in (self.training, self.testing)):
            raise not_this_layout(root, f"`training/{self.inputs[0]}` folder, as KITTI's object layout does")
        if self.headline == KITTI.headline and "car" not in map(str.lower, self.type_labels):
            self.headline = None  # it would be 0 for every model, and so rank none

    def frames(self, split: str) -> list[Path]:
        folders = {**dict.fromkeys(("train", "val", "trainval"), self.training), "test": self.testing}
        folder = look_up(folders, split, "split") / self.inputs[0]
        names = sorted(path.stem for path in folder.glob(f"[!.]*{self.inputs[1]}"))
        if split.lower() != "test":
            splits = split_names(names, self.root / "ImageSets")
            names = splits[split.lower()]
            if split.lower() == "train" and (shared := set(names) & set(splits["val"])):
                raise ValueError(
                    f"{self.root / 'ImageSets'} lists {len(shared)} frames for both train and val, such as "
                    f"{min(shared)}; keep each in one list, and to train on both, set train_split=trainval"
                )
        return [folder / f"{name}{self.inputs[1]}" for name in names]

    def scenes(self, split: str) -> Sequence[Scene]:
        frames = self._labelled_frames(split)
        for frame in frames:
            require_calibration(_beside(frame, "calib", ".txt"))
        self._check_types(frames)
        return OnDemand(frames, self.scene)

    def _check_types(self, frames: Sequence[Path]) -> None:
        """Refuse labels with none of the known types. Other types are ignored, so they would teach nothing."""
        known = {*_TYPES, *map(str.lower, self.type_labels)}
        found: set[str] = set()
        for frame in frames:
            found.update(read_objects([self.label_file(frame)]).types.tolist())
            if found & known:
                return
        if found := found - {"dontcare"}:
            raise ValueError(
                f"{self.training} has none of KITTI's types, but {', '.join(sorted(found)[:10])}; for classes of your "
                "own, put the label files in a `labels` folder, and set dataset=own-boxes and data.box_columns=kitti"
            )

    def camera(self, frame: Path) -> Camera:
        """Read the calibration of a frame's left colour camera."""
        return read_camera(_beside(frame, "calib", ".txt"), _beside(frame, "image_2", ".png"))

    def cloud(self, frame: Path) -> Cloud:
        cloud = read_cloud(frame)
        return cloud[self.camera(frame).project(cloud.xyz)[0]]

    def label_file(self, frame: Path) -> Path:
        return _beside(frame, "label_2", ".txt")

    def objects(self, frame: Path) -> Boxes:
        objects = read_objects([self.label_file(frame)])
        objects = objects[objects.types != "dontcare"]
        if (objects.boxes[:, :3] <= 0).any():
            raise ValueError(f"{self.label_file(frame)}: an object's height, width or length is not above 0")
        table = {name.lower(): label for name, label in self.type_labels.items()}
        labels = np.array([table.get(name, -1) for name in objects.types], np.int64)
        return Boxes(self.camera(frame).lidar_boxes(objects.boxes).astype(np.float32), labels)

    @classmethod
    def locate(cls, path: Path) -> tuple[Self, Path] | None:
        path = path.absolute()
        inside = path.parent.name == cls.inputs[0] and _beside(path, "calib", ".txt").is_file()
        return (cls(path.parent.parent), path) if inside else None

    def result_text(self, frame: Path, detections: Boxes) -> str:
        types = {label: name for name, label in reversed(self.type_labels.items())}
        views = self.camera(frame).view(detections.boxes)
        kept = views.visible & (detections.box_labels >= 0)
        numbers = np.column_stack([views.alphas, views.image_boxes, views.boxes, detections.required_scores])
        rows = zip(detections.box_labels[kept].tolist(), numbers[kept].tolist(), strict=True)
        return "".join(_RESULT_LINE % (types[label], *row) for label, row in rows)

    def score(self, split: str, detections: Sequence[Boxes]) -> dict[str, float]:
        from lidar_models.metrics.kitti import average_precisions  # which imports torch

        frames = self.frames(split)
        check_detections(split, frames, detections)
        texts = (
            (f"the detections in {frame}", self.result_text(frame, found))
            for frame, found in zip(frames, detections, strict=True)
        )
        scores = average_precisions(read_objects(map(self.label_file, frames)), parse_objects(texts, scored=True))
        types = set(map(str.lower, self.type_labels))
        return {key: value for key, value in scores.items() if key.partition("/")[0].lower() in types}

    def write_submission(self, out: Path, split: str, predictions: Iterable[tuple[Path, Boxes]]) -> None:
        with atomic(out) as draft, zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED) as archive:
            for frame, detections in predictions:
                archive.writestr(f"{frame.stem}.txt", self.result_text(frame, detections))


def _beside(scan: Path, folder: str, suffix: str) -> Path:
    return scan.parent.parent / folder / f"{scan.stem}{suffix}"
