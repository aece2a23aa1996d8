"""Importing the authors' checkpoints."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from lidar_models.checkpoints.link import import_link
from lidar_models.checkpoints.unpickle import read_weights
from lidar_models.files.saving import refuse_existing
from lidar_models.model_folder import save_model
from lidar_models.recipes import Recipe, load_recipe
from lidar_models.segmenter import Segmenter
from lidar_models.settings import look_up

IMPORTERS = {"link": import_link, "link-encoder": import_link, "minkunet": import_link}


def import_checkpoint(
    recipe: str | PathLike | Recipe, checkpoint: str | PathLike, *, out: str | PathLike,
    settings: Mapping[str, Any] | None = None,
) -> Segmenter:  # fmt: skip
    """Turn a checkpoint of a recipe's authors into the model folder `out`. No code in the file is run."""
    refuse_existing(Path(out))
    plan, path = load_recipe(recipe, settings), Path(checkpoint)
    model = look_up(IMPORTERS, plan.model.name, "importable model")(plan, read_weights(path), path)
    save_model(model, out)
    return model.eval()
