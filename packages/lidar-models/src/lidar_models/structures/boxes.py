"""Labelled and detected boxes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from lidar_models.structures.cloud import Cloud
from lidar_models.structures.table import Table


@dataclass(frozen=True)
class Boxes(Table):
    """The 3D boxes of one cloud, labelled or detected, in its frame. `boxes[rows]` selects some of them.

    Args:
        boxes: (M, 7) centre x, y, z, length, width and height in metres, and yaw in radians counter-clockwise from +x.
        box_labels: (M,) from 0 to C - 1. Among labels, -1 is an object that is neither to be found nor penalised.
        scores: (M,) from 0 to 1, for detections.
        sigmas: (M,) the scale, in metres, of the Laplace distribution of each corner's x and y.
        velocities: (M, 2) along x and y, in m/s; NaN where a label's is unknown.

    Example:
        >>> boxes = Boxes(np.array([[10, 2, -1, 4.5, 1.8, 1.5, 0.0]]), box_labels=np.array([0]))
        >>> len(boxes), len(boxes[boxes.box_labels == 1])
        (1, 0)
    """

    boxes: np.ndarray
    box_labels: np.ndarray
    scores: np.ndarray | None = None
    sigmas: np.ndarray | None = None
    velocities: np.ndarray | None = None

    @staticmethod
    def concatenate(parts: Sequence["Boxes"]) -> "Boxes":
        """Join several sets of boxes.

        Args:
            parts: in order.

        Returns:
            All their boxes, with the fields that every non-empty part has.

        Example:
            >>> boxes = Boxes(np.ones((2, 7)), np.array([0, 1]), scores=np.array([0.2, 0.9]))
            >>> len(Boxes.concatenate([boxes, boxes]))
            4
        """
        parts = [part for part in parts if len(part)] or parts or [Boxes(np.zeros((0, 7)), np.zeros(0, np.int64))]
        names = [name for name in vars(parts[0]) if all(getattr(part, name) is not None for part in parts)]
        return Boxes(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in names})

    @property
    def required_scores(self) -> np.ndarray:
        """`scores`, or a ValueError if these boxes are labels and have none."""
        if self.scores is None:
            raise ValueError("detections need scores")
        return self.scores

    def by_score(self) -> "Boxes":
        """Sort detections by score.

        Returns:
            The same boxes, the highest score first. Ties keep their order.

        Example:
            >>> boxes = Boxes(np.ones((2, 7)), np.array([0, 1]), scores=np.array([0.2, 0.9]))
            >>> boxes.by_score().box_labels.tolist()
            [1, 0]
        """
        return self[np.argsort(-self.required_scores, kind="stable")]

    def scoring(self, min_score: float) -> "Boxes":
        """Apply a score threshold.

        Args:
            min_score: from 0 to 1.

        Returns:
            The detections that score at least this. Labels, which have no scores, all stay.

        Example:
            >>> boxes = Boxes(np.ones((2, 7)), np.array([0, 1]), scores=np.array([0.2, 0.9]))
            >>> boxes.scoring(0.5).box_labels.tolist()
            [1]
        """
        return self if self.scores is None else self[self.scores >= min_score]

    def moved(self, rotation: np.ndarray, scale: float = 1.0, shift: Any = 0.0) -> "Boxes":
        """Transform the boxes as points are transformed by `xyz @ rotation * scale + shift`.

        Args:
            rotation: (3, 3) that keeps z up. It may mirror.
            scale: the same along all axes.
            shift: (3,) in metres, or one number.

        Returns:
            The new boxes, with their σ and velocities.

        Example:
            >>> boxes = Boxes(np.ones((2, 7)), np.array([0, 1]), scores=np.array([0.2, 0.9]))
            >>> boxes.moved(np.eye(3), scale=2).boxes[0, :6].tolist()
            [2.0, 2.0, 2.0, 2.0, 2.0, 2.0]
        """
        boxes = np.array(self.boxes, np.promote_types(self.boxes.dtype, np.float32))
        x, y = (np.column_stack([np.cos(boxes[:, 6]), np.sin(boxes[:, 6])]) @ rotation[:2, :2]).T
        boxes[:, :3] = boxes[:, :3] @ rotation * scale + shift
        boxes[:, 6] = np.arctan2(y, x)
        boxes[:, 3:6] *= scale
        sigmas = None if self.sigmas is None else self.sigmas * scale
        velocities = (
            None if self.velocities is None else self.velocities @ (rotation[:2, :2] * scale).astype(boxes.dtype)
        )
        return replace(self, boxes=boxes, sigmas=sigmas, velocities=velocities)

    def relabelled(self, classes: Sequence[str], others: Sequence[str]) -> "Boxes":
        """Renumber the labels for another list of classes.

        Args:
            classes: the names that the labels count through now.
            others: those that they are to count through.

        Returns:
            The boxes whose class is among `others`, and the ignored ones.

        Example:
            >>> boxes = Boxes(np.ones((2, 7)), np.array([0, 1]), scores=np.array([0.2, 0.9]))
            >>> boxes.relabelled(['car', 'bus'], ['bus']).box_labels.tolist()
            [0]
        """
        self.check(len(classes))
        dropped = -2
        new_labels = [others.index(name) if name in others else dropped for name in classes]
        labels = np.array([*new_labels, -1])[self.box_labels]
        return replace(self, box_labels=labels)[labels != dropped]

    def check(self, classes: int, *, detections: bool = False) -> None:
        """Raise a ValueError unless the shapes, sizes and labels are valid.

        Args:
            classes: their number.
            detections: with True, the label -1 is refused too.

        Example:
            >>> boxes = Boxes(np.ones((2, 7)), np.array([0, 1]), scores=np.array([0.2, 0.9]))
            >>> boxes.check(1)
            Traceback (most recent call last):
            ValueError: box_labels must run from -1 to 0, but run from 0 to 1
        """
        if self.boxes.shape[1:] != (7,) or self.box_labels.shape != (len(self),) or self.box_labels.dtype.kind != "i":
            found = f"{self.boxes.shape}, and {self.box_labels.dtype} {self.box_labels.shape}"
            raise ValueError(f"expected boxes (M, 7) and signed integer box_labels (M,), but got {found}")
        if not np.isfinite(self.boxes).all() or (self.boxes[:, 3:6] < 0).any():
            raise ValueError("boxes must be finite, with sizes of 0 or more")
        lowest = 0 if detections else -1
        if len(self) and not lowest <= self.box_labels.min() <= self.box_labels.max() < classes:
            found = f"{self.box_labels.min()} to {self.box_labels.max()}"
            raise ValueError(f"box_labels must run from {lowest} to {classes - 1}, but run from {found}")


class Scene(NamedTuple):
    """A cloud with its labelled boxes: one example for a detector.

    Args:
        cloud: N points.
        objects: M boxes, in the cloud's frame.

    Example:
        >>> scene = Scene(Cloud(np.ones((100, 3))), Boxes(np.ones((1, 7)), np.array([0])))
        >>> len(scene.cloud), len(scene.objects)
        (100, 1)
    """

    cloud: Cloud
    objects: Boxes
