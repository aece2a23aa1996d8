"""Training, on Lightning."""

import logging
import os
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning.pytorch.callbacks import Callback, Checkpoint
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.warnings import PossibleUserWarning
from torch import nn

from lidar_models.core.batches import passes_per_step
from lidar_models.core.learner import Learner
from lidar_models.core.model import Model
from lidar_models.core.recipe import Recipe
from lidar_models.datasets import Dataset, DetectionDataset
from lidar_models.engine.callbacks import PlainCheckpoints, RunFolder
from lidar_models.engine.lightning_module import TrainingModule
from lidar_models.engine.model_folder import load_model
from lidar_models.engine.planning import Plan, load_starting_weights, make_plan
from lidar_models.engine.resuming import CHECKPOINT, data_records, saved_step
from lidar_models.engine.run_folder import TAKEN, open_run
from lidar_models.files.saving import save
from lidar_models.ranks import launcher, machines
from lidar_models.support.devices import available_devices, pick_device
from lidar_models.support.progress import console
from lidar_models.tasks import TASKS


def train(
    model: str | PathLike | Recipe | nn.Module,
    data: str | PathLike | Dataset | DetectionDataset,
    *,
    out: str | PathLike,
    recipe: str | PathLike | Recipe | None = None,
    network: Callable[..., nn.Module] | str | None = None,
    settings: Mapping[str, Any] | None = None,
    resume: bool = False,
    stop_after: int | None = None,
    device: str | torch.device | None = None,
    devices: int = 1,
    workers: int | None = None,
    logger: Logger | Sequence[Logger] = (),
    callbacks: Callback | Sequence[Callback] = (),
) -> Model:
    """Train a model, and keep it in a run folder.

    Args:
        model: a recipe or its name or file; a model from `create_model` or `load_model`; or any module whose
            `forward(points, batch)` returns logits (N, classes), or that is a `DetectionNetwork`.
        data: a folder in the recipe's layout or of your own files, or a `Dataset` or `DetectionDataset`.
        out: the run folder to make.
        recipe: how to train a module; by default a small recipe of its task.
        network: a class, or "module:Class", to take the place of the recipe's network. It is built as
            `Class(in_channels, classes, **the model.* settings)`.
        settings: changes to the recipe, such as `{"optimizer.learning_rate": 0.1}`.
        resume: go on from the last save in `out`.
        stop_after: save and stop at this step, to resume later.
        device: "cpu", "cuda", "cuda:1" or "mps"; by default the best there is.
        devices: how many GPUs, or CPU processes, share each step. The others rerun the calling script.
            Under torchrun or SLURM, the launcher decides.
        workers: processes that read data; by default none on the CPU, and up to 8 for each GPU.
        logger: one or more of Lightning's loggers. They get what `log.jsonl` does.
        callbacks: Lightning's. They can monitor "loss" and the validation scores, such as "miou".

    Returns:
        The model that the run folder holds, in evaluation mode.

    Example:
        >>> from lidar_models.simulator import simulate
        >>> simulate("streets", train_scenes=1, val_scenes=0, frames=1, sensor="vlp16")
        >>> model = train("minkunet-semantickitti-small", "streets", out="run", settings={"steps": 1})
        >>> model.classes[:2]
        ('car', 'bicycle')
    """
    out = Path(out)
    device = pick_device(device)
    step = saved_step(out) if resume else None
    plan = make_plan(model, data, recipe, settings or {}, None if step is None else out, network)
    taken = [] if step is not None else load_starting_weights(plan, is_new=not isinstance(model, nn.Module))

    with _quiet_lightning(), tempfile.TemporaryDirectory(prefix="lidar-models-") as scratch, ExitStack() as held:
        callbacks = [callbacks] if isinstance(callbacks, Callback) else list(callbacks)
        trainer = _trainer(plan.recipe, device, devices, out, logger, callbacks)
        if workers is None:
            workers = 0 if device.type == "cpu" else min(8, (os.cpu_count() or 1) // trainer.num_devices)
        learner = _learner(plan, data)
        module = TrainingModule(learner, workers)
        if stop_after is not None and stop_after < 1:
            raise ValueError(f"stop_after must be at least 1, but is {stop_after}")
        if trainer.is_global_zero:
            for note in plan.notes:
                console.print(note)
            records = learner.records() | data_records(plan.model, plan.dataset, plan.recipe.train_split)
            held.enter_context(open_run(out, plan.recipe.model_dump_json(indent=2), records, step))
            if taken:
                save(out / TAKEN, "".join(f"{name}\n" for name in taken))
        learner.prepare(Path(scratch), workers)
        trainer.fit_loop.epoch_loop.max_steps = min(learner.steps, stop_after or learner.steps)
        if trainer.is_global_zero:
            console.print(_announcement(plan, module, device))
        trainer.fit(module, ckpt_path=None if step is None else out / CHECKPOINT, weights_only=True)
        trainer.strategy.barrier()  # the first rank has saved the model
    return load_model(out, device=trainer.strategy.root_device, network=plan.model.network)


def _learner(plan: Plan, data: Any) -> Learner:
    task, split = TASKS[plan.recipe.task], plan.recipe.train_split
    if not (examples := task.examples(plan.dataset, split, plan.model.config)):
        raise ValueError(f"{data} has no scans in the split {split!r}")
    return task.learner_for(plan.recipe)(plan.model.train(), plan.recipe, plan.dataset, examples)


def _announcement(plan: Plan, module: TrainingModule, device: torch.device) -> str:
    size = sum(value.numel() for value in plan.model.parameters())
    name = getattr(plan.recipe.model, "class_name", plan.recipe.model.name)
    data = module.learner.describe_data(module.task.unit.replace("clouds", "scans"))
    return (
        f"Training {name} ({size:,} parameters, {len(plan.model.classes)} classes) on {device}: "
        f"{module.learner.steps} steps of {plan.recipe.batch_size}, from {data}; "
        f"{len(module.val_examples)} to validate on"
    )


def _trainer(
    recipe: Recipe, device: torch.device, devices: int, out: Path, logger: Any, callbacks: list[Callback]
) -> lightning.Trainer:
    cluster = launcher()
    nodes = 1 if cluster is None else machines(cluster)
    if cluster is not None:
        started = cluster.world_size() // nodes
        if devices not in (1, started):
            raise ValueError(f"the launcher started {started} processes here; leave out --devices")
        devices = started
    first = device.index or 0
    lacks_gpus = devices > 1 and device.type != "cpu" and f"cuda:{first + devices - 1}" not in available_devices()
    if devices < 1 or lacks_gpus:
        raise ValueError(f"cannot train on {devices} devices from {device}; there are {', '.join(available_devices())}")
    return lightning.Trainer(
        accelerator=device.type,
        devices=list(range(first, first + devices)) if device.type == "cuda" else devices,
        strategy="ddp" if devices * nodes > 1 else "auto",
        num_nodes=nodes,
        precision=recipe.precision,
        max_epochs=-1,
        check_val_every_n_epoch=2,  # with any number but 1, callbacks act after a validation, not after the one epoch
        gradient_clip_val=recipe.optimizer.max_gradient_norm,
        sync_batchnorm=recipe.sync_batch_norm and device.type == "cuda" and devices * nodes > 1,
        accumulate_grad_batches=passes_per_step(recipe, devices * nodes),
        callbacks=[RunFolder(out), *callbacks],
        plugins=[PlainCheckpoints(), cluster or LightningEnvironment()],
        default_root_dir=out,
        use_distributed_sampler=False,
        logger=logger or False,
        enable_checkpointing=any(isinstance(callback, Checkpoint) for callback in callbacks),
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
