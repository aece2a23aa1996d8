"""GroupFree3D's recipes."""

from typing import Any

from lidar_models.core.optimizer import SHORT_RUN, Optimizer
from lidar_models.models.groupfree3d import GroupFree3D
from lidar_models.models.groupfree3d.settings import LossWeights
from lidar_models.tasks.detect.recipe import DetectionRecipe
from lidar_models.transforms import Augmentation
from lidar_models.transforms.channels import XYZ

_ADAMW: dict[str, Any] = {"name": "adamw", "schedule": "drops", "warmup_steps": 0, "max_gradient_norm": 0.1}
_STEP: dict[str, Any] = {"input_channels": XYZ, "batch_size": 32, "scans_per_pass": 8}

_SUN = DetectionRecipe(
    model=GroupFree3D(size_templates=False, min_objectness=0, weights=LossWeights(sampling=2, objectness=4)),
    dataset="sunrgbd",
    augmentation=Augmentation(max_turn=30, scale=(0.85, 1.15), flip="x"),
    optimizer=Optimizer(
        learning_rate=4e-3, factors={"decoder": 0.05}, weight_decay=1e-8, drops=(0.7, 0.8, 0.9), **_ADAMW
    ),
    epochs=600,
    **_STEP,
)
_SCANNET = DetectionRecipe(
    model=GroupFree3D(points=50_000, heading_bins=1, min_objectness=0, deltas=(0.04, 1 / 9, 1)),
    dataset="scannet-boxes",
    augmentation=Augmentation(max_turn=5, scale=(1, 1)),
    optimizer=Optimizer(learning_rate=6e-3, factors={"decoder": 0.1}, weight_decay=5e-4, drops=(0.7, 0.85), **_ADAMW),
    epochs=400,
    **_STEP,
)
# For two CPU cores. Its encoder takes the weights of `pimae-rgbd-small`.
_SMALL_MODEL = GroupFree3D(
    points=4096, centres=(768, 384, 96), radii=(0.25, 0.5, 1.1), neighbours=(12, 12, 16),
    group_channels=((32, 32), (64, 64), (64, 64)), width=64, encoder_depth=2, encoder_width=64, queries=48,
    decoder_depth=2, decoder_heads=4, decoder_hidden=128, dropout=0, deltas=(0.1, 0.5, 0.2),
    weights=LossWeights(sampling=40, objectness=20, regression=5),
)  # fmt: skip
_SMALL: dict[str, Any] = {"model": _SMALL_MODEL, "optimizer": SHORT_RUN, "steps": 1500, "batch_size": 4}

RECIPES = {
    "groupfree3d-sunrgbd": _SUN,
    "groupfree3d-scannet": _SCANNET,
    "groupfree3d-sunrgbd-small": _SUN.model_copy(update=_SMALL | {"validations": 3, "keep": "last"}),
}
