"""3DETR's recipes."""

from lidar_models.core.optimizer import SHORT_RUN, Optimizer
from lidar_models.models.detr3d import DETR3D
from lidar_models.models.detr3d.settings import Costs, LossWeights
from lidar_models.tasks.detect.recipe import DetectionRecipe
from lidar_models.transforms import Augmentation
from lidar_models.transforms.channels import XYZ


def _published(dataset: str, model: DETR3D, augmentation: Augmentation, rate: float) -> DetectionRecipe:
    optimizer = Optimizer(name="adamw", learning_rate=rate, weight_decay=0.1, max_gradient_norm=0.1, warmup_epochs=9)
    return DetectionRecipe(
        model=model,
        dataset=dataset,
        input_channels=XYZ,
        augmentation=augmentation,
        cuboid_crop=0.6,
        optimizer=optimizer,
        epochs=1080,
        scans_per_pass=8,
        validations=108,
    )


def _small(recipe: DetectionRecipe) -> DetectionRecipe:
    """For two CPU cores. Its encoder takes the weights of `pimae-rgbd-small`."""
    network = {"points": 4096, "tokens": 384, "radius": 0.3, "neighbours": 16, "group_channels": (32,), "width": 64}
    network |= {"encoder_depth": 2, "queries": 96, "decoder_depth": 3, "decoder_hidden": 128}
    network |= {"dropout": 0, "head_dropout": 0, "local_attention": True, "reach": 1.5, "size_scale": 4, "matches": 3}
    weights = recipe.model.weights.model_copy(update={"center": 10, "size": 4, "heading_bin": 0.2})  # type: ignore[attr-defined]
    model = recipe.model.model_copy(update=network | {"weights": weights, "costs": Costs(objectness=0, center=10)})
    changes = {"model": model, "optimizer": SHORT_RUN, "cuboid_crop": None, "steps": 1500, "batch_size": 4}
    return recipe.model_copy(update=changes | {"validations": 3, "keep": "last"})


_SUN = _published("sunrgbd", DETR3D(), Augmentation(max_turn=30, scale=(0.85, 1.15), flip="x"), 7e-4)
_SCANNET_MODEL = DETR3D(
    points=40_000,
    queries=256,
    heading_bins=1,
    costs=Costs(objectness=0, center=0, giou=2),
    weights=LossWeights(background=0.25, giou=1),
)
_SCANNET = _published("scannet-boxes", _SCANNET_MODEL, Augmentation(max_turn=5, scale=(1, 1)), 5e-4)

RECIPES = {"3detr-sunrgbd": _SUN, "3detr-scannet": _SCANNET, "3detr-sunrgbd-small": _small(_SUN)}
