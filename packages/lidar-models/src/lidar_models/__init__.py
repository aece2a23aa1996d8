"""Train, score and run whole LiDAR models."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lidar_models.checkpoints import import_checkpoint
    from lidar_models.evaluation import evaluate
    from lidar_models.files.clouds import read_cloud
    from lidar_models.files.images import read_image
    from lidar_models.predictors.folder import load_model, save_model
    from lidar_models.recipes import create_model, load_recipe
    from lidar_models.structures.cloud import Cloud
    from lidar_models.training import train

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
    "create_model": "recipes",
    "evaluate": "evaluation",
    "import_checkpoint": "checkpoints",
    "load_model": "predictors.folder",
    "load_recipe": "recipes",
    "read_cloud": "files.clouds",
    "read_image": "files.images",
    "save_model": "predictors.folder",
    "train": "training",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'lidar_models' has no attribute {name!r}")
    return getattr(importlib.import_module(f"lidar_models.{_HOMES[name]}"), name)
