"""Farthest point sampling, kNN, ball query, Chamfer distance, and PiMAE pre-training on point clouds and images."""

from mmae3d.camera import camera_projection, depth_to_points, points_to_patches, points_to_pixels, resize_projection
from mmae3d.layers import EncoderLayer, ViTBlock
from mmae3d.pimae.model import CrossAttention, PiMAE, PiMAEOutput
from mmae3d.pimae.tokens import Tokens, group_points
from mmae3d.pimae.weights import convert_authors_weights
from mmae3d.points import ball_query, chamfer_distance, farthest_point_sample, gather_points, knn

__all__ = [
    "CrossAttention",
    "EncoderLayer",
    "PiMAE",
    "PiMAEOutput",
    "Tokens",
    "ViTBlock",
    "ball_query",
    "camera_projection",
    "chamfer_distance",
    "convert_authors_weights",
    "depth_to_points",
    "farthest_point_sample",
    "gather_points",
    "group_points",
    "knn",
    "points_to_patches",
    "points_to_pixels",
    "resize_projection",
]
