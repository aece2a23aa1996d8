"""Loading a recipe by name or from a file, with a user's changes on top."""

import json
import tomllib
from collections.abc import Collection, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from lidar_models.core.model import Model
from lidar_models.core.recipe import Recipe
from lidar_models.core.task import Task
from lidar_models.datasets import DATASETS, task_of
from lidar_models.files.errors import naming
from lidar_models.files.utf8 import read_utf8
from lidar_models.recipes import RECIPES
from lidar_models.support.settings import Settings, apply_changes, look_up
from lidar_models.support.typed_names import TypedNames
from lidar_models.support.values import TypedNumber
from lidar_models.tasks import TASKS, assemble
from lidar_models.tasks.segment.recipe import SemiSupervision

_ONLY_RUNS_LIST = {"save_every", "log_every", "sync_batch_norm", "signed_colors"}  # a stored recipe has every setting
# Format 1 began with one class for all tasks. It accepted these for tasks that never read them.
_ONCE_IGNORED = "augmentation", "image_augmentation", "sampling", "mixing", "lovasz_weight", "point_loss_weight"


def load_recipe(
    recipe: str | PathLike | Recipe,
    settings: Mapping[str, Any] | None = None,
    *,
    defaults: Mapping[str, Any] | None = None,
) -> Recipe:
    """Load a recipe: a network, a data set and the settings to train with.

    Args:
        recipe: a name from `lidar-models list`, a recipe, or a TOML or JSON file. The file holds a whole recipe, or
            `base = "a recipe's name"` and what differs from it.
        settings: changes that go on top, such as `{"model.channels": 32}`.
        defaults: changes to the named recipe that give way to the file and to `settings`.

    Returns:
        The recipe, of its task's subclass of `Recipe`. It cannot be changed in place.

    Example:
        >>> recipe = load_recipe("link-semantickitti", {"model.channels": 32})
        >>> recipe.task, recipe.model.channels
        ('segment', 32)
    """
    source, from_file, typed = recipe, dict[str, Any](), TypedNames()
    if isinstance(recipe, Recipe):
        source, values, typed = "the recipe", recipe.model_dump(), recipe._typed
    elif Path(recipe).suffix.lower() in (".toml", ".json"):
        values, from_file = _read_file(Path(recipe))
    elif str(recipe).lower() not in RECIPES and Path(recipe).is_file():
        raise ValueError(f"{recipe}: a recipe's file must be TOML or JSON, with a name that ends in .toml or .json")
    else:
        values = look_up(RECIPES, str(recipe), "recipe").model_dump()
    is_stored = not values and from_file.keys() >= _ONLY_RUNS_LIST
    for changes in defaults, from_file, settings:
        _apply(values, changes or {})

    with naming(str(source)):
        task = TASKS[task_of(look_up(DATASETS, str(values.get("dataset", "semantickitti")), "data set"))]
        _drop_other_tasks_settings(values, task, {key.partition(".")[0] for key in settings or ()})
    loaded = task.recipe.parse(values, source)
    if loaded.model.task not in (None, loaded.task):
        raise ValueError(
            f"{source}: {loaded.model.name} is {TASKS[str(loaded.model.task)].model_noun}, "
            f"but {loaded.dataset} has {task.data_noun}"
        )
    return loaded.with_typed(typed.after({} if is_stored else from_file).after(settings or {}))


def create_model(
    recipe: str | PathLike | Recipe,
    *,
    classes: Sequence[str] | int | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Model:
    """Create a model with random weights.

    Args:
        recipe: as for `load_recipe`.
        classes: their names, or their number. By default those of the recipe's data set.
        settings: changes to the recipe, such as `{"model.channels": 32}`.

    Returns:
        The model, on the CPU and in training mode. A segmenter maps `points` (N, channels), in metres, and `batch`
        (N,) to logits (N, classes).

    Example:
        >>> model = create_model("minkunet-semantickitti-small", classes=["ground", "other"])
        >>> model(torch.rand(100, 4)).shape
        torch.Size([100, 2])
    """
    names = [str(label) for label in range(classes)] if isinstance(classes, int) else classes
    return assemble(load_recipe(recipe, settings).config(names))


def _apply(values: dict[str, Any], changes: Mapping[str, Any]) -> None:
    tree: dict[str, Any] = {}
    apply_changes(tree, changes)
    asked, optimizer = tree.get("optimizer"), values.get("optimizer")
    if isinstance(asked, dict) and isinstance(optimizer, dict) and asked.keys() & {"warmup_steps", "warmup_epochs"}:
        # A warm-up that is asked for overrules the recipe's, though it must still end.
        optimizer.update(warmup_epochs=None, warmup_limit=optimizer.get("warmup_limit") and 0.5)
    model, asked = values.get("model"), tree.get("model")
    is_own = [isinstance(own, dict) and own.get("name") == "own" for own in (model, asked)]
    if is_own[1] and not is_own[0]:
        values["model"] = {}  # a user's network takes none of the recipe's network's settings
    apply_changes(values, changes)


def _drop_other_tasks_settings(values: dict[str, Any], task: Task, typed: Collection[str]) -> None:
    """A stored recipe may list every task's settings. One that asks what this task cannot do is an error."""
    for owner in TASKS.values():
        for name, field in owner.recipe.model_fields.items():
            if name in values and name not in task.recipe.model_fields:
                value = values.pop(name)
                default = field.default.model_dump() if isinstance(field.default, Settings) else field.default
                if not _agrees(value, default) and (name in typed or name not in _ONCE_IGNORED):
                    raise ValueError(f"{name} is a setting of {owner.model_noun}, and this is {task.model_noun}")
    semi, shared = values.get("semi"), task.recipe.model_fields["semi"].default.model_dump()
    if isinstance(semi, dict) and "method" not in shared:
        if semi.get("method", "supervised") != "supervised" or semi.get("unlabelled"):
            raise ValueError(f"semi-supervised training is for a segmenter, and this is {task.model_noun}")
        values["semi"] = {
            key: own for key, own in semi.items() if key in shared or key not in SemiSupervision.model_fields
        }


def _agrees(value: Any, default: Any) -> bool:
    if isinstance(value, dict) and isinstance(default, dict):
        return all(key in default and _agrees(own, default[key]) for key, own in value.items())
    return (tuple(value) if isinstance(value, list) else value) == default


def _read_file(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """The values of its base, if it names one, and its own."""
    text = read_utf8(path)
    with naming(path, RecursionError):
        own = (tomllib.loads if path.suffix.lower() == ".toml" else json.loads)(text, parse_float=TypedNumber)
        if not isinstance(own, dict):
            raise ValueError("expected a table of settings")
        return look_up(RECIPES, str(own.pop("base")), "recipe").model_dump() if "base" in own else {}, own
