"""What the indoor detectors share: clouds of one size, groups of points, and decoding."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt
from torch import Tensor

from lidar_models.metrics.profile import Profile
from lidar_models.models.base import Architecture
from lidar_models.models.detection import BoxBatch
from mmae3d import ball_query, gather_points
from rangeview import box_corners, box_iou_3d, count_points_in_boxes


class IndoorDetector(Architecture):
    task = "detect"
    channels_taken = "x", "y", "z"
    points: PositiveInt = 20_000
    heading_bins: PositiveInt = 12  # with 1, boxes are axis-aligned
    min_points: int = Field(default=5, ge=0)
    min_objectness: float = Field(default=0.05, ge=0, lt=1)
    nms_iou: float = Field(default=0.25, ge=0, le=1)
    emit: Literal["every class", "best class"] = "every class"

    def fitted(self, data: Profile, channels: Sequence[str], tile_size: float | None) -> dict[str, Any]:
        turned = data.boxes is not None and data.boxes[:, 6].any()
        return {"heading_bins": 12} if turned and self.heading_bins == 1 else {}

    def targets(self, objects: BoxBatch) -> Tensor:
        return objects.boxes.float() if self.heading_bins > 1 else hulls(objects.boxes.float())

    def detections(self, xyz: Tensor, all_boxes: Tensor, all_chances: Tensor, all_objectness: Tensor) -> BoxBatch:
        """From points (B, N, 3), and each query's box (B, Q, 7), classes' chances (B, Q, C) and objectness (B, Q)."""
        found = []
        for cloud, (boxes, chances, objectness) in enumerate(zip(all_boxes, all_chances, all_objectness, strict=True)):
            best, filled = chances.argmax(1), count_points_in_boxes(xyz[cloud], boxes) >= self.min_points
            rows = objectness.argsort(descending=True, stable=True)
            rows = rows[(filled & (objectness > self.min_objectness))[rows]]
            rows = rows[_unsuppressed(hulls(boxes[rows]), best[rows], self.nms_iou)]
            every = torch.arange(chances.shape[1], device=rows.device).expand(len(rows), -1)
            labels = every if self.emit == "every class" else best[rows, None]
            rows, labels = rows.repeat_interleave(labels.shape[1]), labels.flatten()
            found.append((boxes[rows], labels, torch.full_like(rows, cloud), chances[rows, labels] * objectness[rows]))
        columns = list(map(torch.cat, zip(*found, strict=True)))
        order = columns[3].argsort(descending=True, stable=True)
        return BoxBatch(*(column[order] for column in columns))


def sampled(points: Tensor, batch: Tensor, count: int, training: bool) -> Tensor:
    """(B, count, C) in a random order, which outside training is always the same. A small cloud repeats."""
    clouds = []
    for rows in batch.argsort(stable=True).split(batch.bincount(minlength=1).tolist()):
        cloud = points[rows] if len(rows) else points.new_zeros(1, points.shape[1])
        order = torch.randperm(len(cloud), generator=None if training else torch.Generator().manual_seed(0))
        clouds.append(cloud[order[torch.arange(count) % len(cloud)]])
    return torch.stack(clouds)


def grouped(centres: Tensor, xyz: Tensor, features: Tensor, radius: float, neighbours: int) -> Tensor:
    """(B, centres, neighbours, 3 + F): the offsets, in radii, and the features of the points in each ball."""
    members = ball_query(centres, xyz, radius, neighbours)
    members = members.where(members >= 0, members[..., :1])
    offsets = (gather_points(xyz, members) - centres[:, :, None]) / radius
    return torch.cat([offsets.to(features.dtype), gather_points(features, members)], dim=3)


def hulls(boxes: Tensor) -> Tensor:
    """The axis-aligned box around each."""
    low, high = box_corners(boxes).aminmax(dim=1)
    return F.pad(torch.cat([(low + high) / 2, high - low], dim=1), (0, 1))


def _unsuppressed(boxes: Tensor, labels: Tensor, iou: float) -> Tensor:
    """NMS within each class by the IoU of volumes, for boxes that come best first. Returns a mask."""
    clashes = ((box_iou_3d(boxes, boxes) > iou) & (labels[:, None] == labels)).cpu().numpy()
    kept = np.zeros(len(boxes), bool)
    for row, rivals in enumerate(clashes):
        kept[row] = not (rivals & kept).any()
    return torch.from_numpy(kept).to(boxes.device)
