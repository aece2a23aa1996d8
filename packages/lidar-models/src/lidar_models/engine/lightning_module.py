"""The one LightningModule, which trains any task's `Learner`."""

from collections.abc import Sequence
from typing import Any

import lightning
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from lidar_models.core.batches import Batch, passes_per_step
from lidar_models.core.learner import Learner
from lidar_models.ranks import Ranks
from lidar_models.tasks import TASKS


class TrainingModule(lightning.LightningModule):
    def __init__(self, learner: Learner, workers: int) -> None:
        super().__init__()
        self.learner, self.recipe, self.workers = learner, learner.recipe, workers
        for name, module in learner.modules().items():
            self.add_module(name, module)
        self.task, self.first_step = TASKS[self.recipe.task], 0
        self.val_examples: Sequence[Any] = []
        if self.recipe.validations:
            self.val_examples = self.task.examples(learner.dataset, self.recipe.val_split, learner.model.config)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.first_step = checkpoint["global_step"]

    def train_dataloader(self) -> DataLoader:
        devices = self.trainer.world_size
        passes = passes_per_step(self.recipe, devices)
        batches = self.learner.batches(self.global_rank, devices)
        # An iterator has no length, so Lightning does not count the passes before a resume against it.
        sampler = iter(range(self.first_step * passes, self.learner.steps * passes))
        pin = self.device.type == "cuda"
        return DataLoader(batches, batch_size=None, sampler=sampler, num_workers=self.workers, pin_memory=pin)

    def on_train_batch_start(self, batch: Batch, index: int) -> None:
        if index % self.trainer.accumulate_grad_batches == 0:
            self.learner.before_step(self.global_step)

    def training_step(self, batch: Batch, index: int) -> Tensor:
        # Dropout and the like then draw the same numbers whether or not the run was resumed.
        place = [self.recipe.seed, 2, self.global_step, index % self.trainer.accumulate_grad_batches, self.global_rank]
        torch.manual_seed(int(np.random.SeedSequence(place).generate_state(1)[0]))
        if self.global_step >= self.recipe.freeze_norms_from * self.learner.steps:
            self._freeze_norms()
        return self.learner.loss(batch) * batch.weight

    def configure_optimizers(self) -> Any:
        settings, steps = self.recipe.optimizer, self.learner.steps
        if settings.warmup_epochs is not None:
            settings = settings.model_copy(update={"warmup_steps": settings.warmup_epochs * self.learner.epoch_steps})
        optimizer = settings.build(list(self.learner.modules().values())[-1])
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: settings.rate_factor(step, steps))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        self.recipe.optimizer.set_momentum(optimizer, self.global_step, self.learner.steps)

    def optimizer_step(self, *arguments: Any, **options: Any) -> None:
        super().optimizer_step(*arguments, **options)
        self.learner.after_step()

    def validate(self) -> dict[str, float]:
        """Each rank scores a share of the examples, with the batch-norm statistics that rank 0 saves."""
        model, dataset = self.learner.model, self.learner.dataset
        ranks = Ranks(self.global_rank, self.trainer.world_size)
        for buffer in model.buffers() if ranks.size > 1 else ():
            torch.distributed.broadcast(buffer, 0)
        outcomes = [self.task.outcome(model, example, False) for example in ranks.share(self.val_examples)]
        scores = self.task.scores(ranks.joined(outcomes), model, dataset, self.recipe.val_split, ious=[0.5])
        return self.task.headline(scores, dataset)

    def _freeze_norms(self) -> None:
        """A network trained on single scans leans on each scan's own statistics, which evaluation does not give it."""
        for module in self.modules():
            if isinstance(module, torch.nn.modules.batchnorm._BatchNorm):
                module.eval()
