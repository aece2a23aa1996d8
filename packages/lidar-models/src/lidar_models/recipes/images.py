"""The recipes of PiMAE's transfers to images: DETR, MonoDETR and few-shot classification."""

from typing import Any

from lidar_models.core.optimizer import SHORT_RUN, Optimizer
from lidar_models.core.recipe import Recipe
from lidar_models.models.detr2d import DETR
from lidar_models.models.few_shot import FewShot
from lidar_models.models.monodetr import MonoDETR
from lidar_models.models.resnet import ResNet
from lidar_models.tasks.classify.task import ClassificationRecipe
from lidar_models.tasks.detect_2d.task import Detection2DRecipe
from lidar_models.tasks.detect_mono.task import MonoDetectionRecipe
from lidar_models.transforms.images import ImageAugmentation

_ADAMW: dict[str, Any] = {"name": "adamw", "schedule": "drops", "warmup_steps": 0, "weight_decay": 1e-4}

_DETR = Detection2DRecipe(
    model=DETR(),
    dataset="coco",
    image_augmentation=ImageAugmentation(short_sides=(480, 800)),
    optimizer=Optimizer(
        learning_rate=9e-5, factors={"backbone": 0.1}, max_gradient_norm=0.01, drops=(2 / 3, 8 / 9), **_ADAMW
    ),
    steps=90_000,
    batch_size=32,
    scans_per_pass=4,
)
# Ours: the authors' DETR, as trained on COCO, to be tuned for other classes.
_COCO_DETR = DETR(weights="facebook/detr-resnet-50", heads=8, encoder_hidden=2048)
_TUNING = _DETR.optimizer.model_copy(update={"max_gradient_norm": 0.1})
_TUNED_DETR = _DETR.model_copy(update={"model": _COCO_DETR, "optimizer": _TUNING, "steps": 10_000, "batch_size": 8})
_MONODETR = MonoDetectionRecipe(
    model=MonoDETR(),
    dataset="kitti-images",
    classes=("Car",),
    image_augmentation=ImageAugmentation(zoom=0.05, shift=0.05, color=0.3),
    optimizer=Optimizer(learning_rate=2e-4, decay_vectors=False, drops=(125 / 195, 165 / 195), **_ADAMW),
    epochs=195,
    batch_size=16,
    scans_per_pass=8,
    validations=39,
)


def _few_shot(dataset: str) -> Recipe:
    """Ours, since the authors give no settings."""
    return ClassificationRecipe(
        model=FewShot(),
        dataset=dataset,
        image_augmentation=ImageAugmentation(zoom=0.3, shift=0.12, color=0.3),
        optimizer=Optimizer(
            name="adamw", learning_rate=5e-4, weight_decay=0.05, decay_vectors=False, warmup_epochs=5, warmup_limit=0.1
        ),
        epochs=100,
        batch_size=128,
        scans_per_pass=128,
    )


def _small(
    recipe: Recipe, model: Any, steps: int, batch_size: int, augmentation: ImageAugmentation, rate: float
) -> Recipe:
    """For two CPU cores, with no download. It takes the weights of `pimae-rgbd-small`."""
    changes = {"model": model, "steps": steps, "batch_size": batch_size, "scans_per_pass": batch_size, "keep": "last"}
    changes |= {"optimizer": SHORT_RUN.model_copy(update={"learning_rate": rate}), "image_augmentation": augmentation}
    return recipe.model_copy(update=changes | {"validations": 3, "freeze_norms_from": 0.6})


def _thin_resnet(*widths: int) -> ResNet:
    return ResNet(stem=16, widths=widths, depths=(1,) * len(widths), bottleneck=False, weights=None)


_SMALL_DETR = DETR(
    backbone=_thin_resnet(16, 32, 64), short_side=128, long_side=416, width=64, encoder_depth=2, encoder_hidden=256,
    decoder_heads=4, decoder_depth=3, decoder_hidden=128, queries=20, dropout=0,
)  # fmt: skip
_SMALL_MONODETR = MonoDETR(
    backbone=_thin_resnet(16, 32, 64, 64), image_size=(128, 416), width=64, dropout=0, depth_bins=40,
    depth_encoder_depth=1, encoder_depth=0, decoder_depth=2, decoder_heads=4, hidden=128, queries=20,
)  # fmt: skip
_SMALL_FEW_SHOT = FewShot(image_size=32, patch_size=4, width=64, dropout=0, specific_depth=1, shared_depth=1)
_JITTER = ImageAugmentation(flip=False, zoom=0.15, shift=0.08, color=0.2)

RECIPES = {
    "detr-scannet": _DETR,
    "detr-coco": _TUNED_DETR,
    "detr-scannet-small": _small(_DETR, _SMALL_DETR, 1500, 4, ImageAugmentation(), 0.003),
    "monodetr-kitti": _MONODETR,
    "monodetr-kitti-small": _small(_MONODETR, _SMALL_MONODETR, 3500, 2, ImageAugmentation(), 0.003),
    **{f"few-shot-{name}": _few_shot(name) for name in ("cifar-fs", "fc100", "miniimagenet", "folders")},
    "few-shot-folders-small": _small(_few_shot("folders"), _SMALL_FEW_SHOT, 1500, 32, _JITTER, 0.004),
}
