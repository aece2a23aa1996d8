"""Keeps a run's folder up to date while it trains: the log, the resume checkpoint and the model."""

import json
import math
import time
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning.pytorch.plugins import TorchCheckpointIO

from lidar_models.files.saving import atomic
from lidar_models.predictors.folder import save_model
from lidar_models.support.progress import console, progress_bar

RECIPE, CHECKPOINT, LOG, TAKEN = "recipe.json", "checkpoint.ckpt", "log.jsonl", "transferred.txt"


class AtomicCheckpoints(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        with atomic(Path(path)) as draft:
            torch.save(checkpoint, draft)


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
        with (self.folder / LOG).open("a", encoding="utf-8") as file:
            print(json.dumps(record), file=file)
        if scores or not console.is_terminal:
            results = "".join(f", {name} {value:.3g}" for name, value in scores.items())
            console.print(f"step {self.step}/{learner.steps}, {seconds:.0f} s: loss {loss:.3f}{results}")
        self.bar.update(self.bar_task, description=f"Training, loss {loss:.3f}")

    def _save(self, trainer: lightning.Trainer, learner: Any, score: float | None) -> None:
        improved = score is not None and score > self.best
        if trainer.is_global_zero and (improved or learner.recipe.keep == "last" or self.best == -math.inf):
            save_model(learner.model, self.folder, overwrite=True)
        self.best = self.best if score is None else max(self.best, score)
        trainer.save_checkpoint(self.folder / CHECKPOINT, weights_only=False)
