"""LinK's recipes."""

from lidar_models.core.optimizer import Optimizer
from lidar_models.models.link import LinKEncoderOnly, LinKUNet, MinkUNet
from lidar_models.tasks.segment.recipe import SegmentationRecipe
from lidar_models.transforms import Augmentation, VoxelSampling


def _small(model: MinkUNet) -> SegmentationRecipe:
    """For two CPU cores and a few dozen scans."""
    gains = 0.02, 0.02, 2.0, 8.0  # in a short run, x and y would drown the height and intensity that tell ground apart
    return SegmentationRecipe(
        model=model.model_copy(update={"channels": 32, "voxel_size": 0.15, "input_gains": gains}),
        augmentation=Augmentation(shift=0.03, intensity_gain=0.1),
        sampling=VoxelSampling(voxel_size=0.1),
        optimizer=Optimizer(name="adamw", learning_rate=0.01, weight_decay=0.2, warmup_steps=50, warmup_limit=0.1),
        steps=1100,
        batch_size=1,
        validations=3,
        keep="last",
    )


RECIPES = {
    "link-semantickitti": SegmentationRecipe(model=LinKUNet()),
    "link-cos-semantickitti": SegmentationRecipe(model=LinKUNet(kernel="cos", block_range=3, block_size=7, groups=2)),
    "link-encoder-semantickitti": SegmentationRecipe(model=LinKEncoderOnly()),
    "link-encoder-cos-semantickitti": SegmentationRecipe(
        model=LinKEncoderOnly(kernel="cos", block_range=3, block_size=5, groups=2)
    ),
    "minkunet-semantickitti": SegmentationRecipe(model=MinkUNet()),
    "link-semantickitti-small": _small(LinKUNet()),
    "link-encoder-semantickitti-small": _small(LinKEncoderOnly()),
    "minkunet-semantickitti-small": _small(MinkUNet()),
}
