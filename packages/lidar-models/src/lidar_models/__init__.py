"""Train, score and run whole LiDAR models."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lidar_models.engine.evaluate import evaluate
    from lidar_models.engine.importers import import_checkpoint
    from lidar_models.engine.model_folder import load_model, save_model
    from lidar_models.engine.recipe_files import create_model, load_recipe
    from lidar_models.engine.train import train
    from lidar_models.files.clouds import read_cloud
    from lidar_models.files.images import read_image
    from lidar_models.structures.cloud import Cloud

__all__ = [
    "Cloud",
    "create_model",
    "evaluate",
    "import_checkpoint",
    "load_model",
    "load_recipe",
    "read_cloud",
    "read_image",
    "save_model",
    "train",
]

# Names load on first use, so that reading a file or asking for --help does not wait for torch and Lightning.
_HOMES = {
    "Cloud": "structures.cloud",
    "create_model": "engine.recipe_files",
    "evaluate": "engine.evaluate",
    "import_checkpoint": "engine.importers",
    "load_model": "engine.model_folder",
    "load_recipe": "engine.recipe_files",
    "read_cloud": "files.clouds",
    "read_image": "files.images",
    "save_model": "engine.model_folder",
    "train": "engine.train",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'lidar_models' has no attribute {name!r}")
    return getattr(importlib.import_module(f"lidar_models.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
