"""Boxes around a cloud's objects."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from lidar_models.datasets import DATASETS, DetectionBenchmark
from lidar_models.datasets.clips import Clip
from lidar_models.files.detections import encode_box_lines, encode_detections
from lidar_models.metrics.detection import detection_scores
from lidar_models.predictors.base import Model
from lidar_models.predictors.detector import Detector
from lidar_models.structures.boxes import Boxes
from lidar_models.support.settings import look_up
from lidar_models.tasks.base import Options, Task, run_on_file


class Detect(Task):
    model = Detector

    def outcome(self, model: Any, example: Clip, tta: bool) -> tuple[Boxes, Boxes]:
        return model.predict(example.cloud, tta=tta, past=example.past), example.labels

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

    def write(self, model: Model, source: Path, targets: list[Path], options: Options) -> None:
        self.write_boxes(model, run_on_file(model, source, options)[1], source, targets)

    def write_boxes(self, model: Model, found: Boxes, source: Path, targets: list[Path]) -> None:
        targets[0].write_bytes(encode_detections(found, model.classes))
        if (as_text := _text_writer(model, source)) is not None:
            targets[1].write_bytes(as_text(found).encode())

    def draw(self, model: Model, source: Path, out: Path, options: Options) -> None:
        from lidar_models.pictures.files import draw_objects

        if options.labels is not None:
            raise ValueError("--labels takes a label for each point, and the model is a detector")
        cloud, found = run_on_file(model, source, options)
        found = found.scoring(options.min_score)
        draw_objects(source, cloud, out, classes=model.classes, detections=found, box_format=model.config.data)


def _text_writer(model: Model, source: Path) -> Callable[[Boxes], str] | None:
    """Boxes also come in their data set's own format, where it has one and the input lies in its layout."""
    layout: Any = look_up(DATASETS, model.config.dataset, "data set")
    if not issubclass(layout, DetectionBenchmark):
        return (lambda found: encode_box_lines(found, model.classes)) if source.parent.name == "points" else None
    has_text = layout.result_text is not DetectionBenchmark.result_text and set(model.classes) <= set(layout.classes)
    if not (has_text and (located := layout.locate(source))):
        return None
    return lambda found: located[0].result_text(located[1], found.relabelled(model.classes, layout.classes))
