"""From the head's maps to detections."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lidar_models.models.centerpoint import coding
from lidar_models.models.centerpoint.maps import Maps
from lidar_models.models.centerpoint.settings import CenterPointSettings
from lidar_models.models.detection import BoxBatch
from rangeview import nms_rotated


def decode_maps(settings: CenterPointSettings, tasks: Sequence[Sequence[int]], maps: Maps) -> BoxBatch:
    """Every cell above the least score is a candidate, and NMS runs across the classes of a task."""
    found = []
    for task, (task_labels, codes_at) in enumerate(zip(tasks, maps.codes, strict=True)):
        own = torch.tensor(task_labels, device=maps.heat.device)
        heat = maps.heat.index_select(1, own)
        cells = _best_cells(heat.amax(1), settings.min_score, settings.max_candidates)
        scores, best = heat[cells[:, 0], :, cells[:, 1], cells[:, 2]].max(1)
        found.append((cells, codes_at(cells), scores, own[best], cells[:, 0] * len(tasks) + task))
    cells, codes, scores, labels, groups = map(torch.cat, zip(*found, strict=True))

    boxes, velocities = coding.decode(settings, cells[:, 1:], codes)
    low, high = boxes.new_tensor(settings.bounds).split(3)
    near = (boxes[:, :3] >= low - settings.margin) & (boxes[:, :3] <= high + settings.margin)
    kept = near.all(1).nonzero()[:, 0]
    options: dict[str, Any] = {"iou_threshold": settings.nms_iou, "max_kept": settings.max_kept}
    kept = kept[nms_rotated(boxes[kept], scores[kept], groups=groups[kept], **options)]
    velocities = None if velocities is None else velocities[kept]
    return BoxBatch(boxes[kept], labels[kept], cells[kept, 0], scores[kept], velocities=velocities)


def _best_cells(scores: Tensor, least: float, count: int) -> Tensor:
    """Cloud, row and column of each cloud's `count` best scores (B, Y, X) above `least`. Ties go to the first."""
    flat = scores.flatten(1)
    chosen = flat > least
    if chosen.sum(1).max() > count:
        last = flat.topk(count, sorted=False).values.amin(1, keepdim=True)
        better, tied = flat > last, flat == last
        chosen &= better | tied & (tied.cumsum(1) <= count - better.sum(1, keepdim=True))
    return chosen.view_as(scores).nonzero()
