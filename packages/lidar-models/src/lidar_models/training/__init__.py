"""Training, on Lightning."""

import copy
import json
import logging
import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning.pytorch.utilities.warnings import PossibleUserWarning
from torch import nn

from lidar_models.datasets import Dataset, DetectionDataset, open_dataset, task_of
from lidar_models.devices import available_devices, pick_device
from lidar_models.evaluation import check_classes
from lidar_models.files.saving import atomic, refuse_existing
from lidar_models.model import Model
from lidar_models.model_config import ModelSettings
from lidar_models.model_folder import assemble, load_model, read_config
from lidar_models.models import OwnNetwork
from lidar_models.progress import console
from lidar_models.recipes import Recipe, load_recipe
from lidar_models.training.batches import passes_per_step
from lidar_models.training.detection import DetectionTask
from lidar_models.training.pretraining import PretrainingTask
from lidar_models.training.run_folder import CHECKPOINT, RECIPE, AtomicCheckpoints, RunFolder
from lidar_models.training.segmentation import SegmentationTask
from lidar_models.training.semi import SemiSupervisedTask
from lidar_models.transfer import transfer_weights

MODULE_RECIPES = {
    "segment": "link-semantickitti-small",
    "detect": "link-centerpoint-kitti-small",
    "pretrain": "pimae-rgbd-small",
}
OWN_MODULES = {"detect": "a DetectionNetwork, with `loss` and `decode`", "pretrain": "one from create_model"}


