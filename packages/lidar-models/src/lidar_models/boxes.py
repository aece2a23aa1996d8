"""Labelled and detected boxes."""

from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np

from lidar_models.cloud import Cloud


@dataclass(frozen=True)
class Boxes:
    """The objects of one cloud, in its frame. `boxes[rows]` selects some of them.

    Attributes:
        boxes: (M, 7) centre x, y, z, length, width, height, and yaw counter-clockwise from +x.
        box_labels: (M,) from 0 to C - 1. Among labels, -1 is an object that is neither to be found nor penalised.
        scores: (M,) from 0 to 1, for detections.
        sigmas: (M,) the scale, in metres, of the Laplace distribution of each corner's x and y.
        velocities: (M, 2) along x and y, in m/s; NaN where a label's is unknown.
    """

    boxes: np.ndarray
    box_labels: np.ndarray
    scores: np.ndarray | None = None
    sigmas: np.ndarray | None = None
    velocities: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, rows: Any) -> "Boxes":
        columns = {field.name: getattr(self, field.name) for field in fields(self)}
        return Boxes(**{name: column[rows] for name, column in columns.items() if column is not None})


class Scene(NamedTuple):
    cloud: Cloud
    objects: Boxes
