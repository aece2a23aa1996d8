"""Keeps a run's folder up to date while it trains: the log, the resume checkpoint and the model."""

import json
import math
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import lightning
import torch
from filelock import FileLock, Timeout
from lightning.pytorch.plugins import TorchCheckpointIO

from lidar_models.datasets.own.record import FILES
from lidar_models.files.saving import atomic, refuse_existing, save, writing
from lidar_models.predictors.folder import save_model
from lidar_models.support.progress import console, progress_bar
from lidar_models.training.resuming import CHECKPOINT, LABELS, RECIPE, check_records

LOG, TAKEN, LOCK = "log.jsonl", "transferred.txt", ".lock"
_BEFORE_A_SAVE = {RECIPE, FILES, LABELS, LOG, TAKEN, "split.json", "unlabelled.json"}


@contextmanager
def open_run(out: Path, recipe: str, records: Mapping[str, Any], step: int | None) -> Iterator[None]:
    """Hold the run's folder for this process alone, and start it anew or, from `step`, go on with it."""
    if step is None:
        refuse_used(out)
    out.mkdir(parents=True, exist_ok=True)
    lock = FileLock(out / LOCK, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise FileExistsError(f"another training is running in {out}; wait for it, or choose another --out") from None
    try:
        if step is None:
            refuse_used(out)
            for name in _BEFORE_A_SAVE - {LOG}:
                (out / name).unlink(missing_ok=True)
            save(out / LOG, "")
            save(out / RECIPE, recipe + "\n")
            for name, content in records.items():
                save(out / name, json.dumps(content) + "\n")
        else:
            check_records(out, records)
            _cut_log(out / LOG, step)
        yield
    finally:
        lock.release()


def refuse_used(out: Path) -> None:
    """A run that ended before its first save holds nothing to lose."""
    names = {path.name for path in out.iterdir() if not path.name.startswith(".")} if out.is_dir() else {out.name}
    if names and not (LOG in names and names <= _BEFORE_A_SAVE):
        refuse_existing(out, "choose another --out, or pass --resume to go on with it")


def _cut_log(path: Path, step: int) -> None:
    """The steps after the last save will be taken again."""
    kept = []
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with suppress(ValueError):  # cut off by a kill
            if json.loads(line)["step"] <= step:
                kept.append(line + b"\n")
    save(path, b"".join(kept))


class PlainCheckpoints(TorchCheckpointIO):
    """Writes straight to the path, which `RunFolder` has made a draft."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        try:
            torch.save(checkpoint, Path(path))
        except RuntimeError as error:  # as torch reports a failed write
            raise OSError(f"{Path(path).parent / CHECKPOINT} cannot be written; the disk may be full") from error


class RunFolder(lightning.Callback):
    """Works with a learner that has `model`, `recipe`, `steps`, `val_clips` and `validate()`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.best = -math.inf
        self.losses: list[torch.Tensor] = []

    def state_dict(self) -> dict[str, Any]:
        return {"best": self.best}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.best = state["best"]

    def on_train_start(self, trainer: lightning.Trainer, learner: Any) -> None:
        self.step, self.started = trainer.global_step, time.perf_counter()
        count = learner.recipe.validations if learner.val_clips else 0
        self.validation_steps = {math.ceil(learner.steps * (index + 1) / count) for index in range(count)}
        self.bar = progress_bar(show=trainer.is_global_zero)
        self.bar_task = self.bar.add_task("Training", total=learner.steps, completed=self.step)
        self.bar.start()
        self.waited, self.idle_since = 0.0, time.perf_counter()

    def on_train_batch_start(self, *_: Any) -> None:
        self.waited += time.perf_counter() - self.idle_since

    def on_train_batch_end(self, trainer: lightning.Trainer, learner: Any, outputs: Any, *_: Any) -> None:
        self.losses.append(outputs["loss"] * trainer.accumulate_grad_batches)
        if trainer.global_step != self.step:  # until then, gradients are still adding up
            self._end_step(trainer, learner)
        self.idle_since = time.perf_counter()

    def _end_step(self, trainer: lightning.Trainer, learner: Any) -> None:
        self.step = trainer.global_step
        self.bar.update(self.bar_task, completed=self.step)
        validating = self.step in self.validation_steps
        saving = validating or self.step % learner.recipe.save_every == 0 or self.step == trainer.max_steps
        if not saving and self.step % learner.recipe.log_every:
            return

        loss = float(trainer.strategy.reduce(torch.stack(self.losses).mean()))
        self.losses.clear()
        if not math.isfinite(loss):
            raise ValueError(f"the loss is {loss} by step {self.step}; try a lower optimizer.learning_rate")
        scores = learner.validate() if validating else {}
        if trainer.is_global_zero:
            self._log(learner, loss, trainer.optimizers[0].param_groups[0]["lr"], scores)
        if saving:
            self._save(trainer, learner, next(iter(scores.values()), None))

    def on_train_end(self, *_: Any) -> None:
        self.bar.stop()

    def on_exception(self, *_: Any) -> None:
        if hasattr(self, "bar"):
            self.bar.stop()

    def _log(self, learner: Any, loss: float, learning_rate: float, scores: dict[str, float]) -> None:
        seconds = round(time.perf_counter() - self.started, 3)
        record = {"step": self.step, "seconds": seconds, "seconds_waiting_for_data": round(self.waited, 3)}
        record |= {"loss": loss, "learning_rate": learning_rate, **scores}
        with writing(self.folder / LOG), (self.folder / LOG).open("a", encoding="utf-8") as file:
            print(json.dumps(record), file=file)
        if scores or not console.is_terminal:
            results = "".join(f", {name} {value:.3g}" for name, value in scores.items())
            console.print(f"step {self.step}/{learner.steps}, {seconds:.0f} s: loss {loss:.3f}{results}")
        self.bar.update(self.bar_task, description=f"Training, loss {loss:.3f}")

    def _save(self, trainer: lightning.Trainer, learner: Any, score: float | None) -> None:
        improved = score is not None and score > self.best
        keeping = improved or learner.recipe.keep == "last" or self.best == -math.inf
        self.best = self.best if score is None else max(self.best, score)
        if not trainer.is_global_zero:
            trainer.save_checkpoint(self.folder / CHECKPOINT, weights_only=False)  # every rank calls, and one writes
            return
        # The checkpoint is written first and renamed last, so a failure leaves no model that it is ahead of or lacks.
        with atomic(self.folder / CHECKPOINT) as draft:
            trainer.save_checkpoint(draft, weights_only=False)
            if keeping:
                save_model(learner.model, self.folder, overwrite=True)
