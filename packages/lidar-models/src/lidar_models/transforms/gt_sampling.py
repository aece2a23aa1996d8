"""Ground-truth pasting: objects from other frames, at their own places, top a frame up."""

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
    """Objects cut out of frames. Their points follow one another in the objects' order."""

    objects: np.ndarray
    points: np.ndarray


class GTSampling(Settings):
    up_to: dict[str, NonNegativeInt] = Field(default_factory=dict)  # by class name: how many a frame should have
    min_points: PositiveInt = 5
    until: float = Field(default=0.75, gt=0, le=1)  # the share of the run after which it switches itself off

    def wanted(self, classes: Sequence[str]) -> np.ndarray:
        lowered = {name.lower(): count for name, count in self.up_to.items()}
        return np.array([lowered.get(name.lower(), 0) for name in classes])

    def cut(self, points: Tensor, objects: Boxes, classes: Sequence[str]) -> GTDatabase:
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
    def __init__(self, settings: GTSampling, stock: GTDatabase, classes: Sequence[str]) -> None:
        self.stock, self.wanted, self.ends = stock, settings.wanted(classes), stock.objects["points"].cumsum()
        self.rows = [np.flatnonzero(stock.objects["label"] == label) for label in range(len(classes))]

    def __call__(self, points: Tensor, objects: Boxes, random: np.random.Generator) -> tuple[Tensor, Boxes]:
        """A candidate that touches another box from above is dropped. The frame's own points all stay."""
        lacking = self.wanted - np.bincount(objects.box_labels[objects.box_labels >= 0], minlength=len(self.wanted))
        counts = lacking.clip(0, [len(rows) for rows in self.rows])
        drawn = np.concatenate(
            [random.choice(rows, n, replace=False) for rows, n in zip(self.rows, counts, strict=True)]
        )
        candidates = torch.from_numpy(self.stock.objects["box"][drawn])
        everything = torch.cat([torch.tensor(objects.boxes, dtype=torch.float32), candidates])
        touches, present = (box_iou_bev(candidates, everything) > 0).numpy(), np.arange(len(everything)) < len(objects)
        for candidate, touched in enumerate(touches):
            present[len(objects) + candidate] = not (touched & present).any()
        drawn = drawn[present[len(objects) :]]
        new = self.stock.objects[drawn]
        parts = [self.stock.points[end - size : end] for end, size in zip(self.ends[drawn], new["points"], strict=True)]
        pasted = Boxes(new["box"], new["label"], velocities=None if objects.velocities is None else new["velocity"])
        return torch.from_numpy(np.concatenate([*parts, points.numpy()])), Boxes.concatenate([objects, pasted])
