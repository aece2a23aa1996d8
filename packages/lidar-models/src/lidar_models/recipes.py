"""Recipes: a network, a data set and how to train one on the other."""

import json
import math
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from lidar_models.datasets import DATASETS
from lidar_models.models.link import LinKEncoderOnly, LinKUNet, MinkUNet
from lidar_models.segmenter import AnyArchitecture, Segmenter, SegmenterConfig, Voting
from lidar_models.settings import Settings, look_up
from lidar_models.transforms import Augmentation, VoxelSampling


class Optimizer(Settings):
    """SGD with Nesterov momentum, or AdamW, under a linear warm-up and then a cosine decay."""

    name: Literal["sgd", "adamw"] = "sgd"
    learning_rate: PositiveFloat = 0.24
    momentum: float = Field(default=0.9, gt=0, lt=1)  # AdamW's β1
    weight_decay: NonNegativeFloat = 1e-4
    warmup_steps: NonNegativeInt = 250

    def build(self, parameters: Iterable[torch.Tensor]) -> torch.optim.Optimizer:
        options: dict[str, Any] = {"lr": self.learning_rate, "weight_decay": self.weight_decay}
        if self.name == "sgd":
            return torch.optim.SGD(parameters, momentum=self.momentum, nesterov=True, **options)
        return torch.optim.AdamW(parameters, betas=(self.momentum, 0.999), fused=True, **options)

    def rate_factor(self, step: int, steps: int) -> float:
        if step < self.warmup_steps:
            return (step + 1) / self.warmup_steps
        return (1 + math.cos(math.pi * (step - self.warmup_steps) / steps)) / 2


class Recipe(Settings):
    """The defaults are those that LinK's authors used on SemanticKITTI with four GPUs."""

    model: AnyArchitecture
    dataset: str = "semantickitti"
    input_channels: tuple[str, ...] = ("x", "y", "z", "intensity")
    intensity_scale: PositiveFloat = 1.0
    train_split: Literal["train", "trainval"] = "train"
    augmentation: Augmentation = Augmentation()
    sampling: VoxelSampling = VoxelSampling()
    lovasz_weight: NonNegativeFloat = 1.0  # beside 1 for the cross-entropy
    optimizer: Optimizer = Optimizer()
    epochs: PositiveInt = 25
    steps: PositiveInt | None = None  # if given, it takes the place of `epochs`
    batch_size: PositiveInt = 8  # scans in one optimiser step, over all devices
    scans_per_pass: PositiveInt = 2  # the most that a device takes at once; gradients add up over passes
    precision: Literal["32-true", "bf16-mixed", "16-mixed"] = "32-true"
    validations: NonNegativeInt = 25  # evenly spaced, the last at the end
    keep: Literal["best", "last"] = "best"  # which weights the run folder holds
    save_every: PositiveInt = 500  # steps
    log_every: PositiveInt = 50
    seed: NonNegativeInt = 0
    tta: Voting = Voting()

    def segmenter_config(self, classes: Sequence[str] | None = None) -> SegmenterConfig:
        """For the data set's classes, or for others, which result files then number from 1."""
        layout = look_up(DATASETS, self.dataset, "data set")
        official = classes is None or tuple(classes) == layout.classes
        names = layout.classes if classes is None else classes
        ids = layout.label_ids if official else range(1, len(names) + 1)
        shared = {
            name: getattr(self, name) for name in SegmenterConfig.model_fields.keys() & Recipe.model_fields.keys()
        }
        return SegmenterConfig.parse({**shared, "classes": names, "label_ids": ids}, "the model's settings")


def _small(model: MinkUNet) -> Recipe:
    """For two CPU cores and a few dozen scans."""
    gains = 0.02, 0.02, 2.0, 8.0  # in a short run, x and y would drown the height and intensity that tell ground apart
    return Recipe(
        model=model.model_copy(update={"channels": 32, "voxel_size": 0.15, "input_gains": gains}),
        augmentation=Augmentation(shift=0.03, intensity_gain=0.1),
        sampling=VoxelSampling(voxel_size=0.1),
        optimizer=Optimizer(name="adamw", learning_rate=0.01, weight_decay=0.2, warmup_steps=50),
        steps=1100,
        batch_size=1,
        validations=3,
        keep="last",
    )


RECIPES = {
    "link-semantickitti": Recipe(model=LinKUNet()),
    "link-cos-semantickitti": Recipe(model=LinKUNet(kernel="cos", block_range=3, block_size=7, groups=2)),
    "link-encoder-semantickitti": Recipe(model=LinKEncoderOnly()),
    "link-encoder-cos-semantickitti": Recipe(
        model=LinKEncoderOnly(kernel="cos", block_range=3, block_size=5, groups=2)
    ),
    "minkunet-semantickitti": Recipe(model=MinkUNet()),
    "link-semantickitti-small": _small(LinKUNet()),
    "link-encoder-semantickitti-small": _small(LinKEncoderOnly()),
    "minkunet-semantickitti-small": _small(MinkUNet()),
}


def load_recipe(recipe: str | PathLike | Recipe, settings: Mapping[str, Any] | None = None) -> Recipe:
    """A named recipe, or one from a TOML or JSON file, with `settings` such as `{"model.channels": 32}` on top.

    A file holds a whole recipe, or `base = "a recipe's name"` and what differs from it.
    """
    settings, source = dict(settings or {}), "the recipe" if isinstance(recipe, Recipe) else str(recipe)
    if isinstance(recipe, Recipe):
        values = recipe.model_dump()
    elif Path(recipe).suffix.lower() in (".toml", ".json"):
        stored = _read_file(Path(recipe))
        values = look_up(RECIPES, str(stored.pop("base")), "recipe").model_dump() if "base" in stored else {}
        _apply(values, stored)
    else:
        values = look_up(RECIPES, str(recipe), "recipe").model_dump()
    _apply(values, settings)
    return Recipe.parse(values, source)


def create_model(
    recipe: str | PathLike | Recipe,
    *,
    classes: Sequence[str] | int | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Segmenter:
    """A recipe's network with fresh weights, for its data set's classes or for `classes`: their names or number."""
    names = [str(label) for label in range(classes)] if isinstance(classes, int) else classes
    return Segmenter(load_recipe(recipe, settings).segmenter_config(names))


def _read_file(path: Path) -> dict[str, Any]:
    try:
        text = path.read_text(encoding="utf-8-sig")
        values = tomllib.loads(text) if path.suffix.lower() == ".toml" else json.loads(text)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    if not isinstance(values, dict):
        raise ValueError(f"{path}: expected a table of settings")
    return values


def _apply(values: dict[str, Any], changes: Mapping[str, Any]) -> None:
    """Merge in changes, which may be nested, dotted or both."""
    if "epochs" in changes and "steps" not in changes:
        values["steps"] = None  # or the recipe's steps would overrule the epochs that were asked for
    for key, change in changes.items():
        name, _, rest = key.partition(".")
        change = {rest: change} if rest else change
        if isinstance(change, Mapping):
            if not isinstance(values.get(name), dict):
                values[name] = {}
            _apply(values[name], change)
        else:
            values[name] = change
