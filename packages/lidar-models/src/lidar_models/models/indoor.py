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
    """The settings that 3DETR and GroupFree3D share.

    Args:
        points: how many a cloud is sample_points to.
        heading_bins: with 1, boxes are axis-aligned.
        min_points: that a detection must hold.
        min_objectness: that a detection must exceed.
        nms_iou: for NMS within a class, on the axis-aligned boxes around the detections.
        emit: each box once for every class, as published, or for its best class alone.
    """

    task = "detect"
    channels_taken = "x", "y", "z"
    points: PositiveInt = 20_000
    heading_bins: PositiveInt = 12
    min_points: int = Field(default=5, ge=0)
    min_objectness: float = Field(default=0.05, ge=0, lt=1)
    nms_iou: float = Field(default=0.25, ge=0, le=1)
    emit: Literal["every class", "best class"] = "every class"

    def fitted(self, data: Profile, channels: Sequence[str], tile_size: float | None) -> dict[str, Any]:
        turned = data.boxes is not None and data.boxes[:, 6].any()
        return {"heading_bins": 12} if turned and self.heading_bins == 1 else {}

    def targets(self, objects: BoxBatch) -> Tensor:
        """The labelled boxes (M, 7) as this network predicts them: axis-aligned, if it has no headings."""
        return objects.boxes.float() if self.heading_bins > 1 else aligned_boxes(objects.boxes.float())

    def detections(self, xyz: Tensor, all_boxes: Tensor, all_class_scores: Tensor, all_objectness: Tensor) -> BoxBatch:
        """Filter and NMS. Takes points (B, N, 3), boxes (B, Q, 7), class scores (B, Q, C) and objectness (B, Q)."""
        found = []
        for cloud, (boxes, class_scores, objectness) in enumerate(
            zip(all_boxes, all_class_scores, all_objectness, strict=True)
        ):
            best, filled = class_scores.argmax(1), count_points_in_boxes(xyz[cloud], boxes) >= self.min_points
            rows = objectness.argsort(descending=True, stable=True)
            rows = rows[(filled & (objectness > self.min_objectness))[rows]]
            rows = rows[_nms_3d(aligned_boxes(boxes[rows]), best[rows], self.nms_iou)]
            every = torch.arange(class_scores.shape[1], device=rows.device).expand(len(rows), -1)
            labels = every if self.emit == "every class" else best[rows, None]
            rows, labels = rows.repeat_interleave(labels.shape[1]), labels.flatten()
            found.append(
                (boxes[rows], labels, torch.full_like(rows, cloud), class_scores[rows, labels] * objectness[rows])
            )
        columns = list(map(torch.cat, zip(*found, strict=True)))
        order = columns[3].argsort(descending=True, stable=True)
        return BoxBatch(*(column[order] for column in columns))


def sample_points(points: Tensor, batch: Tensor, count: int, training: bool) -> Tensor:
    """Sample each cloud to (B, count, C), at random, but repeatably outside training. A small cloud repeats."""
    clouds = []
    for rows in batch.argsort(stable=True).split(batch.bincount(minlength=1).tolist()):
        cloud = points[rows] if len(rows) else points.new_zeros(1, points.shape[1])
        order = torch.randperm(len(cloud), generator=None if training else torch.Generator().manual_seed(0))
        clouds.append(cloud[order[torch.arange(count) % len(cloud)]])
    return torch.stack(clouds)


def ball_groups(centres: Tensor, xyz: Tensor, features: Tensor, radius: float, neighbours: int) -> Tensor:
    """Ball query. Returns (B, centres, neighbours, 3 + F): each neighbour's offset, in radii, and features."""
    members = ball_query(centres, xyz, radius, neighbours)
    members = members.where(members >= 0, members[..., :1])
    offsets = (gather_points(xyz, members) - centres[:, :, None]) / radius
    return torch.cat([offsets.to(features.dtype), gather_points(features, members)], dim=3)


def aligned_boxes(boxes: Tensor) -> Tensor:
    """The axis-aligned box around each."""
    low, high = box_corners(boxes).aminmax(dim=1)
    return F.pad(torch.cat([(low + high) / 2, high - low], dim=1), (0, 1))


def _nms_3d(boxes: Tensor, labels: Tensor, iou: float) -> Tensor:
    """NMS within each class by the IoU of volumes, for boxes that come best first. Returns a mask."""
    overlaps = ((box_iou_3d(boxes, boxes) > iou) & (labels[:, None] == labels)).cpu().numpy()
    kept = np.zeros(len(boxes), bool)
    for row, rivals in enumerate(overlaps):
        kept[row] = not (rivals & kept).any()
    return torch.from_numpy(kept).to(boxes.device)
