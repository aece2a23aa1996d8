"""Importing the authors' checkpoints."""

from collections.abc import Callable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from lidar_models.core.model import Model
from lidar_models.core.recipe import Recipe
from lidar_models.engine.importers import centerpoint, detr3d, link, pointcept
from lidar_models.engine.importers.checkpoint import Checkpoint, Weights, read_checkpoint
from lidar_models.engine.model_folder import save_model
from lidar_models.engine.recipe_files import create_model, load_recipe
from lidar_models.files.errors import naming
from lidar_models.files.saving import refuse_existing
from lidar_models.support.settings import look_up
from lidar_models.support.weights import check_weights
from mmae3d import convert_authors_weights


class Importer(NamedTuple):
    """How one method's checkpoints become our weights."""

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
    "centerpoint": Importer(centerpoint.read_settings, lambda recipe, weights: centerpoint.convert_weights(weights)),
    "pimae": Importer(lambda recipe, checkpoint: {}, lambda recipe, weights: convert_authors_weights(weights)),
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
        A one-block PTv3, under Pointcept's names:

        >>> from torch import nn
        >>> block = "backbone.enc.enc0.block0."
        >>> weights = {"backbone.embedding.stem.conv.weight": torch.rand(8, 5, 5, 5, 4)}
        >>> weights |= nn.BatchNorm1d(8).state_dict(prefix="backbone.embedding.stem.norm.")
        >>> weights |= nn.LayerNorm(8).state_dict(prefix=block + "norm2.0.")
        >>> weights |= nn.Linear(8, 32).state_dict(prefix=block + "mlp.0.fc1.")
        >>> weights |= nn.Linear(32, 8).state_dict(prefix=block + "mlp.0.fc2.")
        >>> weights |= nn.Linear(8, 16).state_dict(prefix="seg_head.")
        >>> torch.save({"state_dict": weights}, "model_best.pth")
        >>> sizes = dict(encoder_channels=[8], encoder_heads=[1], encoder_blocks=[1], encoder_attention=False)
        >>> sizes |= dict(encoder_convolution=False, decoder_channels=[], decoder_heads=[], decoder_blocks=[])
        >>> model = import_checkpoint(
        ...     "ptv3-nuscenes", "model_best.pth", out="imported", generation="v1.5.1", settings={"model": sizes}
        ... )
        >>> len(model.classes)
        16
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
