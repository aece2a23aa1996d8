"""Pictures of a cloud's file, with whatever labels or boxes lie in it or beside it."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from lidar_models.datasets import DATASETS, DetectionBenchmark, semantickitti, task_of
from lidar_models.datasets.own import OwnData, OwnScans, OwnScenes
from lidar_models.datasets.own.label_files import LabelFiles
from lidar_models.datasets.own.meanings import decoded, meanings
from lidar_models.datasets.own.scans import stored_labels
from lidar_models.files.clouds import read_cloud
from lidar_models.files.detections import BoxFormat, read_boxes
from lidar_models.pictures.clouds import draw_cloud
from lidar_models.structures.boxes import Boxes
from lidar_models.structures.cloud import Cloud

if TYPE_CHECKING:
    from lidar_models.core.config import ModelConfig

MAX_CLASSES_DRAWN = 64


def draw_file(
    path: Path, out: Path, *, label_file: Path | None = None, field: str | None = None, **reading: Any
) -> None:
    cloud = read_cloud(path, label_field=field, **reading)
    if label_file is None and field is None and _scene(path, cloud)[1] is not None:
        draw_objects(path, cloud, out, classes=(), detections=None)
    else:
        draw_labels(path, cloud, out, label_file=label_file, field=field)


def draw_objects(
    path: Path,
    cloud: Cloud,
    out: Path,
    *,
    classes: Sequence[str],
    detections: Boxes | None,
    box_format: BoxFormat | None = None,
) -> None:
    from lidar_models.pictures.boxes import draw_boxes

    seen, objects = _scene(path, cloud, box_format)
    draw_boxes(seen, out, title=path.name, classes=classes, detections=detections, labels=objects)


def draw_labels(
    path: Path, cloud: Cloud, out: Path, *, label_file: Path | None, field: str | None = None,
    config: "ModelConfig | None" = None, predicted: np.ndarray | None = None,
) -> None:  # fmt: skip
    """Beside a prediction, labels are drawn only if they have the model's classes."""
    classes, panels = () if config is None else config.classes, {} if predicted is None else {"prediction": predicted}
    official = label_file or semantickitti.label_file(path)
    if classes == semantickitti.CLASSES or (
        config is None and field is None and semantickitti.SemanticKITTI.locate(path)
    ):
        classes = semantickitti.CLASSES
        if label_file is not None or official.exists():
            panels["labels"] = semantickitti.read_label_file(official, len(cloud))
    elif config is None or config.data.classes:
        settings = OwnData(label_field=field) if config is None else config.data
        if config is None and label_file is None and field is None and "prediction" in cloud.fields:
            settings = OwnData(label_field="prediction", ignore=(-1,))
        if label_file is None and settings.label_field is None:
            label_file = LabelFiles(OwnScans.label_suffixes).of(path)
        values, source = stored_labels(path, cloud, settings.label_field, label_file)
        if values is None and field is not None:
            raise ValueError(f"{path} has no field {field!r}; it has {', '.join(cloud.fields) or 'none'}")
        found = [] if values is None else np.unique(values).tolist()
        own = meanings(Counter(found), settings, [source])[0]
        if values is not None and own and (config is not None or len(own) <= MAX_CLASSES_DRAWN):
            table = {value: label for label, stored in enumerate(own.values()) for value in stored}
            classes, panels["labels" if config else source] = tuple(own), decoded(values, table)
    elif label_file is not None:
        raise ValueError("--labels takes SemanticKITTI's classes or those of your own data, and the model has others")
    draw_cloud(cloud, out, title=path.name, panels=panels, classes=classes)


def _scene(path: Path, cloud: Cloud, box_format: BoxFormat | None = None) -> tuple[Cloud, Boxes | None]:
    """The cloud and any labelled boxes, as the data set around the file gives them, if there is one."""
    for layout in DATASETS.values():
        if task_of(layout) == "detect" and issubclass(layout, DetectionBenchmark) and (found := layout.locate(path)):
            dataset, frame = found
            return dataset.cloud(frame), dataset.objects(frame) if dataset.is_labelled(frame) else None
    if (file := LabelFiles(OwnScenes.label_suffixes).of(path)) is not None:
        try:
            boxes = read_boxes(file, box_format)[0]
        except ValueError:  # such a file may also hold a label for each point
            return cloud, None
        return cloud, Boxes(boxes, np.zeros(len(boxes), np.int64))
    return cloud, None
