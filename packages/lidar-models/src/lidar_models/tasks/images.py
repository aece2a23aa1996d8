"""Rectangles, 3D boxes and classes, from pictures."""

import functools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lidar_models.datasets.coco import result_rows
from lidar_models.datasets.few_shot import by_class
from lidar_models.datasets.kitti_images import KITTIImages, read_photo
from lidar_models.files.images import find_images, read_image
from lidar_models.metrics.coco import coco_scores
from lidar_models.metrics.episodes import episode_scores
from lidar_models.predictors.base import Model
from lidar_models.predictors.config import ModelConfig
from lidar_models.predictors.images import Classifier, ImageDetector, MonoDetector
from lidar_models.structures.images import Classification, LabelledPhoto, Rectangles
from lidar_models.tasks.base import Options, Task
from lidar_models.tasks.detect import Detect


class OnPictures(Task):
    unit = "pictures"

    def examples(self, dataset: Any, split: str, config: ModelConfig) -> Sequence[LabelledPhoto]:
        return dataset.photos(split)

    def find(self, path: Path) -> list[Path]:
        return find_images(path)

    def suffixes(self, model: Model, source: Path, options: Options) -> list[str]:
        return [".json"]


class DetectRectangles(OnPictures):
    model = ImageDetector

    def outcome(self, model: Any, example: LabelledPhoto, tta: bool) -> Rectangles:
        return model.predict(example.photo, tta=tta)

    def scores(
        self, outcomes: list[Any], model: Model, dataset: Any, split: str, ious: Sequence[float]
    ) -> dict[str, Any]:
        ids = [dataset.label_ids[dataset.classes.index(name)] for name in model.classes]
        labels = dataset.labels(dataset.frames(split), range(len(outcomes)))
        labels["categories"] = [row for row in labels["categories"] if row["id"] in ids]
        return coco_scores(
            labels, [row for n, found in enumerate(outcomes) for row in result_rows(found, ids, image_id=n)]
        )

    def headline(self, scores: dict[str, Any], dataset: Any) -> dict[str, float]:
        return {name: scores[name] or 0.0 for name in ("ap", "ap50", "ap75")}

    def write(self, model: Model, source: Path, targets: list[Path], options: Options) -> None:
        found = model.predict(read_image(source), tta=options.tta)
        rows = zip(found.box_labels, result_rows(found, model.config.label_ids), strict=True)
        _write_json(targets[0], [{"class": model.classes[label], **row} for label, row in rows])

    def draw(self, model: Model, source: Path, out: Path, options: Options) -> None:
        from lidar_models.pictures.photos import draw_rectangles

        found = model.predict(image := read_image(source))
        draw_rectangles(image, found[found.scores >= options.min_score], out, title=source.name, classes=model.classes)


class DetectMono(OnPictures, Detect):
    model = MonoDetector  # type: ignore[assignment]

    def outcome(self, model: Any, example: Any, tta: bool) -> Any:
        return model.predict(example.photo, tta=tta), example.labels

    def find(self, path: Path) -> list[Path]:
        """Of a KITTI folder, only the left camera's."""
        found = find_images(path)
        return [file for file in found if file.parent.name == KITTIImages.inputs[0]] or found

    def suffixes(self, model: Model, source: Path, options: Options) -> list[str]:
        return Detect.suffixes(self, model, source, options)

    def write(self, model: Model, source: Path, targets: list[Path], options: Options) -> None:
        self.write_boxes(model, model.predict(read_photo(source), tta=options.tta), source, targets)

    def draw(self, model: Model, source: Path, out: Path, options: Options) -> None:
        from lidar_models.pictures.photos import draw_cuboids

        photo, located = read_photo(source), KITTIImages.locate(source)
        labels = located[0].objects(located[1]) if located and located[0].is_labelled(located[1]) else None
        found = model.predict(photo).scoring(options.min_score)
        draw_cuboids(photo, found, labels, out, title=source.name, classes=model.classes)


class Classify(OnPictures):
    model = Classifier

    def knows(self, classes: tuple[str, ...], data_classes: tuple[str, ...]) -> bool:
        return True  # episodes are of other classes anyway

    def outcome(self, model: Any, example: LabelledPhoto, tta: bool) -> tuple[np.ndarray, int]:
        if tta:
            raise ValueError("models of pictures have no test-time augmentation")
        return model.features([example.photo])[0], example.labels

    def scores(
        self, outcomes: list[Any], model: Model, dataset: Any, split: str, ious: Sequence[float]
    ) -> dict[str, Any]:
        episodes = model.config.model.model_dump(include={"ways", "shots", "queries", "episodes"})
        features, labels = map(np.array, zip(*outcomes, strict=True))
        return episode_scores(features, labels, **episodes)

    def write(self, model: Model, source: Path, targets: list[Path], options: Options) -> None:
        result = _classified(model, source, options)
        scores = dict(zip(result.classes, result.scores.astype(float).round(6).tolist(), strict=True))
        _write_json(targets[0], {"class": result.name, "scores": scores})

    def draw(self, model: Model, source: Path, out: Path, options: Options) -> None:
        from lidar_models.pictures.photos import draw_classification

        examples = {} if options.support is None else by_class(options.support)
        draw_classification(read_image(source), _classified(model, source, options), examples, out, title=source.name)


def _classified(model: Any, source: Path, options: Options) -> Classification:
    support = None if options.support is None else _support(model, options)
    return model.predict(read_image(source), tta=options.tta, support=support)


@functools.lru_cache(maxsize=1)
def _support(model: Classifier, options: Options) -> dict[str, np.ndarray]:
    """Worked out once for all the files of one call, which share their `options`."""
    assert options.support is not None
    examples = by_class(options.support).items()
    return {name: np.concatenate([model.features([read_image(path)]) for path in paths]) for name, paths in examples}


def _write_json(path: Path, content: Any) -> None:
    path.write_bytes(f"{json.dumps(content, indent=1)}\n".encode())
