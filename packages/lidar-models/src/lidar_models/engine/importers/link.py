"""The names and layouts of LinK's released segmentation checkpoints, which are torchsparse 1.4 models."""

import re
from typing import Any

from torch import Tensor

from lidar_models.core.recipe import Recipe
from lidar_models.engine.importers.checkpoint import Checkpoint, Weights

_RESIDUAL = {"net.0": "conv1", "net.1": "norm1.norm", "net.3": "conv2", "net.4": "norm2.norm"}
_RESIDUAL |= {"downsample.0": "skip.0", "downsample.1": "skip.1.norm"}
_BLOCK = {"pre_mix.0": "pre_mix", "pre_mix.1": "pre_norm", "local_mix.0": "local", "norm": "norm"}
_BLOCK |= {"norm_local": "local_norm"}
_CLASSIFIER = "1.classifier.0"


def read_settings(recipe: Recipe, checkpoint: Checkpoint) -> dict[str, Any]:
    """The width comes from the file."""
    weights = checkpoint.weights
    if "stem.0.kernel" not in weights:
        raise ValueError("not a LinK or MinkUNet segmentation checkpoint, as it has no stem.0.kernel")
    if "elk1.norm.weight" not in weights:
        network = "minkunet"
    else:
        network = "link-encoder" if "classifier.2.bias" in weights else "link"
    is_cos_x = "elk1.alpha" in weights
    if network != recipe.model.name or is_cos_x != (getattr(recipe.model, "kernel", None) == "cos_x"):
        fitting = network if is_cos_x or network == "minkunet" else f"{network}-cos"
        raise ValueError(f"holds another network than the recipe's; import it as {fitting}-{recipe.dataset}")
    return {"model.channels": weights["stem.0.kernel"].shape[-1]}


def convert(recipe: Recipe, weights: Weights) -> Weights:
    """The authors' logit 0, "unlabelled", is dropped."""
    converted = convert_weights(weights, recipe.model.name)
    return {f"backbone.{name}": value[1:] if _CLASSIFIER in name else value for name, value in converted.items()}


def convert_weights(weights: Weights, network: str) -> Weights:
    """The state of a `VoxelSegmenter`'s backbone. Layers that the authors store but never use are left out."""
    unused = re.compile(r"point_transforms\.|up\d\." if network == "link-encoder" else r"point_transforms\.")
    layers = _layer_names(network)
    converted: Weights = {}
    for key, value in weights.items():
        layer, _, field = key.rpartition(".")
        if unused.match(key):
            continue
        if field == "kernel":
            field, value = "weight", convolution_weight(value)
        elif field == "alpha":
            value = value.flatten()
        elif layer.endswith(".pos_weight.0"):
            layer, field = layer.removesuffix(".pos_weight.0"), "frequencies"
        elif network == "link-encoder" and layer.startswith("classifier."):
            value = value.flatten(1) if field == "weight" else value
            if layer == "classifier.0":  # one grouped layer there, a layer for each level here
                converted |= {f"1.reducers.{level}.0.{field}": part for level, part in enumerate(value.chunk(5))}
                continue
        converted[f"{layers.get(layer, layer)}.{field}"] = value
    return converted


def convolution_weight(kernel: Tensor) -> Tensor:
    """torchsparse lists the taps of a 3³ kernel with x fastest, and those of a 2³ kernel with z fastest."""
    if kernel.ndim == 2:
        return kernel[None, None, None]
    return kernel.unflatten(0, (3, 3, 3)).transpose(0, 2) if len(kernel) == 27 else kernel.unflatten(0, (2, 2, 2))


def _layer_names(network: str) -> dict[str, str]:
    names = {"stem.0": "0.stem.0", "stem.1": "0.stem.1.norm", "stem.3": "0.stem.2", "stem.4": "0.stem.3.norm"}
    names["classifier.2" if network == "link-encoder" else "classifier.0"] = _CLASSIFIER

    def add(theirs: str, ours: str, parts: dict[str, str]) -> None:
        names.update({f"{theirs}.{their_part}": f"{ours}.{our_part}" for their_part, our_part in parts.items()})

    for level in range(4):
        number, stage, baseline = level + 1, f"0.stages.{level}", network == "minkunet"
        down = f"stage{number}.0" if baseline else f"down{number}.0"
        add(down, f"0.downs.{level}", {"net.0": "0", "net.1": "1.norm"})
        add(f"up{number}.0", f"1.ups.{level}", {"net.0": "0", "net.1": "1.norm"})
        for block in range(2):
            ours = f"{stage}.{block}" if baseline else f"{stage}.residual.{block}"
            add(f"stage{number}.{block + baseline}", ours, _RESIDUAL)
            add(f"up{number}.1.{block}", f"1.stages.{level}.{block}", _RESIDUAL)
        names[f"elk{number}"] = f"{stage}.link"
        add(f"elk{number}", f"{stage}.link", _BLOCK)
        add(f"stage{number}_tail", stage, {"0": "residual_tail", "1": "residual_norm.norm"})
        add(f"elk{number}_tail", stage, {"0": "link_tail", "1": "link_norm.norm"})
    return names
