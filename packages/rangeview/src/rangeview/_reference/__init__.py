"""The ops in plain torch, for devices without kernels and for derivatives."""

from rangeview._reference.boxes import box_overlap, points_in_boxes
from rangeview._reference.clustering import fuse, mean_shift
from rangeview._reference.nms import suppress
from rangeview._reference.projection import laser_ids, project, take_rows, vote

__all__ = [
    "box_overlap",
    "fuse",
    "laser_ids",
    "mean_shift",
    "points_in_boxes",
    "project",
    "suppress",
    "take_rows",
    "vote",
]
