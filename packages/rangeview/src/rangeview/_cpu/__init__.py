"""The ops as Numba kernels for the CPU."""

from rangeview._cpu.boxes import box_overlap, points_in_boxes
from rangeview._cpu.clustering import fuse, mean_shift
from rangeview._cpu.nms import suppress
from rangeview._cpu.projection import laser_ids, project, take_rows, vote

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
