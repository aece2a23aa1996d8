"""The named recipes, and reading others from files."""

import json
import tomllib
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from lidar_models.files.errors import naming
from lidar_models.predictors.base import Model
from lidar_models.predictors.folder import assemble
from lidar_models.recipes import centerpoint, detr3d, groupfree3d, images, laser_mix, lasernet, link, pimae, ptv3
from lidar_models.recipes.optimizer import Optimizer
from lidar_models.recipes.recipe import Recipe
from lidar_models.support.settings import apply_changes, look_up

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


def load_recipe(
    recipe: str | PathLike | Recipe, settings: Mapping[str, Any] | None = None, *,
    defaults: Mapping[str, Any] | None = None,
) -> Recipe:  # fmt: skip
    """A named recipe, or one from a TOML or JSON file, with `settings` such as `{"model.channels": 32}` on top.

    A file holds a whole recipe, or `base = "a recipe's name"` and what differs from it. `defaults` change the named
    recipe, but give way to the file and to `settings`.
    """
    stored, source = {}, "the recipe" if isinstance(recipe, Recipe) else str(recipe)
    if isinstance(recipe, Recipe):
        values = recipe.model_dump()
    elif Path(recipe).suffix.lower() in (".toml", ".json"):
        stored = _read_file(Path(recipe))
        values = look_up(RECIPES, str(stored.pop("base")), "recipe").model_dump() if "base" in stored else {}
    else:
        values = look_up(RECIPES, str(recipe), "recipe").model_dump()
    for changes in defaults, stored, settings:
        apply_changes(values, changes or {})
    return Recipe.parse(values, source)


def create_model(
    recipe: str | PathLike | Recipe,
    *,
    classes: Sequence[str] | int | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Model:
    """A recipe's network with fresh weights, for its data set's classes or for `classes`: their names or number."""
    names = [str(label) for label in range(classes)] if isinstance(classes, int) else classes
    return assemble(load_recipe(recipe, settings).config(names))


def _read_file(path: Path) -> dict[str, Any]:
    with naming(path):
        text = path.read_text(encoding="utf-8-sig")
        values = tomllib.loads(text) if path.suffix.lower() == ".toml" else json.loads(text)
    if not isinstance(values, dict):
        raise ValueError(f"{path}: expected a table of settings")
    return values
