"""From `train`'s arguments to the recipe, the data set and the model that it runs with."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from lidar_models.datasets import OWN_LAYOUTS, open_dataset, task_of
from lidar_models.datasets.own.folder import OwnFolder
from lidar_models.datasets.own.record import SplitRecord
from lidar_models.models.base import OwnNetwork
from lidar_models.predictors.base import Model
from lidar_models.predictors.config import ModelSettings
from lidar_models.predictors.folder import assemble, load_model, read_config, read_weights
from lidar_models.recipes import Recipe, load_recipe
from lidar_models.recipes.fitting import describe_fit, fitted_settings, semi_settings
from lidar_models.tasks import TASKS
from lidar_models.training.resuming import RECIPE, check_files, check_recipe
from lidar_models.training.run_folder import LOG
from lidar_models.transfer import take_weights, transfer_weights

MODULE_RECIPES = {
    "segment": "link-semantickitti-small",
    "detect": "link-centerpoint-kitti-small",
    "pretrain": "pimae-rgbd-small",
    "detect-2d": "detr-scannet-small",
    "detect-mono": "monodetr-kitti-small",
    "classify": "few-shot-folders-small",
}


class Plan(NamedTuple):
    recipe: Recipe
    dataset: Any
    model: Model
    notes: list[str]  # what was found, for the user


def make_plan(model: Any, data: Any, recipe: Any, settings: Mapping[str, Any], run: Path | None = None) -> Plan:
    """For a new run, or to go on with `run` under its own recipe and split."""
    module = model if isinstance(model, nn.Module) else None
    if module is None and recipe is not None:
        raise ValueError("`recipe` goes with a module; with a recipe as the model, leave it out")
    source = model if module is None else recipe or MODULE_RECIPES[_task_of(module, data)]
    if module is not None and any(key.partition(".")[0] == "model" for key in settings):
        raise ValueError("the model is already built, so `settings` cannot change it; give them to create_model")
    plan = _around(module, load_recipe(source, settings))
    typed, record = plan.data, None if run is None else SplitRecord.read(run)
    if run is None:
        options = {"stored": _is_stored(module, source, settings), "trained": _trained_points(module, plan.init)}
        dataset = open_dataset(data, plan.dataset, typed, plan.train_split, **options)
    else:
        started = load_recipe(run / RECIPE)
        dataset = open_dataset(data, started.dataset, started.data, started.train_split, stored=True, record=record)
    notes: list[str] = []
    if isinstance(dataset, OwnFolder):
        if run is not None and record is not None:
            check_files(run, dataset, record)
        elif plan.task == "segment" and len(dataset.classes) < 2:
            raise ValueError(
                f"{dataset.root} has one class, {dataset.classes[0]}, and a segmenter needs two or more; "
                "if the other points are a class too, set data.ignore=[] or name them in data.classes"
            )
        plan, notes = _fitted(plan, module, dataset, source, settings)
    elif plan.data.model_dump(exclude_defaults=True) and not isinstance(module, Model):
        raise ValueError(f"the `data` settings are for your own files, but {data} is read as {plan.dataset}")
    if run is not None:
        check_recipe(run, plan, source, settings, typed)
        plan = started

    torch.manual_seed(plan.seed)
    ids = dict(zip(dataset.classes, getattr(dataset, "label_ids", ()), strict=False))
    classes = plan.classes or dataset.classes
    config = plan.config(classes, [ids[name] for name in classes] if ids.keys() >= set(classes) else None)
    if not isinstance(module, Model):
        model = assemble(config, module)
    elif notes:
        numbered = module.classes == tuple(map(str, range(len(config.classes))))  # create_model got only their number
        TASKS[plan.task].check(module if not numbered else assemble(config, module.network), dataset)
        module.config = config if numbered or module.classes == config.classes else plan.config(module.classes)
    TASKS[plan.task].check(model, dataset)
    model.splits = [record or dataset.record(plan.train_split)] if isinstance(dataset, OwnFolder) else []
    return Plan(plan, dataset, model, notes)


def start_from(run: str, model: Model) -> list[str]:
    """Load what `model` takes from a run. Returns the names of those tensors."""
    config = read_config(Path(run))
    if isinstance(config.model, OwnNetwork):  # its code is not stored, so there are only the weights to go by
        return take_weights(config, read_weights(Path(run)), model)
    return transfer_weights(load_model(run, device="cpu"), model)


def _is_stored(module: nn.Module | None, source: Any, settings: Mapping[str, Any]) -> bool:
    """Whether the `data` settings are a model's or a run's, and not typed."""
    is_runs = (
        isinstance(source, str | PathLike) and (Path(source).parent / LOG).exists() and Path(source).name == RECIPE
    )
    is_models = isinstance(module, Model) and bool(module.config.data.classes)
    return (is_runs or is_models) and not any(key.partition(".")[0] == "data" for key in settings)


def _trained_points(module: nn.Module | None, init: str | None) -> set[str]:
    """The fingerprints of the clouds that the starting weights have learned from."""
    records = [*(module.splits if isinstance(module, Model) else ()), *([SplitRecord.read(Path(init))] if init else ())]
    return {points for record in records if record is not None for points in record.trained_points}


def _task_of(module: nn.Module, data: Any) -> str:
    if isinstance(module, Model):
        return module.config.task
    return "detect" if hasattr(module, "loss") and hasattr(module, "decode") else task_of(data)


def _around(module: nn.Module | None, plan: Recipe) -> Recipe:
    """The recipe with a ready module in its network's place."""
    if module is None:
        return plan
    if isinstance(module, Model):
        if plan.task != module.config.task:
            raise ValueError(f"the model's task is to {module.config.task}, but the recipe's is to {plan.task}")
        own = {name: value for name, value in module.config if name in ModelSettings.model_fields}
        return plan.model_copy(
            update=own | ({"data": plan.data} if plan.data.model_dump(exclude_defaults=True) else {})
        )
    if plan.task not in ("segment", "detect"):
        raise ValueError(f"a module to {plan.task} with must be one from create_model")
    if plan.task == "detect" and _task_of(module, None) != "detect":
        raise ValueError("a module to detect with must be a DetectionNetwork, with `loss` and `decode`")
    return plan.model_copy(update={"model": OwnNetwork(class_name=type(module).__name__)})


def _fitted(
    plan: Recipe, module: nn.Module | None, data: Any, source: Any, settings: Mapping[str, Any]
) -> tuple[Recipe, list[str]]:
    found = {"dataset": OWN_LAYOUTS[plan.task], "semi.label_share": 1.0} | fitted_settings(plan, data)
    if module is not None:  # it was built for its inputs already
        found |= {"model": {}, "input_channels": plan.input_channels, "field_scales": plan.field_scales}
    found |= semi_settings(plan, data, load_recipe(source, settings, defaults=found))
    fitted = load_recipe(source, settings, defaults=found)
    fixed: dict[str, Any] = {"dataset": OWN_LAYOUTS[plan.task], "data": data.settings}
    if module is not None:
        fixed |= {"model": plan.model}
    if isinstance(module, Model):
        kept = module.config.model_dump(exclude_defaults=True).keys() & ModelSettings.model_fields.keys()
        fixed |= {name: getattr(plan, name) for name in kept - {"dataset", "data", "past_frames"}}
    fitted = fitted.model_copy(update=fixed)
    return fitted, describe_fit(fitted, data, found)
