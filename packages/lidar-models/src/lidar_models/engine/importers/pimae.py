"""PiMAE's released checkpoint, whose names and layouts mmae3d knows."""

from typing import Any

from lidar_models.core.recipe import Recipe
from lidar_models.engine.importers.checkpoint import Checkpoint, Weights
from mmae3d import convert_authors_weights


def read_settings(recipe: Recipe, checkpoint: Checkpoint) -> dict[str, Any]:
    return {}


def convert(recipe: Recipe, weights: Weights) -> Weights:
    return convert_authors_weights(weights)
