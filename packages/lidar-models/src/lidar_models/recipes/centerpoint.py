"""The recipes of LinK's detector and its CenterPoint baseline."""

from typing import Any

from lidar_models.core.optimizer import SHORT_RUN, Optimizer
from lidar_models.models.centerpoint import CenterPoint
from lidar_models.tasks.detect.recipe import DetectionRecipe
from lidar_models.transforms import Augmentation, View, Voting
from lidar_models.transforms.channels import INTENSITY, TIME, XYZ
from lidar_models.transforms.gt_sampling import GTSampling

_GT_SAMPLES = {
    "car": 2, "truck": 3, "construction_vehicle": 7, "bus": 4, "trailer": 6, "barrier": 2, "motorcycle": 6,
    "bicycle": 6, "pedestrian": 2, "traffic_cone": 2,
}  # fmt: skip

_NUSCENES = DetectionRecipe(
    model=CenterPoint(),
    dataset="nuscenes",
    input_channels=XYZ + INTENSITY + TIME,
    intensity_scale=255,
    past_frames=9,
    augmentation=Augmentation(max_turn=45, scale=(0.9, 1.1), shift=0.5),
    pasting=GTSampling(up_to=_GT_SAMPLES),
    balance_classes=True,  # CBGS
    optimizer=Optimizer(
        name="adamw",
        schedule="one-cycle",
        learning_rate=1e-3,
        momentum=0.95,
        second_momentum=0.99,
        weight_decay=0.01,
        max_gradient_norm=35,
        warmup_share=0.4,
        final_factor=1e-5,
    ),
    epochs=20,
    validations=4,
    keep="last",
    sync_batch_norm=True,
    tta=Voting(
        views=tuple(View(turn=turn) for turn in (0, 6.25, -6.25, 12.5, -12.5, 25, -25)),
        class_iou={"traffic_cone": 0.05, "bicycle": 0.15, "bus": 0.25},
    ),
)


def _front_view(dataset: str, model: CenterPoint, up_to: dict[str, int]) -> DetectionRecipe:
    """Ours: the nuScenes recipe on single scans of what a camera sees."""
    changes: dict[str, Any] = {"model": model, "dataset": dataset, "epochs": 80, "balance_classes": False}
    changes |= {"input_channels": XYZ + INTENSITY, "intensity_scale": 1.0, "past_frames": 0}
    changes |= {"augmentation": Augmentation(max_turn=45, flip="y"), "pasting": GTSampling(up_to=up_to)}
    return _NUSCENES.model_copy(update=changes | {"tta": Voting(views=_NUSCENES.tta.views)})


def _small(recipe: DetectionRecipe, steps: int, network: dict[str, Any], **changes: Any) -> DetectionRecipe:
    """For two CPU cores: coarser voxels, three narrow stages and one task."""
    changes |= {"model": recipe.model.model_copy(update=_SMALL | network), "optimizer": SHORT_RUN}
    return recipe.model_copy(update=changes | {"steps": steps, "batch_size": 1, "validations": 3})


_SMALL: dict[str, Any] = {
    "stage_channels": (16, 32, 32), "stage_blocks": (0, 1, 1), "link": (False, False, True), "neck_channels": (32, 64),
    "neck_depth": (2, 3), "neck_out_channels": 32, "head_channels": 32, "branch_channels": 16, "single_task": True,
    "max_kept": 300, "min_score": 0.05,
}  # fmt: skip
_FRONT = CenterPoint(bounds=(0, -40, -3, 80, 40, 1), voxel_edges=(0.05, 0.05, 0.1), velocity=False)
_KITTI = _front_view("kitti", _FRONT, {"Car": 15, "Pedestrian": 10, "Cyclist": 10})
_SIMULATED = _front_view("simulated", _FRONT, {"vehicle": 25, "pedestrian": 4, "bike": 3})
_GENTLE = Augmentation(max_turn=10, flip="y")
_SMALL_FRONT = {"voxel_edges": (0.15625, 0.15625, 0.16), "input_gains": (0.02, 0.02, 1, 1)}
_SMALL_ROUND = {"voxel_edges": (0.2, 0.2, 0.2), "input_gains": (0.02, 0.02, 1, 0.02, 2)}
_SMALL_ROUND |= {"bounds": (-51.2, -51.2, -3, 51.2, 51.2, 2)}

RECIPES = {
    "link-centerpoint-nuscenes": _NUSCENES,
    "centerpoint-nuscenes": _NUSCENES.model_copy(update={"model": CenterPoint(link=False)}),
    "link-centerpoint-kitti": _KITTI,
    "link-centerpoint-simulated": _SIMULATED,
    "link-centerpoint-nuscenes-small": _small(_NUSCENES, 1500, _SMALL_ROUND, past_frames=2),
    "link-centerpoint-kitti-small": _small(_KITTI, 2000, _SMALL_FRONT, augmentation=_GENTLE),
    "link-centerpoint-simulated-small": _small(_SIMULATED, 2000, _SMALL_FRONT, augmentation=_GENTLE),
}