def train(
    model: str | PathLike | Recipe | nn.Module,
    data: str | PathLike | Dataset | DetectionDataset,
    *,
    out: str | PathLike,
    recipe: str | PathLike | Recipe | None = None,
    settings: Mapping[str, Any] | None = None,
    resume: bool = False,
    stop_after: int | None = None,
    device: str | torch.device | None = None,
    devices: int = 1,
    workers: int | None = None,
) -> Model:
    """Train a model, keep it in the run folder `out`, and return the one kept.

    Args:
        model: a recipe or its name or file; a model from `create_model` or `load_model`; or any module whose
            `forward(points, batch)` returns logits (N, classes), or that is a `DetectionNetwork`.
        data: a folder in the recipe's layout, or a `Dataset` or `DetectionDataset`.
        recipe: how to train a module; by default its data's entry in `MODULE_RECIPES`, and for a folder a segmenter's.
        settings: changes to the recipe, such as `{"optimizer.learning_rate": 0.1}`.
        resume: go on from the last save in `out`.
        stop_after: save and stop at this step, to resume later.
        devices: how many GPUs, or CPU processes, share each step. The others rerun the calling script.
        workers: processes that read data; by default none on the CPU, and up to 8 for each GPU.
    """
    out, target = Path(out), pick_device(device)
    plan = _plan(model, data, recipe, settings)
    dataset = open_dataset(data, plan.dataset)

    torch.manual_seed(plan.seed)
    if not isinstance(model, Model):
        model = assemble(plan.config(plan.classes or dataset.classes), model if isinstance(model, nn.Module) else None)
    check_classes(model, dataset)
    if plan.init is not None and not (resume and (out / CHECKPOINT).exists()):
        source = load_model(plan.init, device="cpu", network=_own_network(model, plan.init))
        console.print(f"Took {len(transfer_weights(source, model))} tensors from {plan.init}")
    if workers is None:
        workers = 0 if target.type == "cpu" else min(8, (os.cpu_count() or 1) // max(devices, 1))
    segmentation = SegmentationTask if plan.semi.method == "supervised" else SemiSupervisedTask
    task = {"segment": segmentation, "detect": DetectionTask, "pretrain": PretrainingTask}[plan.task](
        model.train(), plan, dataset, workers
    )
    if not task.clips:
        raise ValueError(f"{data} has no scans in the split {plan.train_split!r}")

    with _quiet_lightning():
        trainer = _trainer(plan, out, target, devices, stop_after)
        if trainer.is_global_zero:
            _open_run(out, plan, task.records(), resume)
        task.prepare()
        trainer.fit_loop.epoch_loop.max_steps = min(task.steps, stop_after or task.steps)
        if trainer.is_global_zero:
            size = sum(value.numel() for value in model.parameters())
            console.print(
                f"Training {plan.model.name} ({size:,} parameters, {len(model.classes)} classes) on {target}: "
                f"{task.steps} steps of {plan.batch_size}, from {task.describe_data()}; "
                f"{len(task.val_clips)} to validate on"
            )
        saved = out / CHECKPOINT if resume and (out / CHECKPOINT).exists() else None
        trainer.fit(task, ckpt_path=saved, weights_only=True)
    return load_model(out, device=trainer.strategy.root_device, network=model.network)


def _plan(model: Any, data: Any, recipe: Any, settings: Mapping[str, Any] | None) -> Recipe:
    if not isinstance(model, nn.Module):
        if recipe is not None:
            raise ValueError("`recipe` goes with a module; with a recipe as the model, leave it out")
        return load_recipe(model, settings)
    if any(key.partition(".")[0] == "model" for key in settings or ()):
        raise ValueError("the model is already built, so `settings` cannot change it; give them to create_model")
    task = model.config.task if isinstance(model, Model) else task_of(data)
    plan = load_recipe(MODULE_RECIPES[task] if recipe is None else recipe, settings)
    if isinstance(model, Model) and plan.task != task:
        raise ValueError(f"the model's task is to {task}, but the recipe's is to {plan.task}")
    if isinstance(model, Model):
        return plan.model_copy(
            update={name: value for name, value in model.config if name in ModelSettings.model_fields}
        )
    if plan.task == "pretrain" or (plan.task == "detect" and not (hasattr(model, "loss") and hasattr(model, "decode"))):
        raise ValueError(f"a module to {plan.task} with must be " + OWN_MODULES[plan.task])
    return plan.model_copy(update={"model": OwnNetwork(class_name=type(model).__name__)})


def _own_network(model: Model, run: str) -> nn.Module | None:
    """A run of a user's module holds no code, so its weights go into a copy of this one."""
    return copy.deepcopy(model.network) if isinstance(read_config(Path(run)).model, OwnNetwork) else None


def _trainer(
    recipe: Recipe, out: Path, device: torch.device, devices: int, stop_after: int | None
) -> lightning.Trainer:
    first = device.index or 0
    if devices < 1 or (
        devices > 1 and device.type != "cpu" and f"cuda:{first + devices - 1}" not in available_devices()
    ):
        raise ValueError(f"cannot train on {devices} devices from {device}; there are {', '.join(available_devices())}")
    if stop_after is not None and stop_after < 1:
        raise ValueError(f"stop_after must be at least 1, but is {stop_after}")
    return lightning.Trainer(
        accelerator=device.type,
        devices=list(range(first, first + devices)) if device.type == "cuda" else devices,
        strategy="ddp" if devices > 1 else "auto",
        precision=recipe.precision,
        max_epochs=-1,
        gradient_clip_val=recipe.optimizer.max_gradient_norm,
        sync_batchnorm=recipe.sync_batch_norm and device.type == "cuda" and devices > 1,
        accumulate_grad_batches=passes_per_step(recipe, devices),
        callbacks=[RunFolder(out)],
        plugins=[AtomicCheckpoints()],
        default_root_dir=out,
        use_distributed_sampler=False,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )


def _open_run(out: Path, recipe: Recipe, records: Mapping[str, Any], resume: bool) -> None:
    if not resume:
        refuse_existing(out, "choose another --out, or pass --resume to go on with it")
        with atomic(out / RECIPE) as draft:
            draft.write_text(recipe.model_dump_json(indent=2) + "\n", encoding="utf-8")
        for name, content in records.items():
            with atomic(out / name) as draft:
                draft.write_text(json.dumps(content) + "\n", encoding="utf-8")
    elif not (out / RECIPE).exists():
        raise FileNotFoundError(f"{out} holds no run to resume")
    elif changed := [name for name, value in load_recipe(out / RECIPE) if value != getattr(recipe, name)]:
        raise ValueError(f"{out} was started with another {', '.join(changed)}; resume with the recipe {out / RECIPE}")
    elif changed := [name for name, content in records.items() if json.loads((out / name).read_bytes()) != content]:
        raise ValueError(f"the data no longer gives the {changed[0]} of {out}; resume with the scans it started on")


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    """Lightning's hints are about settings that the user of `train` does not hold."""
    logger = logging.getLogger("lightning.pytorch")
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", PossibleUserWarning)
            warnings.filterwarnings("ignore", category=FutureWarning, module="lightning")
            yield
    finally:
        logger.setLevel(level)
