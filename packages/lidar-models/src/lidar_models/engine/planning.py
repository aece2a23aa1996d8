"""From `train`'s arguments to the recipe, the data set and the model that it runs with."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from lidar_models.core.config import ModelSettings
from lidar_models.core.model import Model
from lidar_models.core.recipe import Recipe
from lidar_models.datasets import open_dataset, task_of
from lidar_models.datasets.own.folder import OwnFolder
from lidar_models.datasets.own.record import SplitRecord
from lidar_models.engine.fitting import fit_recipe
from lidar_models.engine.model_folder import load_model, read_config, read_weights
from lidar_models.engine.own_network import build_network, network_class, network_settings
from lidar_models.engine.recipe_files import load_recipe
from lidar_models.engine.resuming import RECIPE, check_files, check_recipe
from lidar_models.engine.run_folder import LOG, TAKEN
from lidar_models.models.base import OwnNetwork
from lidar_models.tasks import TASKS, assemble, check_data
from lidar_models.transfer import take_weights, transfer_weights


class Plan(NamedTuple):
    recipe: Recipe
    dataset: Any
    model: Model
    notes: list[str]  # what was found, for the user


def make_plan(
    model: Any, data: Any, recipe: Any, settings: Mapping[str, Any], run: Path | None = None, network: Any = None
) -> Plan:
    """Plan a new run, or going on with `run` under its own recipe and split. The other arguments are `train`'s."""
    module = model if isinstance(model, nn.Module) else None
    if module is None and recipe is not None:
        raise ValueError("`recipe` goes with a module; with a recipe as the model, leave it out")
    if module is not None and (network is not None or _changes("model", settings)):
        raise ValueError("the model is already built, so `settings` and `network` cannot change it; see create_model")
    source = model if module is None else recipe or TASKS[_task_of(module, data)].default_recipe
    defaults = {} if network is None else network_settings(network_class(network))
    asked = _with_module(load_recipe(source, settings, defaults=defaults), module)
    if network is not None and not isinstance(asked.model, OwnNetwork):
        raise ValueError(f"{source} sets its own network, {asked.model.name}; beside --network, leave out model.name")

    started = None if run is None else load_recipe(run / RECIPE)
    record = None if run is None else SplitRecord.read(run)
    if started is None:
        options = {"stored": _is_stored(module, source, settings), "trained": _trained_points(module, asked.init)}
        dataset = open_dataset(data, asked.dataset, asked.data, asked.train_split, **options)
    else:
        dataset = open_dataset(data, started.dataset, started.data, started.train_split, stored=True, record=record)

    chosen, notes = asked, list[str]()
    if isinstance(dataset, OwnFolder):
        if run is not None and record is not None:
            check_files(run, dataset, record)
        elif asked.task == "segment" and len(dataset.classes) < 2:
            raise ValueError(
                f"{dataset.root} has one class, {dataset.classes[0]}, and a segmenter needs two or more; "
                "if the other points are a class too, set data.ignore=[] or name them in data.classes"
            )
        chosen, notes = fit_recipe(
            asked, module, dataset, lambda found: load_recipe(source, settings, defaults=found | defaults)
        )
    elif asked.data.model_dump(exclude_defaults=True) and not isinstance(module, Model):
        raise ValueError(f"the `data` settings are for your own files, but {data} is read as {asked.dataset}")
    if run is not None and started is not None:
        check_recipe(run, chosen, source, settings, asked.data)
        chosen = started

    if chosen.validations and _validates_on_training_frames(chosen, dataset):
        notes.append(f"{chosen.train_split} holds frames of {chosen.val_split}, so validation shows only the fit")

    model = _model(chosen, dataset, network if module is None else module)
    model.splits = [record or dataset.record(chosen.train_split)] if isinstance(dataset, OwnFolder) else []
    return Plan(chosen, dataset, model, notes)


