"""How 3D detectors are trained, scored, written and drawn."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from lidar_models.core.model import Model
from lidar_models.core.task import Options, Task, run_on_file
from lidar_models.datasets import DATASETS, DetectionBenchmark
from lidar_models.datasets.clips import Clip
from lidar_models.datasets.own.folder import OwnFolder
from lidar_models.files.boxes import encode_box_lines, encode_detections
from lidar_models.metrics.detection import detection_scores
from lidar_models.metrics.profile import Profile
from lidar_models.structures.boxes import Boxes
from lidar_models.support.settings import look_up
from lidar_models.tasks.detect.learner import DetectionLearner
from lidar_models.tasks.detect.predictor import Detector
from lidar_models.tasks.detect.recipe import DetectionRecipe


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


class Detect(BoxTask):
    model, recipe, learner = Detector, DetectionRecipe, DetectionLearner
    default_recipe = "link-centerpoint-kitti-small"
    model_noun, data_noun = "a 3D detector", "3D boxes"
    network_methods = "loss", "decode"

    def fitted_settings(self, recipe: DetectionRecipe, data: OwnFolder, profile: Profile) -> dict[str, Any]:
        """In a partial field of view, a wide turn or a mirror would move the objects out of it."""
        if profile.survey or profile.azimuth_degrees == (-180, 180):
            return {}
        low, high = profile.azimuth_degrees
        flip = "y" if abs(low + high) < 20 else "x" if abs(abs(low + high) - 180) < 20 else False
        return {"augmentation.max_turn": min(recipe.augmentation.max_turn, 10), "augmentation.flip": flip}

    def outcome(self, model: Any, example: Clip, tta: bool) -> tuple[Boxes, Boxes]:
        return model.predict(example.cloud, tta=tta, past=example.past), example.labels

    def write(self, model: Model, source: Path, targets: list[Path], options: Options) -> None:
        self.write_boxes(model, run_on_file(model, source, options)[1], source, targets)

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
