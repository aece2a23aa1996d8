"""LaserMix's recipes, at 10% of the labels."""

from typing import Any

from lidar_models.core.optimizer import SHORT_RUN, Optimizer
from lidar_models.models.base import Architecture
from lidar_models.models.cylinder3d import Cylinder3D
from lidar_models.models.fidnet import FIDNet
from lidar_models.tasks.segment.recipe import SegmentationRecipe, SemiSupervision
from lidar_models.transforms import Augmentation, VoxelSampling
from lidar_models.transforms.channels import INTENSITY, RING, XYZ
from lidar_models.transforms.mixing import Mixing

_CYCLE: dict[str, Any] = {"name": "adamw", "schedule": "one-cycle", "momentum": 0.95, "weight_decay": 0.01}
_CYCLE |= {"warmup_share": 0.2, "max_gradient_norm": 10}


def _published(model: Architecture, dataset: str) -> SegmentationRecipe:
    """Cylinder3D's. FIDNet's was not released, so it gets the same at the rate of the authors' supervised one."""
    kitti, voxels = dataset != "nuscenes-lidarseg", isinstance(model, Cylinder3D)
    threshold, consistency = (0.9, 250) if kitti else (0.95, 500)
    return SegmentationRecipe(
        model=model,
        dataset=dataset,
        input_channels=XYZ + INTENSITY + (() if kitti or voxels else RING),
        augmentation=Augmentation(max_turn=45, shift=0.1),
        sampling=VoxelSampling(max_points=None),
        mixing=Mixing(areas=(4, 5, 6, 7, 8), pitch_degrees=(-25, 3)) if kitti else Mixing(pitch_degrees=(-30, 10)),
        semi=SemiSupervision(method="lasermix", label_share=0.1, threshold=threshold, consistency_weight=consistency),
        lovasz_weight=3 if kitti else 2,
        optimizer=Optimizer(learning_rate=1e-3 if voxels else 1e-2, **_CYCLE),
        steps=45_000 if kitti else 80_000,
        batch_size=8,
    )


def _small(model: Architecture) -> SegmentationRecipe:
    """For two CPU cores and a few dozen scans."""
    recipe = _published(model, "semantickitti")
    changes = {"optimizer": SHORT_RUN, "sampling": VoxelSampling(max_points=16_000), "steps": 600, "batch_size": 1}
    changes |= {"augmentation": Augmentation(shift=0.03, intensity_gain=0.1)}
    # In a short run the published EMA teacher lags far behind, and is seldom sure enough to give a label.
    changes["semi"] = recipe.semi.model_copy(update={"decay": 0.95, "consistency_weight": 25.0, "threshold": 0.6})
    return recipe.model_copy(update=changes | {"validations": 3, "keep": "last"})


_FIDNETS = {"semantickitti": FIDNet(), "scribblekitti": FIDNet()}
_FIDNETS["nuscenes-lidarseg"] = FIDNet(height=32, width=1920, pitch_degrees=(-30, 10))

_SMALL_FIDNET = FIDNet(height=32, width=256, stem_channels=(32,), channels=32, blocks=(1, 1, 1, 1), head_channels=(32,))
_SMALL_CYLINDER3D = Cylinder3D(grid=(64, 90, 12), point_channels=(32, 32), channels=(16, 16, 32, 32))

RECIPES = {
    f"lasermix-{model.name}-{dataset.removesuffix('-lidarseg')}": _published(model, dataset)
    for dataset, fidnet in _FIDNETS.items()
    for model in (fidnet, Cylinder3D())
} | {f"lasermix-{model.name}-semantickitti-small": _small(model) for model in (_SMALL_FIDNET, _SMALL_CYLINDER3D)}
