"""The ops as Numba kernels for the CPU."""

from rangeview._cpu.boxes import box_overlap, points_in_boxes

__all__ = ["box_overlap", "points_in_boxes"]
