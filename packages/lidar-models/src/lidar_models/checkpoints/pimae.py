"""PiMAE's released checkpoint."""

from pathlib import Path

from torch import Tensor

from lidar_models.autoencoder import Autoencoder
from lidar_models.model_folder import load_weights
from lidar_models.recipes import Recipe
from mmae3d import convert_authors_weights


def import_pimae(recipe: Recipe, weights: dict[str, Tensor], source: Path) -> Autoencoder:
    try:
        converted = convert_authors_weights(weights)
    except ValueError as error:
        raise ValueError(f"{source}: {error}") from None
    model = Autoencoder(recipe.config())
    load_weights(model.network, converted, source)
    return model
