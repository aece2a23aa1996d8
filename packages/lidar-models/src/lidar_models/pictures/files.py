"""Pictures of a cloud's file, with whatever labels or boxes lie in it or beside it."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lidar_models.datasets import DATASETS, DetectionBenchmark, semantickitti, task_of
from lidar_models.datasets.own import OwnData, OwnScans, OwnScenes
from lidar_models.datasets.own.label_files import LabelFiles
from lidar_models.datasets.own.meanings import decoded, meanings
from lidar_models.datasets.own.scans import stored_labels
from lidar_models.files.boxes import BoxFormat, read_boxes
from lidar_models.files.clouds import read_cloud
from lidar_models.files.clouds.columns import RESULT_FIELD
from lidar_models.pictures.clouds import draw_cloud
from lidar_models.structures.boxes import Boxes
from lidar_models.structures.cloud import Cloud

MAX_CLASSES_DRAWN = 64


def draw_file(
    path: Path, out: Path, *, label_file: Path | None = None, field: str | None = None, **reading: Any
) -> None:
    """Draw a cloud's file with no model. `reading` holds further options of `read_cloud`."""
    cloud = read_cloud(path, label_field=field, **reading)
    if label_file is None and field is None and _scene(path, cloud)[1] is not None:
        draw_objects(path, cloud, out, classes=(), detections=None)
    else:
        classes, panels = _stored_panels(path, cloud, label_file, field)
        draw_cloud(cloud, out, title=path.name, panels=panels, classes=classes)


def draw_objects(
    path: Path,
    cloud: Cloud,
    out: Path,
    *,
    classes: Sequence[str],
    detections: Boxes | None,
    box_format: BoxFormat | None = None,
) -> None:
    """Draw detections beside the file's own boxes, if it has any."""
    from lidar_models.pictures.boxes import draw_boxes

    seen, objects = _scene(path, cloud, box_format)
    draw_boxes(seen, out, title=path.name, classes=classes, detections=detections, labels=objects)


def draw_prediction(
    path: Path,
    cloud: Cloud,
    out: Path,
    *,
    predicted: np.ndarray,
    classes: Sequence[str],
    settings: OwnData,
    label_file: Path | None,
) -> None:
    """Draw a segmenter's prediction, and beside it the cloud's labels if they have the model's classes."""
    panels = {"prediction": predicted}
    if tuple(classes) == semantickitti.CLASSES:
        panels |= _semantickitti_panel(path, cloud, label_file)
    elif settings.classes:
        if (found := _own_labels(path, cloud, settings, label_file)) is not None:
            panels["labels"] = found[0]
    elif label_file is not None:
        raise ValueError("--labels takes SemanticKITTI's classes or those of your own data, and the model has others")
    draw_cloud(cloud, out, title=path.name, panels=panels, classes=classes)


def _stored_panels(
    path: Path, cloud: Cloud, label_file: Path | None, field: str | None
) -> tuple[Sequence[str], dict[str, np.ndarray]]:
    """The classes and the labels that the file has, in it or beside it. A prediction comes first."""
    if field is None and semantickitti.SemanticKITTI.locate(path):
        return semantickitti.CLASSES, _semantickitti_panel(path, cloud, label_file)
    settings = OwnData(label_field=field)
    if label_file is None and field is None and RESULT_FIELD in cloud.fields:
        settings = OwnData(label_field=RESULT_FIELD, ignore=(-1,))
    found = _own_labels(path, cloud, settings, label_file)
    if found is None and field is not None:
        raise ValueError(f"{path} has no field {field!r}; it has {', '.join(cloud.fields) or 'none'}")
    if found is None or not 0 < len(found[1]) <= MAX_CLASSES_DRAWN:
        return (), {}
    labels, classes, source = found
    return classes, {source: labels}


def _semantickitti_panel(path: Path, cloud: Cloud, label_file: Path | None) -> dict[str, np.ndarray]:
    file = label_file or semantickitti.label_file(path)
    return {"labels": semantickitti.read_label_file(file, len(cloud))} if label_file or file.exists() else {}


def _own_labels(
    path: Path, cloud: Cloud, settings: OwnData, label_file: Path | None
) -> tuple[np.ndarray, tuple[str, ...], str] | None:
    """The labels as training would find them, their classes, and where they are."""
    if label_file is None and settings.label_field is None:
        label_file = LabelFiles(OwnScans.label_suffixes).of(path)
    values, source = stored_labels(path, cloud, settings.label_field, label_file)
    if values is None:
        return None
    classes = meanings(Counter(np.unique(values).tolist()), settings, [source])[0]
    table = {value: label for label, stored in enumerate(classes.values()) for value in stored}
    return decoded(values, table), tuple(classes), source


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
