"""Exact point sampling and grouping, and PiMAE pre-training on point clouds and images."""

import os

from mmae3d.layers import EncoderLayer, ViTBlock
from mmae3d.points import ball_query, chamfer_distance, farthest_point_sample, gather_points, knn

__all__ = [
    "EncoderLayer",
    "ViTBlock",
    "ball_query",
    "chamfer_distance",
    "farthest_point_sample",
    "gather_points",
    "knn",
]

_IMPORTED_IN = os.getpid()  # for `_launch` to notice a fork, even one made before it was loaded
