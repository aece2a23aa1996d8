"""LiDAR range images, rotated boxes, mean shift, NMS and the LaserNet detector."""

import os

from rangeview.boxes import box_corners, box_giou_3d, box_iou_3d, box_iou_bev, count_points_in_boxes, points_in_boxes

__all__ = ["box_corners", "box_giou_3d", "box_iou_3d", "box_iou_bev", "count_points_in_boxes", "points_in_boxes"]

_IMPORTED_IN = os.getpid()  # for `_launch` to notice a fork, even one made before it was loaded
