"""Reads the authors' checkpoints."""

import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from mmae3d.pimae.tokens import MEAN, STD

_UNUSED = re.compile(r"(pc_branch\.MAE_encoder\.|img_branch\.)?norm\..*|img_branch\.(cls_token|(decoder_)?pos_embed)")
_PARTS = {
    "pc_branch.MAE_encoder.encoder.first_conv": "point_embedding.first",
    "pc_branch.MAE_encoder.encoder.second_conv.0": "point_embedding.join",
    "pc_branch.MAE_encoder.encoder.second_conv.1": "point_embedding.second.0",
    "pc_branch.MAE_encoder.encoder.second_conv.3": "point_embedding.second.2",
    "pc_branch.MAE_encoder.pos_embed": "point_embedding.position",
    "pc_branch.MAE_encoder.blocks.layers": "point_encoder",
    "pc_branch.decoder_embed": "point_decoder.entry",
    "pc_branch.mask_token": "point_decoder.mask_token",
    "pc_branch.decoder_pos_embed": "point_decoder.position",
    "pc_branch.MAE_decoder": "point_decoder",
    "pc_branch.increase_dim.0": "point_decoder.head",
    "img_branch.patch_embed.proj": "image_embedding.content",
    "img_branch.blocks": "image_encoder",
    "img_branch.decoder_embed": "image_decoder.entry",
    "img_branch.mask_token": "image_decoder.mask_token",
    "img_branch.decoder_blocks": "image_decoder.blocks",
    "img_branch.decoder_norm": "image_decoder.norm",
    "img_branch.decoder_pred": "image_decoder.head",
    "cls_token": "class_token",
    "modality_img_embedding": "image_embedding.modality",
    "modality_pc_embedding": "point_embedding.modality",
    "blocks.layers": "shared_encoder",
    "decoder_modality_img_embed": "image_decoder.modality",
    "decoder_modality_pc_embed": "point_decoder.modality",
    "decoder_blocks": "shared_decoder",
    "decoder_norm": "shared_norm",
    "increase_dim_feat.0": "cross_head",
}
_IN_LAYERS = {
    ".self_attn.in_proj_": ".attention.qkv.",
    ".self_attn.out_proj.": ".attention.out.",
    ".attn.qkv.": ".attention.qkv.",
    ".attn.proj.": ".attention.out.",
    ".mlp.fc": ".linear",
}


def convert_authors_weights(state: Mapping[str, Any], *, bgr: bool = True) -> dict[str, Tensor]:
    """Convert a checkpoint of the authors' PiMAE to this package's names and shapes.

    Args:
        state: their checkpoint's dictionary, or its `base_model`.
        bgr: their loader gives BGR images, standardised with RGB statistics. If True, the first and last image
            layers are changed so that our model does on RGB exactly what theirs does on those.

    Returns:
        A state dict for `PiMAE.load_state_dict`.

    Example:
        >>> weights = convert_authors_weights({"base_model": {"module.cls_token": torch.zeros(1, 1, 256)}})
        >>> weights["class_token"].shape
        torch.Size([256])
    """
    weights = {}
    for key, value in state.get("base_model", state).items():
        key = key.removeprefix("module.")
        if not _UNUSED.fullmatch(key):
            name = _rename(key)
            weights[name] = _reshape(name, value)
    if bgr and "image_embedding.content.weight" in weights:
        _swap_colours(weights)
    return weights


def _rename(key: str) -> str:
    part = next((part for part in _PARTS if f"{key}.".startswith(f"{part}.")), None)
    if part is None:
        raise ValueError(f"{key!r} is not a weight of the authors' PiMAE")
    name = _PARTS[part] + key.removeprefix(part)
    for theirs, ours in _IN_LAYERS.items():
        name = name.replace(theirs, ours)
    return name


def _reshape(name: str, value: Tensor) -> Tensor:
    if name.endswith(("_token", ".modality")):
        return value.flatten()
    return value.movedim(1, -1).flatten(1) if value.ndim > 2 else value  # convolutions become linear layers


def _swap_colours(weights: dict[str, Tensor]) -> None:
    """Either side's standardised pixel is the other's, flipped, times `scale` plus `shift`."""
    first, last = "image_embedding.content", "image_decoder.head"
    mean, std = torch.tensor([MEAN, STD], device=weights[f"{first}.weight"].device)
    scale, shift = std.flip(0) / std, (mean.flip(0) - mean) / std
    reading = weights[f"{first}.weight"].unflatten(1, (-1, 3))
    weights[f"{first}.weight"] = (reading * scale).flip(2).flatten(1)
    weights[f"{first}.bias"] = weights[f"{first}.bias"] + (reading * shift).sum((1, 2))
    if f"{last}.weight" in weights:
        writing = weights[f"{last}.weight"].unflatten(0, (-1, 3))
        weights[f"{last}.weight"] = (writing.flip(1) * scale[:, None]).flatten(0, 1)
        weights[f"{last}.bias"] = (weights[f"{last}.bias"].view(-1, 3).flip(1) * scale + shift).flatten()
