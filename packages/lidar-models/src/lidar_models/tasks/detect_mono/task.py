"""The predictor, training, scoring and result files of monocular 3D detection."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lidar_models.core.box_task import BoxTask
from lidar_models.core.images import Draw, ImageBatches, ImageLearner, ImageModel, ImageRecipe, ImageTask
from lidar_models.core.model import Model
from lidar_models.core.task import Options
from lidar_models.datasets.kitti_images import KITTIImages, read_photo
from lidar_models.files.images import find_images
from lidar_models.models.monodetr.predictions import Mono3DTargets
from lidar_models.structures.boxes import Boxes
from lidar_models.structures.images import Image
from lidar_models.tasks.detect_mono.targets import decode_targets, encode_targets, focal_length
from lidar_models.transforms.images import framed


class MonoDetectionRecipe(ImageRecipe):
    task = "detect-mono"


class MonoDetector(ImageModel):
    """`predict` takes a `Image` with its camera, and gives `Boxes` in the LiDAR's frame by falling score."""

    def result_for_image(self, photo: Image) -> Boxes:
        if photo.camera is None:
            raise ValueError("a monocular detector needs the image's camera: give Image(image, camera)")
        view = framed(photo.pixels, self.settings.image_size)
        focal = torch.tensor([focal_length(photo.camera, view)], device=self.device)
        return decode_targets(
            self.network.decode(self(view.image[None].to(self.device), focal)), photo.camera, view
        ).by_score()


class Mono3DBatches(ImageBatches):
    def collate(self, draws: list[Draw]) -> tuple[Tensor, Tensor, Mono3DTargets]:
        images, focals, rows = [], [], []
        for number, (((image, camera), objects), random) in enumerate(draws):
            assert camera is not None
            view = self.augment(image, self.settings.image_size, random)
            images.append(view.image)
            focals.append(focal_length(camera, view))
            rows.append(
                encode_targets(objects.relabelled(self.data_classes, self.config.classes), camera, view, number)[:-1]
            )
        return torch.stack(images), torch.tensor(focals), Mono3DTargets(*map(torch.cat, zip(*rows, strict=True)))


class MonoDetectionLearner(ImageLearner):
    batch_class = Mono3DBatches


class DetectMono(ImageTask, BoxTask):
    model, recipe, learner = MonoDetector, MonoDetectionRecipe, MonoDetectionLearner
    default_recipe = "monodetr-kitti-small"
    model_noun, data_noun = "a monocular 3D detector", "images with 3D boxes"

    def outcome(self, model: Any, example: Any, tta: bool) -> Any:
        return model.predict(example.image, tta=tta), example.labels

    def find(self, path: Path) -> list[Path]:
        """Of a KITTI folder, only the left camera's."""
        found = find_images(path)
        return [file for file in found if file.parent.name == KITTIImages.inputs[0]] or found

    def write(self, model: Model, source: Path, targets: list[Path], options: Options) -> None:
        self.write_boxes(model, model.predict(read_photo(source), tta=options.tta), source, targets)

    def draw(self, model: Model, source: Path, out: Path, options: Options) -> None:
        from lidar_models.pictures.images import draw_cuboids

        photo, located = read_photo(source), KITTIImages.locate(source)
        labels = located[0].objects(located[1]) if located and located[0].is_labelled(located[1]) else None
        found = model.predict(photo).scoring(options.min_score)
        draw_cuboids(photo, found, labels, out, title=source.name, classes=model.classes)
