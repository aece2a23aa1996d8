"""The ops in plain torch, for devices without kernels."""

from rangeview._reference.boxes import box_overlap, points_in_boxes

__all__ = ["box_overlap", "points_in_boxes"]
