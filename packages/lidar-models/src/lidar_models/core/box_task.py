"""What the tasks that find 3D boxes share: scoring and writing them."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from lidar_models.core.model import Model
from lidar_models.core.task import Options, Task
from lidar_models.datasets import DATASETS, DetectionBenchmark
from lidar_models.files.boxes import encode_box_lines, encode_detections
from lidar_models.metrics.detection import detection_scores
from lidar_models.structures.boxes import Boxes
from lidar_models.support.settings import look_up


class BoxTask(Task):
    """Scores and writes 3D boxes, whatever they were found in."""

    def scores(
        self, outcomes: list[Any], model: Model, dataset: Any, split: str, ious: Sequence[float]
    ) -> dict[str, Any]:
        detections, classes, official = [found for found, _ in outcomes], model.classes, {}
        labels = [truth.relabelled(dataset.classes, classes) for _, truth in outcomes]
        if isinstance(dataset, DetectionBenchmark):
            official = dataset.score(split, [found.relabelled(classes, dataset.classes) for found in detections])
        return official | detection_scores(detections, labels, classes, ious)

    def headline(self, scores: dict[str, Any], dataset: Any) -> dict[str, float]:
        names = getattr(dataset, "headline", None), "mean/bev@0.5", "calibration_error"
        return {name: scores[name] for name in names if name in scores}

    def suffixes(self, model: Model, source: Path, options: Options) -> list[str]:
        return [".json"] if _text_writer(model, source) is None else [".json", ".txt"]

    def write_boxes(self, model: Model, found: Boxes, source: Path, targets: list[Path]) -> None:
        targets[0].write_bytes(encode_detections(found, model.classes))
        if (as_text := _text_writer(model, source)) is not None:
            targets[1].write_bytes(as_text(found).encode())


def _text_writer(model: Model, source: Path) -> Callable[[Boxes], str] | None:
    """Boxes also come in their data set's own format, where it has one and the input lies in its layout."""
    layout: Any = look_up(DATASETS, model.config.dataset, "data set")
    if not issubclass(layout, DetectionBenchmark):
        return (lambda found: encode_box_lines(found, model.classes)) if source.parent.name == "points" else None
    has_text = layout.result_text is not DetectionBenchmark.result_text and set(model.classes) <= set(layout.classes)
    if not (has_text and (located := layout.locate(source))):
        return None
    return lambda found: located[0].result_text(located[1], found.relabelled(model.classes, layout.classes))
