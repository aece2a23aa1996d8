"""Training, on Lightning."""

import logging
import os
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.warnings import PossibleUserWarning
from torch import nn

from lidar_models.datasets import Dataset, DetectionDataset
from lidar_models.files.saving import save
from lidar_models.predictors.base import Model
from lidar_models.predictors.folder import load_model
from lidar_models.ranks import launcher, machines
from lidar_models.recipes import Recipe
from lidar_models.support.devices import available_devices, pick_device
from lidar_models.support.progress import console
from lidar_models.training.batches import passes_per_step
from lidar_models.training.detection import DetectionLearner
from lidar_models.training.images import ClassLearner, RectangleLearner, SightLearner
from lidar_models.training.learner import Learner
from lidar_models.training.planning import make_plan, start_from
from lidar_models.training.pretraining import PretrainingLearner
from lidar_models.training.resuming import CHECKPOINT, saved_step
from lidar_models.training.run_folder import TAKEN, PlainCheckpoints, RunFolder, open_run
from lidar_models.training.segmentation import SegmentationLearner
from lidar_models.training.semi import SemiSupervisedLearner

LEARNERS: dict[str, type[Learner]] = {
    "segment": SegmentationLearner,
    "detect": DetectionLearner,
    "pretrain": PretrainingLearner,
    "detect-2d": RectangleLearner,
    "detect-mono": SightLearner,
    "classify": ClassLearner,
}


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
        data: a folder in the recipe's layout or of your own files, or a `Dataset` or `DetectionDataset`.
        recipe: how to train a module; by default its task's entry in `MODULE_RECIPES`.
        settings: changes to the recipe, such as `{"optimizer.learning_rate": 0.1}`.
        resume: go on from the last save in `out`.
        stop_after: save and stop at this step, to resume later.
        devices: how many GPUs, or CPU processes, share each step. The others rerun the calling script.
            Under torchrun or SLURM, the launcher decides.
        workers: processes that read data; by default none on the CPU, and up to 8 for each GPU.
    """
    out, target, cluster = Path(out), pick_device(device), launcher()
    is_fresh = not isinstance(model, nn.Module)
    step = saved_step(out) if resume else None
    saved = None if step is None else out / CHECKPOINT
    plan, dataset, model, notes = make_plan(model, data, recipe, settings or {}, None if step is None else out)
    if is_fresh and saved is None:
        notes += plan.model.load_published(model.network, model.classes)
    if moved := start_from(plan.init, model) if plan.init is not None and saved is None else []:
        notes.append(
            f"Took {len(moved)} of the {len(model.network.state_dict())} tensors from {plan.init}; {TAKEN} lists them"
        )
    with _quiet_lightning(), tempfile.TemporaryDirectory(prefix="lidar-models-") as scratch, ExitStack() as held:
        trainer = _trainer(plan, out, target, devices, cluster, stop_after)
        if workers is None:
            workers = 0 if target.type == "cpu" else min(8, (os.cpu_count() or 1) // trainer.num_devices)
        kind = LEARNERS[plan.task] if plan.semi.method == "supervised" else SemiSupervisedLearner
        learner = kind(model.train(), plan, dataset, workers)
        if not learner.clips:
            raise ValueError(f"{data} has no scans in the split {plan.train_split!r}")
        if trainer.is_global_zero:
            for note in notes:
                console.print(note)
            held.enter_context(open_run(out, plan.model_dump_json(indent=2), learner.records(), step))
            if moved:
                save(out / TAKEN, "".join(f"{name}\n" for name in moved))
        learner.prepare(Path(scratch))
        trainer.fit_loop.epoch_loop.max_steps = min(learner.steps, stop_after or learner.steps)
        if trainer.is_global_zero:
            size = sum(value.numel() for value in model.parameters())
            console.print(
                f"Training {plan.model.name} ({size:,} parameters, {len(model.classes)} classes) on {target}: "
                f"{learner.steps} steps of {plan.batch_size}, from {learner.describe_data()}; "
                f"{len(learner.val_clips)} to validate on"
            )
        trainer.fit(learner, ckpt_path=saved, weights_only=True)
        trainer.strategy.barrier()  # the first rank has saved the model
    return load_model(out, device=trainer.strategy.root_device, network=model.network)


def _trainer(
    recipe: Recipe, out: Path, device: torch.device, devices: int, cluster: Any, stop_after: int | None
) -> lightning.Trainer:
    first, nodes = device.index or 0, 1 if cluster is None else machines(cluster)
    if cluster is not None:
        if devices not in (1, cluster.world_size() // nodes):
            raise ValueError(
                f"the launcher started {cluster.world_size() // nodes} processes here; leave out --devices"
            )
        devices = cluster.world_size() // nodes
    if devices < 1 or (
        devices > 1 and device.type != "cpu" and f"cuda:{first + devices - 1}" not in available_devices()
    ):
        raise ValueError(f"cannot train on {devices} devices from {device}; there are {', '.join(available_devices())}")
    if stop_after is not None and stop_after < 1:
        raise ValueError(f"stop_after must be at least 1, but is {stop_after}")
    return lightning.Trainer(
        accelerator=device.type,
        devices=list(range(first, first + devices)) if device.type == "cuda" else devices,
        strategy="ddp" if devices * nodes > 1 else "auto",
        num_nodes=nodes,
        precision=recipe.precision,
        max_epochs=-1,
        gradient_clip_val=recipe.optimizer.max_gradient_norm,
        sync_batchnorm=recipe.sync_batch_norm and device.type == "cuda" and devices * nodes > 1,
        accumulate_grad_batches=passes_per_step(recipe, devices * nodes),
        callbacks=[RunFolder(out)],
        plugins=[PlainCheckpoints(), cluster or LightningEnvironment()],
        default_root_dir=out,
        use_distributed_sampler=False,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )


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
