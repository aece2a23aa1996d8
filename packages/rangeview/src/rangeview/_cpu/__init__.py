"""The ops as Numba kernels for the CPU."""

from rangeview._cpu.boxes import box_overlap, points_in_boxes
from rangeview._cpu.clustering import mean_shift, weighted_sums
from rangeview._cpu.nms import suppress
from rangeview._cpu.projection import laser_ids, project, take_rows, vote

__all__ = [
    "box_overlap",
    "laser_ids",
    "mean_shift",
    "points_in_boxes",
    "project",
    "suppress",
    "take_rows",
    "vote",
    "weighted_sums",
]
