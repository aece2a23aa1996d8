"""PiMAE's released checkpoint."""

from pathlib import Path

from torch import Tensor

from lidar_models.files.errors import naming
from lidar_models.predictors.autoencoder import Autoencoder
from lidar_models.predictors.folder import load_weights
from lidar_models.recipes import Recipe
from mmae3d import convert_authors_weights


def import_pimae(recipe: Recipe, weights: dict[str, Tensor], source: Path) -> Autoencoder:
    with naming(source):
        converted = convert_authors_weights(weights)
    model = Autoencoder(recipe.config())
    load_weights(model.network, converted, source)
    return model
