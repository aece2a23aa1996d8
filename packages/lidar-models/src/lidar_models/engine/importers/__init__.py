"""Importing the authors' checkpoints."""

from collections.abc import Callable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from lidar_models.core.model import Model
from lidar_models.core.recipe import Recipe
from lidar_models.engine.importers import centerpoint, detr3d, link, pimae, pointcept
from lidar_models.engine.importers.checkpoint import Checkpoint, Weights, read_checkpoint
from lidar_models.engine.model_folder import save_model
from lidar_models.engine.recipe_files import create_model, load_recipe
from lidar_models.files.errors import naming
from lidar_models.files.saving import refuse_existing
from lidar_models.support.settings import look_up
from lidar_models.support.weights import check_weights


class Importer(NamedTuple):
    # The settings that the file decides. It raises if the file holds another network than the recipe's.
    read_settings: Callable[[Recipe, Checkpoint], dict[str, Any]]
    # The state dict of our network.
    convert: Callable[[Recipe, Weights], Weights]
    # Settings that only the user can know, each with the error that asks for it.
    required: Mapping[str, str] = {}


IMPORTERS = {
    "link": Importer(link.read_settings, link.convert),
    "link-encoder": Importer(link.read_settings, link.convert),
    "minkunet": Importer(link.read_settings, link.convert),
    "ptv3": Importer(pointcept.read_settings, pointcept.convert, {"model.generation": pointcept.GENERATION_NEEDED}),
    "centerpoint": Importer(centerpoint.read_settings, centerpoint.convert),
    "pimae": Importer(pimae.read_settings, pimae.convert),
    "3detr": Importer(detr3d.read_settings, detr3d.convert),
}


def import_checkpoint(
    recipe: str | PathLike | Recipe, checkpoint: str | PathLike, *, out: str | PathLike,
    generation: str | None = None, settings: Mapping[str, Any] | None = None,
) -> Model:  # fmt: skip
    """Convert a checkpoint of a method's authors into a model folder. No code in the file is run.

    Args:
        recipe: the recipe of the network in the file, or its name or file.
        checkpoint: a `torch.save` file: a state dict, or a whole training checkpoint.
        out: the model folder to make.
        generation: for PTv3, the release of Pointcept that trained it: "v1.5.1", "v1.5.2" or "v1.6".
        settings: changes to the recipe, such as `{"model.block_size": 7}`. They overrule what the file says.

    Returns:
        The model, in evaluation mode.

    Example:
        >>> import_checkpoint("3detr-sunrgbd", "sunrgbd_ep1080.pth", out="runs/3detr")  # doctest: +SKIP
    """
    refuse_existing(Path(out))
    settings = dict(settings or {})
    if generation is not None:
        settings["model.generation"] = f"v{generation.lower().removeprefix('v')}"
    recipe = load_recipe(recipe, settings)
    importer = look_up(IMPORTERS, recipe.model.name, "importable model")
    for name, message in importer.required.items():
        if name not in settings:
            raise ValueError(message)

    path = Path(checkpoint)
    stored = read_checkpoint(path)
    with naming(path):
        recipe = load_recipe(recipe, settings, defaults=importer.read_settings(recipe, stored))
        model = create_model(recipe)
        weights = importer.convert(recipe, stored.weights)
        check_weights(weights, model.network.state_dict())
    model.network.load_state_dict(weights)
    save_model(model, out)
    return model.eval()
