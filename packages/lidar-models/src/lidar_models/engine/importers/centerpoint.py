"""The names and layouts of LinK's released detection checkpoints, and of plain CenterPoint's from the same code."""

import re
from typing import Any

import torch
from torch import Tensor

from lidar_models.core.recipe import Recipe
from lidar_models.engine.importers.checkpoint import Checkpoint, Weights
from lidar_models.engine.importers.link import convolution_weight as torchsparse_weight
from lidar_models.models.centerpoint import CenterPoint
from lidar_models.models.pretrained import renamed

_STEM, _LINK = "backbone.conv_input.0.weight", "backbone.elk1.norm.weight"
_BRANCHES = {"reg": "offset", "height": "z", "dim": "size", "rot": "heading", "vel": "velocity"}  # in our order


def read_settings(recipe: Recipe, checkpoint: Checkpoint) -> dict[str, Any]:
    if _STEM not in checkpoint.weights:
        raise ValueError(f"not a LinK or CenterPoint detection checkpoint, as it has no {_STEM}")
    assert isinstance(recipe.model, CenterPoint)
    if (link := _LINK in checkpoint.weights) != any(recipe.model.each("link")):
        raise ValueError(
            f"holds {'a LinK detector' if link else 'plain CenterPoint'}, and the recipe does not; "
            f"import it as {'link-' * link}centerpoint-nuscenes"
        )
    return {}


def convert_weights(weights: Weights) -> Weights:
    """The state of a `CenterPointNetwork`."""
    renames, axes = _renames(_LINK in weights), _spconv_axes(weights[_STEM]) if _STEM in weights else None
    converted: Weights = {}
    hidden: dict[str, Weights] = {}
    for name, value in weights.items():
        if value.ndim == 5:
            value = value.permute(axes or _spconv_axes(value))
        elif name.endswith(".kernel"):
            value = torchsparse_weight(value)
        elif ".pos_weight." in name:
            value = value[: len(value) // 2]  # the other rows are never used
        elif ".dim.3." in name:
            value = value[[1, 0, 2]]  # they put the width first
        elif ".rot.3." in name:
            value = -value.flip(0)  # they predict the sine and cosine of -yaw - π/2
        if match := re.fullmatch(rf"bbox_head\.(tasks\.\d+)\.({'|'.join(_BRANCHES)})\.([01]\.\w+)", name):
            hidden.setdefault(f"head.{match[1]}.hidden.{match[3]}", {})[match[2]] = value
            continue
        converted[renamed(name, renames)] = value
    for name, branches in hidden.items():
        parts = [branches[branch] for branch in _BRANCHES if branch in branches]
        converted[name] = torch.cat(parts) if parts[0].ndim else parts[0]
    return converted


def _spconv_axes(stem: Tensor) -> tuple[int, ...]:
    """Where x, y, z, the inputs and the outputs are stored. The first layer tells, as it widens its input."""
    if stem.ndim == 5 and stem.shape[1:4] == (3, 3, 3) and stem.shape[0] != 3:  # spconv 2.2 on, and 2.1 on GPUs
        return 3, 2, 1, 4, 0
    if stem.ndim == 5 and stem.shape[:3] == (3, 3, 3) and stem.shape[3] != stem.shape[4]:
        return (2, 1, 0, 3, 4) if stem.shape[3] < stem.shape[4] else (2, 1, 0, 4, 3)  # 1.x, or 2.1's native algorithm
    raise ValueError(f"{_STEM} has the shape {tuple(stem.shape)}, which tells none of spconv's layouts")


def _link_stages() -> dict[str, str]:
    names = {}
    for stage in range(4):
        number, ours = stage + 1, f"stages.{stage}"
        names[f"down{number}"] = f"entries.{stage}"
        for theirs, branch in (f"conv{number}", "residual"), (f"elk{number}", "link"):
            names[theirs] = f"{ours}.{branch}"
            names[f"{theirs}_tail.0"] = f"{ours}.{branch}_tail"
            names[f"{theirs}_tail.1"] = f"{ours}.{branch}_norm.norm"
    return names


def _plain_stages() -> dict[str, str]:
    """Each stage but the first opens with its strided convolution, a norm and a ReLU."""
    names = {"conv1": "stages.0"}
    for stage in range(1, 4):
        for index in range(2):
            names[f"conv{stage + 1}.{index}"] = f"entries.{stage}.{index}"
            names[f"conv{stage + 1}.{index + 3}"] = f"stages.{stage}.{index}"
    return names


def _renames(link: bool) -> dict[str, str]:
    """Patterns and their replacements, to apply in order."""
    names = {"conv_input": "entries.0", "extra_conv": "exit"} | (_link_stages() if link else _plain_stages())
    renames = {rf"^backbone\.{re.escape(theirs)}\.": f"backbone.{ours}." for theirs, ours in names.items()}
    for layer in range(6):  # a level starts with a padding layer, and then has a convolution, a norm and a ReLU each
        for part in range(2):
            renames[rf"^neck\.blocks\.(\d)\.{3 * layer + part + 1}\."] = rf"neck.levels.\1.{layer}.{part}."
    renames |= {rf"\.{theirs}\.3\.": f".outputs.{ours}." for theirs, ours in _BRANCHES.items()}
    return renames | {
        r"(entries\.\d|exit)\.1\.": r"\1.1.norm.",
        r"\.bn(\d)\.": r".norm\1.norm.",
        r"\.pre_mix\.0\.": ".pre_mix.",
        r"\.pre_mix\.1\.": ".pre_norm.",
        r"\.pos_weight\.0\.weight": ".frequencies",
        r"\.local_mix\.0\.kernel": ".local.weight",
        r"\.norm_local\.": ".local_norm.",
        r"^neck\.deblocks": "neck.ups",
        r"^bbox_head": "head",
        r"\.shared_conv\.": ".shared.0.",
        r"\.hm\.([01])\.": r".heat.0.\1.",
        r"\.hm\.3\.": ".heat.1.",
    }
