"""Networks on pictures, with all that it takes to run them on one."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lidar_models.metrics.episodes import similarities
from lidar_models.predictors.base import Model, evaluating
from lidar_models.structures.boxes import Boxes
from lidar_models.structures.images import Classification, Photo, Rectangles
from lidar_models.transforms.images import framed
from lidar_models.transforms.sights import boxes_of, focal_length

SHARPNESS = 10  # from cosines to logits


class ImageModel(Model):
    @property
    def settings(self) -> Any:
        return self.config.model

    def forward(self, *inputs: Any) -> Any:
        return self.network(*inputs)

    @torch.no_grad()
    def predict(self, picture: Photo | Any, *, tta: bool = False, **options: Any) -> Any:  # type: ignore[override]
        """For a `Photo`, or an array (H, W, 3) of uint8. It runs in evaluation mode, and leaves the mode as it was."""
        if tta:
            raise ValueError("models of pictures have no test-time augmentation")
        with evaluating(self):
            return self.look_at(as_photo(picture), **options)

    def look_at(self, photo: Photo) -> Any:
        raise NotImplementedError


class ImageDetector(ImageModel):
    """`predict` gives `Rectangles` by falling score."""

    def look_at(self, photo: Photo) -> Rectangles:
        height, width, _ = photo.image.shape
        view = framed(photo.image, self.settings.input_size(height, width))
        found = self.network.decode(self(view.image[None].to(self.device)))
        boxes, labels, scores = (column.cpu().numpy() for column in (found.boxes, found.labels, found.scores))
        return Rectangles(boxes * np.array([width, height] * 2, np.float32), labels, scores)


class MonoDetector(ImageModel):
    """`predict` takes a `Photo` with its camera, and gives `Boxes` in the LiDAR's frame by falling score."""

    def look_at(self, photo: Photo) -> Boxes:
        if photo.camera is None:
            raise ValueError("a monocular detector needs the picture's camera: give Photo(image, camera)")
        view = framed(photo.image, self.settings.image_size)
        focal = torch.tensor([focal_length(photo.camera, view)], device=self.device)
        return boxes_of(
            self.network.decode(self(view.image[None].to(self.device), focal)), photo.camera, view
        ).by_score()


class Classifier(ImageModel):
    """`predict` gives a `Classification`: among the classes that it was trained on, or those of a `support`."""

    def look_at(self, photo: Photo, support: Mapping[str, np.ndarray] | None = None) -> Classification:
        """`support` holds each class's `features` of a few pictures."""
        if support is None:
            return Classification(self.classes, self(self._input([photo]))[0].float().softmax(0).cpu().numpy())
        cosines = similarities(self.features([photo]), list(support.values()))[0]
        return Classification(tuple(support), torch.from_numpy(SHARPNESS * cosines).softmax(0).numpy())

    @torch.no_grad()
    def features(self, pictures: Sequence[Photo | Any]) -> np.ndarray:
        """(N, width)."""
        with evaluating(self):
            return self.network.features(self._input(list(map(as_photo, pictures)))).float().cpu().numpy()

    def _input(self, photos: Sequence[Photo]) -> Tensor:
        return torch.stack([framed(photo.image, (self.settings.image_size,) * 2).image for photo in photos]).to(
            self.device
        )


def as_photo(picture: Photo | Any) -> Photo:
    image, camera = picture if isinstance(picture, Photo) else (np.asarray(picture), None)
    if image.ndim != 3 or image.shape[2] != 3 or image.dtype != np.uint8 or not image.size:
        raise ValueError(f"expected a picture (H, W, 3) of uint8, but got {image.dtype} of shape {image.shape}")
    return Photo(image, camera)
