"""Lightning's hooks that keep a run's folder up to date: the log, the resume checkpoint and the model."""

import json
import math
import time
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning.pytorch.plugins import TorchCheckpointIO
from torch import Tensor

from lidar_models.engine.model_folder import save_model
from lidar_models.engine.resuming import CHECKPOINT
from lidar_models.engine.run_folder import LOG
from lidar_models.files.saving import atomic, writing
from lidar_models.support.progress import console, progress_bar


class PlainCheckpoints(TorchCheckpointIO):
    """Writes straight to the path, which `RunFolder` has made a draft."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        path = Path(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            torch.save(checkpoint, path)
        except RuntimeError as error:  # as torch reports a failed write
            raise OSError(f"{path.parent / CHECKPOINT} cannot be written; the disk may be full") from error


class RunFolder(lightning.Callback):
    """Logs, validates and saves a `TrainingModule`, and hands its figures on to the user's loggers and callbacks."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.best = -math.inf
        self.losses: list[Tensor] = []

    def state_dict(self) -> dict[str, Any]:
        return {"best": self.best}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.best = state["best"]

    def on_train_start(self, trainer: lightning.Trainer, module: Any) -> None:
        self.step = self.saved_step = trainer.global_step
        self.steps, self.started = module.learner.steps, time.perf_counter()
        count = module.recipe.validations if module.val_examples else 0
        self.validation_steps = {math.ceil(self.steps * (index + 1) / count) for index in range(count)}
        self.bar = progress_bar(show=trainer.is_global_zero)
        self.bar_task = self.bar.add_task("Training", total=self.steps, completed=self.step)
        self.bar.start()
        self.waited, self.idle_since = 0.0, time.perf_counter()

    def on_train_batch_start(self, *_: Any) -> None:
        self.waited += time.perf_counter() - self.idle_since

    def on_train_batch_end(self, trainer: lightning.Trainer, module: Any, outputs: Any, *_: Any) -> None:
        self.losses.append(outputs["loss"] * trainer.accumulate_grad_batches)
        if trainer.global_step != self.step:  # until then, gradients are still accumulating
            self._end_step(trainer, module)
        self.idle_since = time.perf_counter()

    def on_train_end(self, trainer: lightning.Trainer, module: Any) -> None:
        self.bar.stop()
        if self.saved_step != self.step:  # a user's callback has stopped the run
            self._save(trainer, module, None)

    def on_exception(self, *_: Any) -> None:
        if hasattr(self, "bar"):
            self.bar.stop()

    def _end_step(self, trainer: lightning.Trainer, module: Any) -> None:
        self.step = trainer.global_step
        self.bar.update(self.bar_task, completed=self.step)
        validating = self.step in self.validation_steps
        saving = validating or self.step % module.recipe.save_every == 0 or self.step == trainer.max_steps
        if not saving and self.step % module.recipe.log_every:
            return

        loss = float(trainer.strategy.reduce(torch.stack(self.losses).mean()))
        self.losses.clear()
        if not math.isfinite(loss):
            raise ValueError(f"the loss is {loss} by step {self.step}; try a lower optimizer.learning_rate")
        scores = module.validate() if validating else {}
        metrics = {"loss": loss, "learning_rate": trainer.optimizers[0].param_groups[0]["lr"], **scores}
        if trainer.is_global_zero:
            self._log(metrics, scores)
        if saving:
            self._save(trainer, module, next(iter(scores.values()), None))

        trainer.callback_metrics.update({name: torch.tensor(value) for name, value in metrics.items()})
        for logger in trainer.loggers:
            logger.log_metrics(metrics, self.step)
            logger.save()
        for callback in trainer.callbacks if validating else ():  # type: ignore[attr-defined]
            callback.on_validation_end(trainer, module)

    def _log(self, metrics: dict[str, float], scores: dict[str, float]) -> None:
        seconds, loss = round(time.perf_counter() - self.started, 3), metrics["loss"]
        record = {"step": self.step, "seconds": seconds, "seconds_waiting_for_data": round(self.waited, 3)}
        with writing(self.folder / LOG), (self.folder / LOG).open("a", encoding="utf-8") as file:
            print(json.dumps(record | metrics), file=file)
        if scores or not console.is_terminal:
            results = "".join(f", {name} {value:.3g}" for name, value in scores.items())
            console.print(f"step {self.step}/{self.steps}, {seconds:.0f} s: loss {loss:.3f}{results}")
        self.bar.update(self.bar_task, description=f"Training, loss {loss:.3f}")

    def _save(self, trainer: lightning.Trainer, module: Any, score: float | None) -> None:
        improved = score is not None and score > self.best
        keeping = improved or module.recipe.keep == "last" or self.best == -math.inf
        self.best = self.best if score is None else max(self.best, score)
        self.saved_step = self.step
        if not trainer.is_global_zero:
            trainer.save_checkpoint(self.folder / CHECKPOINT, weights_only=False)  # every rank calls, and one writes
            return
        # The checkpoint is written first and renamed last, so a failure leaves no model that it is ahead of or lacks.
        with atomic(self.folder / CHECKPOINT) as draft:
            trainer.save_checkpoint(draft, weights_only=False)
            if keeping:
                save_model(module.learner.model, self.folder, overwrite=True)