def load_starting_weights(plan: Plan, *, is_new: bool) -> list[str]:
    """Load any published weights into a new network, and then those of `init`. Returns the names of the latter."""
    model, run = plan.model, plan.recipe.init
    if is_new:
        plan.notes.extend(plan.recipe.model.load_published(model.network, model.classes))
    if run is None:
        return []
    config = read_config(Path(run))
    if isinstance(config.model, OwnNetwork):  # its code is not stored, so there are only the weights to go by
        taken = take_weights(config, read_weights(Path(run)), model)
    else:
        taken = transfer_weights(load_model(run, device="cpu"), model)
    plan.notes.append(
        f"Took {len(taken)} of the {len(model.network.state_dict())} tensors from {run}; {TAKEN} lists them"
    )
    return taken


def _model(recipe: Recipe, dataset: Any, given: Any) -> Model:
    """`given` is a model, a user's network or its class, or None for the recipe's network."""
    torch.manual_seed(recipe.seed)
    ids = dict(zip(dataset.classes, getattr(dataset, "label_ids", ()), strict=False))
    classes = recipe.classes or dataset.classes
    config = recipe.config(classes, [ids[name] for name in classes] if ids.keys() >= set(classes) else None)
    if isinstance(given, Model):
        if isinstance(dataset, OwnFolder):  # the fitted settings become the model's
            is_numbered = given.classes == tuple(map(str, range(len(config.classes))))  # create_model got their number
            check_data(assemble(config, given.network) if is_numbered else given, dataset)
            given.config = config if is_numbered or given.classes == config.classes else recipe.config(given.classes)
        model = given
    else:
        network, task = build_network(given, config), TASKS[recipe.task]
        if network is not None and task.network_methods is None:
            raise ValueError(f"{task.model_noun} cannot have a network of your own; get one from create_model")
        if network is not None and not all(hasattr(network, name) for name in task.network_methods or ()):
            raise ValueError(f"{task.model_noun} must be a DetectionNetwork, with `loss` and `decode`")
        model = assemble(config, network)
    check_data(model, dataset)
    return model


def _validates_on_training_frames(recipe: Recipe, dataset: Any) -> bool:
    if recipe.train_split.lower() == "train" and recipe.val_split.lower() == "val":
        return False
    frames = getattr(dataset, "frames", lambda split: ())
    return not set(map(repr, frames(recipe.train_split))).isdisjoint(map(repr, frames(recipe.val_split)))


def _with_module(recipe: Recipe, module: nn.Module | None) -> Recipe:
    """The recipe with a ready module in its network's place."""
    if module is None:
        return recipe
    if not isinstance(module, Model):
        return recipe.model_copy(update={"model": OwnNetwork(class_name=type(module).__name__)})
    if recipe.task != module.config.task:
        given, needed = TASKS[module.config.task], TASKS[recipe.task]
        raise ValueError(f"the model is {given.model_noun}, but the recipe is for {needed.model_noun}")
    own = {name: value for name, value in module.config if name in ModelSettings.model_fields}
    if recipe.data.model_dump(exclude_defaults=True):
        del own["data"]
    return recipe.model_copy(update=own)


def _task_of(module: nn.Module, data: Any) -> str:
    if isinstance(module, Model):
        return module.config.task
    return "detect" if hasattr(module, "loss") and hasattr(module, "decode") else task_of(data)


def _changes(table: str, settings: Mapping[str, Any]) -> bool:
    return any(key.partition(".")[0] == table for key in settings)


def _is_stored(module: nn.Module | None, source: Any, settings: Mapping[str, Any]) -> bool:
    """Whether the `data` settings are a model's or a run's, and not typed."""
    is_runs = (
        isinstance(source, str | PathLike) and Path(source).name == RECIPE and Path(source).with_name(LOG).exists()
    )
    is_models = isinstance(module, Model) and bool(module.config.data.classes)
    return (is_runs or is_models) and not _changes("data", settings)


def _trained_points(module: nn.Module | None, init: str | None) -> set[str]:
    """The fingerprints of the clouds that the starting weights have learned from."""
    records = [*(module.splits if isinstance(module, Model) else ()), *([SplitRecord.read(Path(init))] if init else ())]
    return {points for record in records if record is not None for points in record.trained_points}
