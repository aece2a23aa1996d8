"""Ground-truth (GT) sampling (Yan et al., 2018): objects of other frames are pasted in, at their own places."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor

from lidar_models.structures.boxes import Boxes
from lidar_models.support.settings import Settings
from rangeview import box_iou_bev, points_in_boxes

_OBJECT = np.dtype([("box", "f4", 7), ("velocity", "f4", 2), ("label", "i8"), ("points", "i8")])


class GTDatabase(NamedTuple):
    """The labelled objects, cut out of their frames. Their points follow one another in the objects' order."""

    objects: np.ndarray
    points: np.ndarray


class GTSampling(Settings):
    """The settings of ground-truth sampling, which a recipe holds as `pasting`."""

    up_to: dict[str, NonNegativeInt] = Field(default_factory=dict)  # by class name: how many a frame should have
    min_points: PositiveInt = 5
    until: float = Field(default=0.75, gt=0, le=1)  # the share of the run after which it switches itself off

    def wanted(self, classes: Sequence[str]) -> np.ndarray:
        """(classes,) how many objects of each a frame should have."""
        lowered = {name.lower(): count for name, count in self.up_to.items()}
        return np.array([lowered.get(name.lower(), 0) for name in classes])

    def cut(self, points: Tensor, objects: Boxes, classes: Sequence[str]) -> GTDatabase:
        """One frame's part of the database: its objects of the wanted classes that hold enough points."""
        objects = objects[np.isin(objects.box_labels, np.flatnonzero(self.wanted(classes)))]
        owners = points_in_boxes(points, torch.tensor(objects.boxes, dtype=torch.float32)).numpy()
        table = np.zeros(len(objects), _OBJECT)
        table["box"], table["label"] = objects.boxes, objects.box_labels
        table["velocity"] = np.nan if objects.velocities is None else objects.velocities
        table["points"] = np.bincount(owners[owners >= 0], minlength=len(objects))
        kept = table["points"] >= self.min_points
        rows = np.flatnonzero(np.append(kept, False)[owners])
        return GTDatabase(table[kept], points.numpy()[rows[owners[rows].argsort(kind="stable")]])


class GTSampler:
    """Adds objects from a database to a frame. The frame's own points all stay."""

    def __init__(self, settings: GTSampling, database: GTDatabase, classes: Sequence[str]) -> None:
        self.database, self.wanted = database, settings.wanted(classes)
        self.ends = database.objects["points"].cumsum()
        self.pools = [np.flatnonzero(database.objects["label"] == label) for label in range(len(classes))]

    def __call__(self, points: Tensor, objects: Boxes, random: np.random.Generator) -> tuple[Tensor, Boxes]:
        lacking = self.wanted - np.bincount(objects.box_labels[objects.box_labels >= 0], minlength=len(self.wanted))
        counts = lacking.clip(0, [len(pool) for pool in self.pools])
        draws = [random.choice(pool, count, replace=False) for pool, count in zip(self.pools, counts, strict=True)]
        rows = np.concatenate(draws)
        rows = rows[_without_collisions(self.database.objects["box"][rows], objects.boxes)]
        new, ends = self.database.objects[rows], self.ends[rows]
        parts = [self.database.points[end - size : end] for end, size in zip(ends, new["points"], strict=True)]
        pasted = Boxes(new["box"], new["label"], velocities=None if objects.velocities is None else new["velocity"])
        return torch.from_numpy(np.concatenate([*parts, points.numpy()])), Boxes.concatenate([objects, pasted])


def _without_collisions(candidates: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """A mask of the candidates that, in the bird's-eye view, touch none of `boxes` and no earlier one that is kept."""
    everything = torch.tensor(np.concatenate([boxes, candidates]), dtype=torch.float32)
    present = np.arange(len(everything)) < len(boxes)
    for row, touched in enumerate((box_iou_bev(everything[len(boxes) :], everything) > 0).numpy(), len(boxes)):
        present[row] = not (touched & present).any()
    return present[len(boxes) :]
