"""Pictures, and what is found in them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lidar_models.structures.camera import Camera


class Image(NamedTuple):
    pixels: np.ndarray  # (H, W, 3) uint8 red, green and blue
    camera: Camera | None = None  # a monocular 3D detector needs it


@dataclass(frozen=True)
class Boxes2D:
    """The objects of one picture. `rectangles[rows]` selects some of them.

    Attributes:
        boxes: (M, 4) left, top, right and bottom, in pixels from the picture's corner.
        box_labels: (M,) from 0 to C - 1. Among labels, -1 is a crowd, which is not trained on.
        scores: (M,) from 0 to 1, for detections.
    """

    boxes: np.ndarray
    box_labels: np.ndarray
    scores: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, rows: Any) -> "Boxes2D":
        return Boxes2D(self.boxes[rows], self.box_labels[rows], None if self.scores is None else self.scores[rows])


class Classification(NamedTuple):
    classes: tuple[str, ...]
    scores: np.ndarray  # (C,) a probability for each

    @property
    def name(self) -> str:
        return self.classes[int(self.scores.argmax())]


class LabelledImage(NamedTuple):
    image: Image
    labels: Any  # `Boxes2D`, `Boxes` or a class's number
