"""PiMAE's released checkpoint, whose names and layouts mmae3d knows."""

from typing import Any

from lidar_models.checkpoints.checkpoint import Checkpoint, Weights
from lidar_models.recipes import Recipe
from mmae3d import convert_authors_weights


def read_settings(recipe: Recipe, checkpoint: Checkpoint) -> dict[str, Any]:
    return {}


def convert(recipe: Recipe, weights: Weights) -> Weights:
    return convert_authors_weights(weights)
