"""The predictor, training, scoring and result files of 2D detection."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lidar_models.core.images import Draw, ImageBatches, ImageLearner, ImageModel, ImageRecipe, ImageTask, write_json
from lidar_models.core.model import Model
from lidar_models.core.task import Options
from lidar_models.datasets.coco.dataset import result_rows
from lidar_models.files.images import read_image
from lidar_models.metrics.coco import coco_scores
from lidar_models.models.detection import BoxBatch
from lidar_models.structures.images import Boxes2D, Image, LabelledImage
from lidar_models.transforms.images import framed


class Detection2DRecipe(ImageRecipe):
    task = "detect-2d"


class Detector2D(ImageModel):
    """`predict` gives `Boxes2D` by falling score."""

    def result_for_image(self, photo: Image) -> Boxes2D:
        height, width, _ = photo.pixels.shape
        view = framed(photo.pixels, self.settings.input_size(height, width))
        found = self.network.decode(self(view.image[None].to(self.device)))
        boxes, labels, scores = (column.cpu().numpy() for column in (found.boxes, found.labels, found.scores))
        return Boxes2D(boxes * np.array([width, height] * 2, np.float32), labels, scores)


class Boxes2DBatches(ImageBatches):
    def collate(self, draws: list[Draw]) -> tuple[Tensor, Tensor, BoxBatch]:
        classes = self.config.classes
        own = np.array([*(classes.index(name) if name in classes else -1 for name in self.data_classes), -1])
        images, rows = [], []
        for number, ((photo, objects), random) in enumerate(draws):
            sides = self.augment.short_sides
            side = sides and int(random.integers(min(sides), max(sides) + 1))
            view = self.augment(photo.pixels, self.settings.input_size(*photo.pixels.shape[:2], side), random)
            boxes, labels = view.rectangles(objects.boxes), own[objects.box_labels]
            kept = (labels >= 0) & (boxes[:, 2:] > boxes[:, :2]).all(1)
            images.append(view.image)
            rows.append((boxes[kept].astype(np.float32), labels[kept], np.full(kept.sum(), number)))
        size = torch.tensor([image.shape for image in images]).amax(0).tolist()
        padded, shown = torch.zeros(len(images), *size), torch.zeros(len(images), *size[1:], dtype=torch.bool)
        for number, image in enumerate(images):
            _, height, width = image.shape
            padded[number, :, :height, :width], shown[number, :height, :width] = image, True
        columns = (torch.from_numpy(np.concatenate(column)) for column in zip(*rows, strict=True))
        return padded, shown, BoxBatch(*columns)


class Detection2DLearner(ImageLearner):
    batch_class = Boxes2DBatches


class Detect2D(ImageTask):
    model, recipe, learner = Detector2D, Detection2DRecipe, Detection2DLearner
    default_recipe = "detr-scannet-small"
    model_noun, data_noun = "a 2D detector", "images with 2D boxes"

    def outcome(self, model: Any, example: LabelledImage, tta: bool) -> Boxes2D:
        return model.predict(example.image, tta=tta)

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
        write_json(targets[0], [{"class": model.classes[label], **row} for label, row in rows])

    def draw(self, model: Model, source: Path, out: Path, options: Options) -> None:
        from lidar_models.pictures.images import draw_boxes_2d

        found = model.predict(image := read_image(source))
        draw_boxes_2d(image, found[found.scores >= options.min_score], out, title=source.name, classes=model.classes)
