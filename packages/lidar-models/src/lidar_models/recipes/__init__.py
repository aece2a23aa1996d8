"""The named recipes, and reading others from files."""

import json
import tomllib
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from lidar_models.files.errors import naming
from lidar_models.files.utf8 import read_utf8
from lidar_models.predictors.base import Model
from lidar_models.predictors.folder import assemble
from lidar_models.recipes import centerpoint, detr3d, groupfree3d, images, laser_mix, lasernet, link, pimae, ptv3
from lidar_models.recipes.optimizer import Optimizer
from lidar_models.recipes.recipe import Recipe
from lidar_models.support.settings import apply_changes, look_up
from lidar_models.support.typed_names import TypedNames
from lidar_models.support.values import TypedNumber

__all__ = ["RECIPES", "Optimizer", "Recipe", "create_model", "load_recipe"]

RECIPES = (
    link.RECIPES
    | ptv3.RECIPES
    | lasernet.RECIPES
    | centerpoint.RECIPES
    | laser_mix.RECIPES
    | pimae.RECIPES
    | detr3d.RECIPES
    | groupfree3d.RECIPES
    | images.RECIPES
)
_ONLY_RUNS_LIST = {"save_every", "log_every", "image_crop", "point_loss_weight"}  # a stored recipe has every setting


def load_recipe(
    recipe: str | PathLike | Recipe, settings: Mapping[str, Any] | None = None, *,
    defaults: Mapping[str, Any] | None = None,
) -> Recipe:  # fmt: skip
    """A named recipe, or one from a TOML or JSON file, with `settings` such as `{"model.channels": 32}` on top.

    A file holds a whole recipe, or `base = "a recipe's name"` and what differs from it. `defaults` change the named
    recipe, but give way to the file and to `settings`.
    """
    from_file, typed = dict[str, Any](), TypedNames()
    if isinstance(recipe, Recipe):
        values, typed = recipe.model_dump(), recipe._typed
    elif Path(recipe).suffix.lower() in (".toml", ".json"):
        values, from_file = _read_file(Path(recipe))
    elif str(recipe).lower() not in RECIPES and Path(recipe).is_file():
        raise ValueError(f"{recipe}: a recipe's file must be TOML or JSON, with a name that ends in .toml or .json")
    else:
        values = look_up(RECIPES, str(recipe), "recipe").model_dump()
    is_stored = not values and from_file.keys() >= _ONLY_RUNS_LIST
    for changes in defaults, from_file, settings:
        _apply(values, changes or {})
    loaded = Recipe.parse(values, "the recipe" if isinstance(recipe, Recipe) else recipe)
    return loaded.with_typed(typed.after({} if is_stored else from_file).after(settings or {}))


def create_model(
    recipe: str | PathLike | Recipe,
    *,
    classes: Sequence[str] | int | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Model:
    """A recipe's network with fresh weights, for its data set's classes or for `classes`: their names or number."""
    names = [str(label) for label in range(classes)] if isinstance(classes, int) else classes
    return assemble(load_recipe(recipe, settings).config(names))


def _apply(values: dict[str, Any], changes: Mapping[str, Any]) -> None:
    """A warm-up that is asked for overrules the recipe's, though it must still end."""
    tree: dict[str, Any] = {}
    apply_changes(tree, changes)
    asked, optimizer = tree.get("optimizer"), values.get("optimizer")
    if isinstance(asked, dict) and isinstance(optimizer, dict) and asked.keys() & {"warmup_steps", "warmup_epochs"}:
        optimizer.update(warmup_epochs=None, warmup_limit=optimizer.get("warmup_limit") and 0.5)
    apply_changes(values, changes)


def _read_file(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """The values of its base, if it names one, and its own."""
    text = read_utf8(path)
    with naming(path, RecursionError):
        own = (tomllib.loads if path.suffix.lower() == ".toml" else json.loads)(text, parse_float=TypedNumber)
        if not isinstance(own, dict):
            raise ValueError("expected a table of settings")
        return look_up(RECIPES, str(own.pop("base")), "recipe").model_dump() if "base" in own else {}, own
