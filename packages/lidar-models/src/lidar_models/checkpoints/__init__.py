"""Importing the authors' checkpoints."""

from collections.abc import Callable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from torch import Tensor

from lidar_models.checkpoints.centerpoint import import_centerpoint
from lidar_models.checkpoints.link import import_link
from lidar_models.checkpoints.pimae import import_pimae
from lidar_models.checkpoints.pointcept import GENERATION_NEEDED, import_ptv3
from lidar_models.checkpoints.unpickle import read_weights
from lidar_models.files.saving import refuse_existing
from lidar_models.predictors.base import Model
from lidar_models.predictors.folder import save_model
from lidar_models.recipes import Recipe, load_recipe
from lidar_models.support.settings import look_up

IMPORTERS: dict[str, Callable[[Recipe, dict[str, Tensor], Path], Model]] = {
    "link": import_link,
    "link-encoder": import_link,
    "minkunet": import_link,
    "ptv3": import_ptv3,
    "centerpoint": import_centerpoint,
    "pimae": import_pimae,
}


def import_checkpoint(
    recipe: str | PathLike | Recipe, checkpoint: str | PathLike, *, out: str | PathLike,
    generation: str | None = None, settings: Mapping[str, Any] | None = None,
) -> Model:  # fmt: skip
    """Turn a checkpoint of a recipe's authors into the model folder `out`. No code in the file is run.

    PTv3 needs the `generation` of Pointcept that trained it: "v1.5.1", "v1.5.2" or "v1.6".
    """
    refuse_existing(Path(out))
    named = {} if generation is None else {"model.generation": f"v{generation.lower().removeprefix('v')}"}
    settings = {**(settings or {}), **named}
    plan, path = load_recipe(recipe, settings), Path(checkpoint)
    if plan.model.name == "ptv3" and "model.generation" not in settings:
        raise ValueError(GENERATION_NEEDED)
    model = look_up(IMPORTERS, plan.model.name, "importable model")(plan, read_weights(path), path)
    save_model(model, out)
    return model.eval()
