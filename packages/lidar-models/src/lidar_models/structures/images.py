"""Camera images, and what is found in them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lidar_models.structures.camera import Camera
from lidar_models.structures.table import Table


class Image(NamedTuple):
    """A camera's image, and its calibration if that is known."""

    pixels: np.ndarray  # (H, W, 3) uint8 red, green and blue
    camera: Camera | None = None  # a monocular 3D detector needs it


@dataclass(frozen=True)
class Boxes2D(Table):
    """The 2D boxes of one image. `boxes[rows]` selects some of them.

    Attributes:
        boxes: (M, 4) left, top, right and bottom, in pixels from the image's corner.
        box_labels: (M,) from 0 to C - 1. Among labels, -1 is a crowd, which is not trained on.
        scores: (M,) from 0 to 1, for detections.
    """

    boxes: np.ndarray
    box_labels: np.ndarray
    scores: np.ndarray | None = None


class Classification(NamedTuple):
    """An image's class probabilities."""

    classes: tuple[str, ...]
    scores: np.ndarray  # (C,) a probability for each

    @property
    def name(self) -> str:
        """The most probable class."""
        return self.classes[int(self.scores.argmax())]


class LabelledImage(NamedTuple):
    """One example for a model of images."""

    image: Image
    labels: Any  # `Boxes2D`, `Boxes` or a class's number


class RGBD(NamedTuple):
    """A colour image with the cloud that the same camera measured."""

    xyz: np.ndarray  # (N, 3) float32 and finite, in metres from the camera: x right, y forward, z up
    image: np.ndarray  # (H, W, 3) uint8 red, green and blue
    projection: np.ndarray  # (3, 4) from (x, y, z, 1) to depth × (column, row, 1); pixels' centres are whole, from 0
