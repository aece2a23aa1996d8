"""PiMAE's pre-training recipes."""

from lidar_models.core.optimizer import SHORT_RUN, Optimizer
from lidar_models.models.pimae import PiMAE
from lidar_models.tasks.pretrain.recipe import PretrainingRecipe
from lidar_models.transforms import Augmentation
from lidar_models.transforms.channels import XYZ

_PUBLISHED = PretrainingRecipe(
    model=PiMAE(),
    dataset="rgbd",
    input_channels=XYZ,
    augmentation=Augmentation(rotate=False, scale=(1, 1), flip=False),
    optimizer=Optimizer(name="adamw", learning_rate=1e-3, weight_decay=0.05, decay_vectors=False, warmup_epochs=15),
    epochs=400,
    batch_size=256,
    scans_per_pass=128,
    validations=8,
    keep="last",
)

# For two CPU cores and a dozen frames, which need strong augmentation.
_SMALL_MODEL = PiMAE(
    points=2048, samples=1024, groups=64, group_size=16, image_size=(48, 64), patch_size=4, width=64, specific_depth=1,
    shared_depth=1, decoder_width=64, decoder_heads=4, specific_decoder_depth=1, dropout=0, drop_path=0,
)  # fmt: skip
_SMALL = _PUBLISHED.model_copy(
    update={
        "model": _SMALL_MODEL,
        "augmentation": Augmentation(max_turn=30, scale=(0.7, 1.4), flip="x", shift=0.3, color=True),
        "image_crop": 0.5,
        "point_loss_weight": 30.0,  # in m², it is so small that a short run would learn only the image
        "optimizer": SHORT_RUN,
        "steps": 2000,
        "batch_size": 4,
        "validations": 2,
    }
)

RECIPES = {"pimae-sunrgbd": _PUBLISHED, "pimae-rgbd-small": _SMALL}
