"""LaserNet's recipes."""

from typing import Any

from lidar_models.core.optimizer import SHORT_RUN, Optimizer
from lidar_models.models.lasernet import LaserNet
from lidar_models.tasks.detect.recipe import DetectionRecipe
from lidar_models.transforms import Augmentation
from lidar_models.transforms.channels import INTENSITY, RING, XYZ

# Mirrors and sideways shifts of the range image.
_FRONT = Augmentation(max_turn=4, scale=(1, 1), flip="y")
_ALL_ROUND: dict[str, Any] = {"sensor": "hdl32e", "width": 1024, "azimuth_degrees": (-180, 180)}


def _full(dataset: str, model: LaserNet, augmentation: Augmentation = _FRONT, **changes: Any) -> DetectionRecipe:
    """The paper's run on KITTI: Adam at 0.002, times 0.99 every 150 steps."""
    decay: dict[str, Any] = {"schedule": "exponential", "warmup_steps": 0, "final_factor": 0.99 ** (50_000 / 150)}
    return DetectionRecipe(
        model=model,
        dataset=dataset,
        input_channels=XYZ + INTENSITY + RING,
        augmentation=augmentation,
        optimizer=Optimizer(name="adamw", learning_rate=0.002, weight_decay=0, **decay),
        steps=50_000,
        batch_size=12,
        scans_per_pass=12,
        **changes,
    )


def _small(recipe: DetectionRecipe, top_beams: int | None = None) -> DetectionRecipe:
    """For two CPU cores: narrow and shallow. An HDL-64E's lower 32 beams see little but the road."""
    network = {"channels": (32, 32, 32), "blocks": 2, "aggregator_blocks": 1, "components": {}, "top_beams": top_beams}
    changes = {"model": recipe.model.model_copy(update=network), "optimizer": SHORT_RUN, "steps": 3000, "batch_size": 1}
    return recipe.model_copy(update=changes | {"validations": 3, "keep": "last", "freeze_norms_from": 0.6})


_KITTI = _full("kitti", LaserNet(), classes=("Car",))
_SIMULATED = _full("simulated", LaserNet(max_range=80, components={"vehicle": 3}))
_NUSCENES = _full("nuscenes", LaserNet(components={"car": 3}, **_ALL_ROUND), Augmentation(scale=(1, 1)))

RECIPES = {
    "lasernet-kitti": _KITTI,
    "lasernet-simulated": _SIMULATED,
    "lasernet-nuscenes": _NUSCENES,
    "lasernet-kitti-small": _small(_KITTI, 32),
    "lasernet-simulated-small": _small(_SIMULATED, 32),
    "lasernet-nuscenes-small": _small(_NUSCENES),
}
