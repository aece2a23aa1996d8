"""Fitting a recipe, which was made for a benchmark, to a user's own folder."""

from typing import Any

from lidar_models.datasets.own import OwnScans, OwnScenes
from lidar_models.datasets.profile import Profile
from lidar_models.datasets.tiles import DEFAULT_SIZE
from lidar_models.recipes.recipe import Recipe
from lidar_models.structures.boxes import Boxes
from lidar_models.transforms.channels import COLORS, INTENSITY, NORMALS, XYZ

PROFILED_FILES = 8
MIN_STEPS = 2000  # of a recipe that counts in epochs


def fitted_settings(recipe: Recipe, data: OwnScans | OwnScenes) -> dict[str, Any]:
    """What the data calls for. The user's own settings go on top."""
    profile, network = _profile(data), recipe.model
    if profile.survey and network.needs_sensor:
        raise ValueError(
            f"{network.name} needs scans with the sensor at their origin, and {data.root} holds surveys; "
            "choose another model, or set data.survey=false"
        )
    channels = XYZ + INTENSITY * (profile.intensity_scale is not None) + COLORS * profile.has_colors
    channels += NORMALS * (NORMALS[0] in recipe.input_channels)
    channels = tuple(name for name in channels if network.channels_taken is None or name in network.channels_taken)
    settings: dict[str, Any] = {"input_channels": channels, "field_scales": profile.field_scales, "classes": None}
    settings |= {"file_intensity_scale": profile.intensity_scale, "past_frames": 0, "clip": None}
    settings |= {"min_steps": MIN_STEPS, "mixing.pitch_degrees": None if profile.survey else profile.pitch_degrees}

    tile_size = None
    if profile.survey:
        voxel_size = getattr(network, "voxel_size", None)
        tile_size = profile.tile_size(max(voxel_size, profile.spacing)) if voxel_size else DEFAULT_SIZE
        tile_size = settings["tile_size"] = recipe.tile_size or tile_size
    settings["model"] = network.fitted(profile, channels, tile_size)
    if recipe.task == "detect" and not profile.survey and profile.azimuth_degrees != (-180, 180):
        # A wide turn or a mirror would move the objects out of the sensor's view.
        low, high = profile.azimuth_degrees
        flip = "y" if abs(low + high) < 20 else "x" if abs(abs(low + high) - 180) < 20 else False
        settings |= {"augmentation.max_turn": min(recipe.augmentation.max_turn, 10), "augmentation.flip": flip}
    return settings


def semi_settings(recipe: Recipe, data: OwnScans | OwnScenes, fitted: Recipe) -> dict[str, Any]:
    """The published recipes withhold labels, as an experiment; a user wants all of theirs used."""
    has_unlabelled = data.unlabelled or recipe.semi.unlabelled or fitted.semi.label_share < 1
    return {} if has_unlabelled else {"semi.method": "supervised"}


def describe_fit(recipe: Recipe, data: OwnScans | OwnScenes, settings: dict[str, Any]) -> list[str]:
    lines = [*data.describe(), f"Input: {', '.join((*recipe.input_channels, *recipe.field_scales))}"]
    if recipe.file_intensity_scale and INTENSITY[0] in recipe.input_channels:
        lines[-1] += f"; intensities run to {recipe.file_intensity_scale:g}"
    if recipe.tile_size:
        lines.append(f"Surveys, in tiles of {recipe.tile_size:g} m")
    elif recipe.mixing.pitch_degrees:
        lines.append("A sensor's scans, with beams from {:g} to {:g} degrees".format(*recipe.mixing.pitch_degrees))
    shown = {name: getattr(recipe.model, name) for name in settings["model"] if name not in ("sensor", "sizes")}
    lines += [f"Model: {', '.join(f'{name} = {value}' for name, value in shown.items())}"] * bool(shown)
    if data.unlabelled and recipe.task == "segment" and recipe.semi.method == "supervised":
        lines.append("To learn from the files without labels too, add --set semi.method=lasermix")
    return lines


def _profile(data: OwnScans | OwnScenes) -> Profile:
    if not (frames := data.frames("train")):
        raise ValueError(f"{data.root} has no labelled files left to train on")
    read = data.scene if isinstance(data, OwnScenes) else data.scan
    clouds = (read(frame).cloud for frame in frames[:: -(-len(frames) // PROFILED_FILES)])
    objects = Boxes.concatenate([data.objects(frame) for frame in frames]) if isinstance(data, OwnScenes) else None
    return Profile.of(clouds, bool(data.settings.survey), data.settings.features, objects, data.classes)
