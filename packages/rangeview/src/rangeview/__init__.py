"""LiDAR range images, rotated boxes, mean shift, NMS and the LaserNet detector."""

from rangeview.boxes import box_corners, box_giou_3d, box_iou_3d, box_iou_bev, count_points_in_boxes, points_in_boxes
from rangeview.clustering import fuse, mean_shift
from rangeview.lasernet import (
    AggregationNetwork,
    Detections,
    LaserNet,
    LaserNetOutput,
    calibration_values,
    laplace_kl,
    laplace_nll,
)
from rangeview.nms import adaptive_nms, nms_rotated, soft_nms_rotated
from rangeview.projection import Projection, laser_ids, project
from rangeview.sensors import SENSORS, uniform_beams

__all__ = [
    "SENSORS",
    "AggregationNetwork",
    "Detections",
    "LaserNet",
    "LaserNetOutput",
    "Projection",
    "adaptive_nms",
    "box_corners",
    "box_giou_3d",
    "box_iou_3d",
    "box_iou_bev",
    "calibration_values",
    "count_points_in_boxes",
    "fuse",
    "laplace_kl",
    "laplace_nll",
    "laser_ids",
    "mean_shift",
    "nms_rotated",
    "points_in_boxes",
    "project",
    "soft_nms_rotated",
    "uniform_beams",
]
