"""Fitting a recipe, which was made for a benchmark, to a user's own folder."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from torch import nn

from lidar_models.core.config import ModelSettings
from lidar_models.core.model import Model
from lidar_models.core.recipe import Recipe
from lidar_models.datasets import OWN_LAYOUTS
from lidar_models.datasets.own import OwnScans, OwnScenes
from lidar_models.datasets.own.folder import OwnFolder
from lidar_models.metrics.profile import Profile
from lidar_models.structures.boxes import Boxes
from lidar_models.structures.tiles import DEFAULT_SIZE
from lidar_models.tasks import TASKS
from lidar_models.transforms.channels import COLORS, INTENSITY, NORMALS, XYZ

PROFILED_FILES = 8
MIN_STEPS = 2000  # of a recipe that counts in epochs


def fit_recipe(
    recipe: Recipe, module: nn.Module | None, data: Any, reload: Callable[[dict[str, Any]], Recipe]
) -> tuple[Recipe, list[str]]:
    """The recipe as the data calls for it, and lines that say what was found.

    Args:
        recipe: with the user's settings.
        module: a network that is built already, whose inputs therefore stay.
        data: the user's folder.
        reload: gives the recipe with other defaults, under the user's settings.
    """
    task, profile = TASKS[recipe.task], _profile(data)
    found = _shared_settings(recipe, data, profile)
    found |= {"dataset": OWN_LAYOUTS[recipe.task], "semi.label_share": 1.0}
    if module is not None:
        found |= {"model": {}, "input_channels": recipe.input_channels, "field_scales": recipe.field_scales}
    found |= task.fitted_settings(reload(found), data, profile)

    fixed: dict[str, Any] = {"dataset": OWN_LAYOUTS[recipe.task], "data": data.settings}
    if module is not None:
        fixed["model"] = recipe.model
    if isinstance(module, Model):
        kept = module.config.model_dump(exclude_defaults=True).keys() & ModelSettings.model_fields.keys()
        fixed |= {name: getattr(recipe, name) for name in kept - {"dataset", "data", "past_frames"}}
    fitted = reload(found).model_copy(update=fixed)
    return fitted, [*data.describe(), *_describe(fitted, found["model"]), *task.describe_fit(fitted, data)]


def _shared_settings(recipe: Recipe, data: OwnFolder, profile: Profile) -> dict[str, Any]:
    network = recipe.model
    if profile.survey and network.needs_sensor:
        raise ValueError(
            f"{network.name} needs scans with the sensor at their origin, and {data.root} holds surveys; "
            "choose another model, or set data.survey=false"
        )
    channels = XYZ + INTENSITY * (profile.intensity_scale is not None) + COLORS * profile.has_colors
    channels += NORMALS * (NORMALS[0] in recipe.input_channels)
    channels = tuple(name for name in channels if network.channels_taken is None or name in network.channels_taken)
    settings: dict[str, Any] = {"input_channels": channels, "field_scales": profile.field_scales, "classes": None}
    settings |= {
        "file_intensity_scale": profile.intensity_scale,
        "past_frames": 0,
        "clip": None,
        "min_steps": MIN_STEPS,
    }

    tile_size = None
    if profile.survey:
        voxel_size = getattr(network, "voxel_size", None)
        tile_size = profile.tile_size(max(voxel_size, profile.spacing)) if voxel_size else DEFAULT_SIZE
        tile_size = settings["tile_size"] = recipe.tile_size or tile_size
    return settings | {"model": network.fitted(profile, channels, tile_size)}


def _describe(recipe: Recipe, network_settings: Mapping[str, Any]) -> list[str]:
    lines = [f"Input: {', '.join((*recipe.input_channels, *recipe.field_scales))}"]
    if recipe.file_intensity_scale and INTENSITY[0] in recipe.input_channels:
        lines[-1] += f"; intensities run to {recipe.file_intensity_scale:g}"
    if recipe.tile_size:
        lines.append(f"Surveys, in tiles of {recipe.tile_size:g} m")
    if shown := [name for name in network_settings if name not in ("sensor", "sizes")]:
        lines.append(f"Model: {', '.join(f'{name} = {getattr(recipe.model, name)}' for name in shown)}")
    return lines


def _profile(data: OwnScans | OwnScenes) -> Profile:
    if not (frames := data.frames("train")):
        raise ValueError(f"{data.root} has no labelled files left to train on")
    read = data.scene if isinstance(data, OwnScenes) else data.scan
    hidden = getattr(data, "label_copies", {})
    clouds = (replace(read(frame).cloud, **hidden) for frame in frames[:: -(-len(frames) // PROFILED_FILES)])
    objects = Boxes.concatenate([data.objects(frame) for frame in frames]) if isinstance(data, OwnScenes) else None
    return Profile.of(clouds, bool(data.settings.survey), data.settings.features, objects, data.classes)
