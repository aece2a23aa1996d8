"""The names and layouts of 3DETR's checkpoints: those of its own code, and of PiMAE's, which has a deeper encoder."""

import re
from typing import Any

import torch

from lidar_models.core.recipe import Recipe
from lidar_models.engine.importers.checkpoint import Checkpoint, Weights
from lidar_models.models.pretrained import renamed
from lidar_models.transforms.channels import COLORS, XYZ

_FIRST_LAYER = "pre_encoder.mlp_module.layer0.conv.weight"
_HEADS = "sem_cls_head", "center_head", "size_head", "angle_cls_head", "angle_residual_head"  # in our order
_RECIPES = {(10, 12): "3detr-sunrgbd", (18, 1): "3detr-scannet"}  # by the numbers of classes and heading bins
_ARGUMENTS = {"nqueries": "queries", "preenc_npoints": "tokens", "enc_nhead": "heads"}  # which no shape shows
# Their loaders give the network `scale * colour + shift`, for colours from 0 to 1.
_COLOR_RULES = {
    "sunrgbd": (1.0, (-0.5, -0.5, -0.5)),
    "scannet-boxes": (255 / 256, (-109.8 / 256, -97.2 / 256, -83.8 / 256)),
}
_RENAMES = {
    r"^pre_encoder\.mlp_module\.layer(\d+)\.conv": lambda match: f"groups.{4 * int(match[1])}",
    r"^pre_encoder\.mlp_module\.layer(\d+)\.bn\.bn": lambda match: f"groups.{4 * int(match[1]) + 1}",
    # We have a dropout layer after each convolution, norm and ReLU.
    r"^encoder_to_decoder_projection\.layers\.(\d)": lambda match: f"projection.{int(match[1]) + int(match[1]) // 3}",
    r"^pos_embedding\.gauss_B": "frequencies",
    r"^query_projection\.layers": "query_places",
    r"^(encoder|decoder)\.layers": r"\1",
    r"^(encoder\.\d+)\.self_attn\.in_proj_": r"\1.attention.qkv.",
    r"^(encoder\.\d+)\.self_attn": r"\1.attention",
    r"\.self_attn": ".among",
    r"\.multihead_attn": ".cross",
    r"\.out_proj": ".out",
    r"^(decoder\.\d+)\.linear1": r"\1.feed.0",
    r"^(decoder\.\d+)\.linear2": r"\1.feed.3",
    r"^(decoder\.\d+)\.norm(\d)": lambda match: f"{match[1]}.norms.{int(match[2]) - 1}",
    r"^decoder\.norm": "norm",
} | {rf"^mlp_heads\.{head}\.layers": f"heads.{index}" for index, head in enumerate(_HEADS)}


def read_settings(recipe: Recipe, checkpoint: Checkpoint) -> dict[str, Any]:
    """Sizes and colour come from the weights; queries, tokens and heads from the arguments saved beside them."""
    weights, arguments = checkpoint
    if _FIRST_LAYER not in weights:
        raise ValueError(f"not a 3DETR checkpoint, as it has no {_FIRST_LAYER}")
    _refuse_other_variants(checkpoint)
    classes = len(weights["mlp_heads.sem_cls_head.layers.8.bias"]) - 1
    bins = len(weights["mlp_heads.angle_cls_head.layers.8.bias"])
    if classes != len(recipe.config().classes) and (classes, bins) in _RECIPES:
        raise ValueError(f"holds a 3DETR for {classes} classes; import it as {_RECIPES[classes, bins]}")
    has_color = weights[_FIRST_LAYER].shape[1] == 6
    if has_color and recipe.dataset not in _COLOR_RULES:
        raise ValueError(f"takes colours, whose scaling is known for SUN RGB-D and ScanNet but not {recipe.dataset}")

    def widths(pattern: str) -> list[int]:
        return [len(value) for name, value in weights.items() if re.fullmatch(pattern, name)]

    *group_channels, width = widths(r"pre_encoder\.mlp_module\.layer\d+\.conv\.weight")
    model = {"group_channels": group_channels, "width": width, "heading_bins": bins}
    for part in "encoder", "decoder":
        hidden = widths(rf"{part}\.layers\.\d+\.linear1\.bias")
        model |= {f"{part}_depth": len(hidden), f"{part}_hidden": max(hidden, default=0)}
    model |= {ours: arguments[theirs] for theirs, ours in _ARGUMENTS.items() if theirs in arguments}
    fixed = {"radius": 0.2, "neighbours": 64, "reach": 0.5, "size_scale": None, "local_attention": False}
    return {"model": model | fixed, "input_channels": XYZ + COLORS * has_color, "signed_colors": False}


def convert(recipe: Recipe, weights: Weights) -> Weights:
    converted = {}
    for name, value in weights.items():
        if value.ndim > 2:  # 1 × 1 convolutions become linear layers
            value = value.flatten(1)
        if re.match(r"mlp_heads\.angle_\w+\.layers\.8\.", name):  # their angle is -yaw, so their bin k is our -k
            value = value[-torch.arange(len(value))]
            value = -value if "residual" in name else value
        name = renamed(name, _RENAMES)
        layer, is_packed, field = name.partition(".in_proj_")
        if is_packed:
            for projection, part in zip(("query", "key", "value"), value.chunk(3), strict=True):
                converted[f"{layer}.{projection}.{field}"] = part
        else:
            converted[name] = value
    if weights[_FIRST_LAYER].shape[1] == 6:
        converted |= _for_unit_colors(converted, recipe.dataset)
    return converted


def _refuse_other_variants(checkpoint: Checkpoint) -> None:
    weights, arguments = checkpoint
    activation = arguments.get("enc_activation", "relu")
    variants = {
        "the masked encoder (3DETR-m)": any(".interim_downsampling." in name for name in weights),
        f"the encoder activation {activation}": activation != "relu",
        "sine position codes": "pos_embedding.gauss_B" not in weights,
        "a decoder of another width than its encoder": (
            weights["decoder.norm.bias"].shape != weights["encoder.layers.0.norm1.bias"].shape
        ),
        "a decoder with another number of heads than its encoder": (
            arguments.get("dec_nhead") != arguments.get("enc_nhead")
        ),
    }
    for variant, is_used in variants.items():
        if is_used:
            raise ValueError(f"holds a 3DETR with {variant}, which cannot be imported")


def _for_unit_colors(weights: Weights, dataset: str) -> Weights:
    """The first layer and its batch norm's mean, with the loader's scaling of colours folded in."""
    scale, shift = _COLOR_RULES[dataset]
    of_xyz, of_colors = weights["groups.0.weight"].split(3, dim=1)
    return {
        "groups.0.weight": torch.cat([of_xyz, scale * of_colors], dim=1),
        "groups.1.running_mean": weights["groups.1.running_mean"] - of_colors @ of_colors.new_tensor(shift),
    }
