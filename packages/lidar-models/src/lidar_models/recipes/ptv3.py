"""Point Transformer V3's recipes."""

from typing import Any

from lidar_models.core.optimizer import SHORT_RUN, Optimizer
from lidar_models.models.ptv3 import PTv3
from lidar_models.tasks.segment.recipe import SegmentationRecipe
from lidar_models.transforms import Augmentation, View, Voting, VoxelSampling
from lidar_models.transforms.channels import COLORS, NORMALS, XYZ
from lidar_models.transforms.mixing import Mixing

_TURNS = tuple(View(turn=turn) for turn in (0, 90, 180, 270))
_SCALES = tuple(View(turn=turn, scale=scale) for turn in (0, 180) for scale in (0.9, 0.95, 1, 1.05, 1.1))
_TURNS_AND_SCALES = (*(View(turn=view.turn, scale=scale) for scale in (1, 0.95, 1.05) for view in _TURNS), _TURNS[2])

_ADAMW: dict[str, Any] = {"name": "adamw", "schedule": "one-cycle", "momentum": 0.95, "block_factor": 0.1}
_MOVES: dict[str, Any] = {"rotate_probability": 0.5, "scale": (0.9, 1.1), "jitter": 0.005}
_STEP: dict[str, Any] = {"batch_size": 12, "scans_per_pass": 3, "mix3d": 0.8, "precision": "16-mixed"}


def _outdoor(dataset: str, views: tuple[View, ...], **changes: Any) -> SegmentationRecipe:
    published = SegmentationRecipe(
        model=PTv3(),
        dataset=dataset,
        augmentation=Augmentation(**_MOVES),
        sampling=VoxelSampling(pick="random", max_points=None),
        optimizer=Optimizer(learning_rate=2e-3, weight_decay=5e-3, warmup_share=0.04, final_factor=1e-3, **_ADAMW),
        epochs=50,
        validations=50,
        tta=Voting(views=views, thinning=0.025),
        **_STEP,
    )
    return published.model_copy(update=changes)


def _indoor(
    dataset: str, model: PTv3, views: tuple[View, ...], elastic: tuple, epochs: int, **crop: Any
) -> SegmentationRecipe:
    return SegmentationRecipe(
        model=model,
        dataset=dataset,
        input_channels=XYZ + COLORS + NORMALS,
        recentre="floor centre",
        augmentation=Augmentation(tilt=180 / 64, elastic=elastic, color=True, **_MOVES),
        sampling=VoxelSampling(dropout=0.2, pick="random", crop="sphere", **crop),
        optimizer=Optimizer(learning_rate=6e-3, weight_decay=0.05, warmup_share=0.05, final_factor=1e-4, **_ADAMW),
        epochs=epochs,
        validations=100,
        tta=Voting(views=views),
        **_STEP,
    )


# For two CPU cores and a few dozen scans: convolution at the fine levels, attention at the coarse ones.
_SMALL = SegmentationRecipe(
    model=PTv3(
        voxel_size=0.15,
        encoder_channels=(32, 32, 64, 64, 128),
        encoder_heads=(2, 2, 4, 4, 8),
        encoder_blocks=(1, 1, 1, 2, 2),
        encoder_attention=(False, False, True, True, True),
        decoder_channels=(32, 32, 64, 64),
        decoder_heads=(2, 2, 4, 4),
        decoder_blocks=(1, 1, 1, 1),
        decoder_attention=(False, False, True, True),
        patch_size=128,
        mlp_ratio=2,
        drop_path=0.1,
        input_gains=(0.02, 0.02, 2.0, 8.0),
    ),
    augmentation=Augmentation(shift=0.03, intensity_gain=0.1),
    sampling=VoxelSampling(voxel_size=0.1, pick="random"),
    optimizer=SHORT_RUN,
    steps=900,
    batch_size=1,
    validations=3,
    keep="last",
    tta=Voting(views=_TURNS, thinning=0.15),
)

# Waymo's clouds are in the vehicle's frame. Of the top LiDAR's position, only its height survives a random turn.
_WAYMO_MIXING = Mixing(origin=(0, 0, 2.184))
_ROOMS: dict[str, Any] = {"voxel_size": 0.02, "xyz_features": False}
_CROPS = VoxelSampling(pick="random", crop="sphere", max_share=0.8, max_points=120_000)
_SCANNET = _indoor("scannet", PTv3(**_ROOMS), _TURNS_AND_SCALES, ((0.2, 0.4), (0.8, 1.6)), 800, max_points=102_400)

RECIPES = {
    "ptv3-semantickitti": _outdoor("semantickitti", _TURNS, sampling=_CROPS),
    "ptv3-nuscenes": _outdoor("nuscenes-lidarseg", _SCALES),
    "ptv3-waymo": _outdoor("waymo", _TURNS, mixing=_WAYMO_MIXING, clip=(-75.2, -75.2, -4.0, 75.2, 75.2, 2.0)),
    "ptv3-extreme-waymo": _outdoor("waymo", _TURNS, mixing=_WAYMO_MIXING, past_frames=2),
    "ptv3-scannet": _SCANNET,
    "ptv3-scannet200": _SCANNET.model_copy(update={"dataset": "scannet200"}),
    "ptv3-s3dis": _indoor(
        "s3dis", PTv3(rpe=True, patch_size=128, **_ROOMS), _SCALES, (), 3000, max_share=0.6, max_points=204_800
    ),
    "ptv3-semantickitti-small": _SMALL,
}
