"""A detection network with all that it takes to run it on a cloud."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from lidar_models.core.model import Model
from lidar_models.models.detection import BoxBatch
from lidar_models.structures.boxes import Boxes
from lidar_models.structures.cloud import Cloud
from lidar_models.structures.tiles import Tile
from lidar_models.transforms import View
from lidar_models.transforms.channels import clipped, moved
from rangeview import nms_rotated

SEAM = 0.5  # metres past its core where a tile's boxes still count, so that none falls between two
SEAM_IOU = 0.2  # above which two boxes of one class are one object


class Detector(Model):
    """Wraps any `DetectionNetwork`. `predict` gives `Boxes` by falling score."""

    def result(self, cloud: Cloud, past: Sequence[Cloud], tta: bool) -> Boxes:
        config = self.config
        points = clipped(config.network_input(cloud, past)[0], config.clip)
        if not tta:
            return self._detect(points, self.network)
        run, found = getattr(self.network, "mirrored", self.network), []
        for view in config.tta.views or (View(), View(mirror=True)):
            seen = self._detect(moved(points, config.channels, view.matrix, view.scale), run)
            found.append(seen.moved(view.matrix.T, 1 / view.scale))
        return self._best_of(Boxes.concatenate(found))

    def joined(self, results: Iterable[tuple[Tile, Boxes]], points: int) -> Boxes:
        parts = [Boxes(np.zeros((0, 7)), np.zeros(0, np.int64), np.zeros(0, np.float32))]
        for tile, found in results:
            centres, (low, high) = found.boxes[:, :2], tile.core
            own = found[((centres >= low - SEAM) & (centres < high + SEAM)).all(1)]
            parts.append(replace(own, boxes=own.boxes + np.pad(tile.origin, (0, 4))))
        pooled = Boxes.concatenate(parts)
        boxes, scores, labels = map(torch.as_tensor, (pooled.boxes, pooled.scores, pooled.box_labels))
        return pooled[nms_rotated(boxes, scores, iou_threshold=SEAM_IOU, groups=labels).numpy()]

    def _detect(self, points: Tensor, run: torch.nn.Module) -> Boxes:
        found: BoxBatch = self.network.decode(run(*self.network_arguments(points.to(self.device), None)))
        columns = {"box_labels": found.labels, **found._asdict()}
        del columns["labels"], columns["batch"]
        boxes = Boxes(**{name: _array(column) for name, column in columns.items() if column is not None})
        boxes.check(len(self.classes), detections=True)
        return boxes.by_score() if len(points) else boxes[:0]

    def _best_of(self, pooled: Boxes) -> Boxes:
        """NMS over the boxes of all views, for each class at its own IoU."""
        voting, kept = self.config.tta, []
        for label, name in enumerate(self.classes):
            own, iou = pooled[pooled.box_labels == label], voting.class_iou.get(name, voting.iou)
            rows = nms_rotated(torch.from_numpy(own.boxes), torch.as_tensor(own.scores), iou_threshold=iou)
            kept.append(own[rows.numpy()])
        return Boxes.concatenate(kept).by_score()[: voting.max_boxes]


def _array(values: Tensor) -> np.ndarray:
    return (values.float() if values.is_floating_point() else values).cpu().numpy()
