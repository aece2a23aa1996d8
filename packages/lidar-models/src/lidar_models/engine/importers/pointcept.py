"""The names and layouts of Pointcept's PTv3 checkpoints."""

import re
from typing import Any

from lidar_models.core.recipe import Recipe
from lidar_models.engine.importers.checkpoint import Checkpoint, Weights
from lidar_models.models.pretrained import renamed
from lidar_models.models.ptv3 import PTv3

GENERATION_NEEDED = (
    "Pointcept's releases store the same weight names but compute differently, so name the one that trained this "
    "checkpoint. All released weights are v1.5.1: pass --generation v1.5.1. For your own runs it may also be v1.5.2 "
    "(the standalone model too) or v1.6 (and later)"
)
_STEM = "backbone.embedding.stem.conv.weight"
_RENAMES = {
    r"^backbone\.": "",
    r"^seg_head": "head",
    r"^embedding\.stem\.conv": "stem",
    r"^embedding\.stem\.norm": "stem_norm.norm",
    r"^enc\.enc(\d+)\.down": lambda match: f"pools.{int(match[1]) - 1}",
    r"^dec\.dec(\d+)\.up": r"unpools.\1",
    r"^(enc|dec)\.\1(\d+)\.block": r"\1oder.\2.blocks.",
    r"\.norm\.0\.": ".norm.",
    r"\.proj\.0": ".proj",
    r"\.proj\.1": ".norm",
    r"\.proj_skip\.0": ".skip_proj",
    r"\.proj_skip\.1": ".skip_norm",
    r"\.cpe\.0": ".xcpe.conv",
    r"\.cpe\.1": ".xcpe.linear",
    r"\.cpe\.2": ".xcpe.norm",
    r"\.norm1\.0": ".attention_norm",
    r"\.norm2\.0": ".mlp_norm",
    r"\.attn": ".attention",
    r"\.rpe\.rpe_table": ".position_table",
    r"\.mlp\.0\.fc1": ".mlp.0",
    r"\.mlp\.0\.fc2": ".mlp.2",
}


def read_settings(recipe: Recipe, checkpoint: Checkpoint) -> dict[str, Any]:
    weights = checkpoint.weights
    if _STEM not in weights:
        raise ValueError(f"not a PTv3 segmentation checkpoint, as it has no {_STEM}")
    has_several_norms = any(re.search(r"\.norm\.\d\.", name) for name in weights if ".stem." in name)
    if has_several_norms or "embedding_table.weight" in weights:
        raise ValueError(
            "a multi-dataset (PPT) checkpoint, with norms for each data set; those cannot be imported, "
            "so take one that was trained on a single data set"
        )
    assert isinstance(recipe.model, PTv3)
    return {"signed_colors": recipe.model.generation != "v1.6"}


def convert(recipe: Recipe, weights: Weights) -> Weights:
    return {f"backbone.{name}": value for name, value in convert_weights(weights).items()}


def convert_weights(weights: Weights) -> Weights:
    """The state of a `PointTransformerV3`."""
    converted = {}
    for name, value in weights.items():
        if name == _STEM and value.shape[:3] == (5, 5, 5):  # spconv 2.1 stores only this one as (k, k, k, out, in)
            value = value.transpose(3, 4)
        elif value.ndim == 5:
            value = value.permute(1, 2, 3, 4, 0)
        converted[renamed(name, _RENAMES)] = value
    return converted
