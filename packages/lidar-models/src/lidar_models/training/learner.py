"""What every task's Lightning module shares: its schedule, its order of batches and its share of the validation."""

from pathlib import Path
from typing import Any

import lightning
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from lasermix import split_labelled
from lidar_models.datasets.base import OnDemand
from lidar_models.datasets.own.folder import OwnFolder
from lidar_models.datasets.own.record import FILES
from lidar_models.predictors.base import Model
from lidar_models.ranks import Ranks
from lidar_models.recipes import Recipe
from lidar_models.tasks import TASKS
from lidar_models.training.batches import Batch, Batches, passes_per_step
from lidar_models.training.resuming import LABELS, label_record
from lidar_models.training.tiling import tiled


class Learner(lightning.LightningModule):
    def __init__(self, model: Model, recipe: Recipe, dataset: Any, workers: int) -> None:
        super().__init__()
        self.model, self.recipe, self.dataset, self.workers = model, recipe, dataset, workers
        self.task = TASKS[recipe.task]
        self.all_clips = self.clips = self.task.examples(dataset, recipe.train_split, model.config)
        self.val_clips = self.task.examples(dataset, recipe.val_split, model.config) if recipe.validations else []
        self.labelled, self.withheld, semi = list(range(len(self.clips))), list[int](), recipe.semi
        if self.clips and semi.label_share < 1:
            parts = split_labelled(len(self.clips), semi.label_share, kind=semi.split, seed=semi.split_seed)
            self.labelled, self.withheld = (part.tolist() for part in parts)
            self.clips = OnDemand(self.labelled, self.all_clips.__getitem__)
        self.first_step = 0

    @property
    def epoch_steps(self) -> int:
        """Withheld scans count, so that a run is as long at any share of labels."""
        return -(-(len(self.clips) + len(self.withheld)) // self.recipe.batch_size)

    @property
    def steps(self) -> int:
        return self.recipe.steps or max(self.recipe.epochs * self.epoch_steps, self.recipe.min_steps)

    @property
    def learners(self) -> torch.nn.Module:
        """What the optimiser is given."""
        return self.model

    def describe_data(self) -> str:
        return f"{len(self.clips)} {'tiles' if self.recipe.tile_size else self.task.unit.replace('clouds', 'scans')}"

    def records(self) -> dict[str, Any]:
        """JSON files that the run keeps, by name. It resumes only if they would still be the same."""
        records: dict[str, Any] = {}
        if self.withheld:
            records["split.json"] = {"scans": len(self.all_clips), "labelled": self.labelled}
        if isinstance(self.dataset, OwnFolder):
            records[FILES] = self.model.splits[0].model_dump()
        elif labels := label_record(self.dataset, self.recipe.train_split):
            records[LABELS] = labels
        return records

    def prepare(self, scratch: Path) -> None:
        """Slow work on the data, done before further processes start so that they find what is cached."""
        if self.recipe.tile_size:
            self.clips = tiled(self.clips, self.model.config, scratch / "labelled")

    def batches(self, rank: int, devices: int) -> Batches:
        raise NotImplementedError

    def loss(self, batch: Batch) -> Tensor:
        raise NotImplementedError

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.first_step = checkpoint["global_step"]

    def train_dataloader(self) -> DataLoader:
        devices = self.trainer.world_size
        passes, batches = passes_per_step(self.recipe, devices), self.batches(self.global_rank, devices)
        # An iterator has no length, so Lightning does not count the passes before a resume against it.
        sampler = iter(range(self.first_step * passes, self.steps * passes))
        pin = self.device.type == "cuda"
        return DataLoader(batches, batch_size=None, sampler=sampler, num_workers=self.workers, pin_memory=pin)

    def training_step(self, batch: Batch, index: int) -> Tensor:
        # Dropout and the like then draw the same numbers whether or not the run was resumed.
        place = [self.recipe.seed, 2, self.global_step, index % self.trainer.accumulate_grad_batches, self.global_rank]
        torch.manual_seed(int(np.random.SeedSequence(place).generate_state(1)[0]))
        if self.global_step >= self.recipe.freeze_norms_from * self.steps:
            self._freeze_norms()
        return self.loss(batch) * batch.weight

    def _freeze_norms(self) -> None:
        """A network trained on single scans leans on each scan's own statistics, which evaluation does not give it."""
        for module in self.modules():
            if isinstance(module, torch.nn.modules.batchnorm._BatchNorm):
                module.eval()

    def configure_optimizers(self) -> Any:
        settings = self.recipe.optimizer
        if settings.warmup_epochs is not None:
            settings = settings.model_copy(update={"warmup_steps": settings.warmup_epochs * self.epoch_steps})
        optimizer = settings.build(self.learners)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: settings.rate_factor(step, self.steps))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        self.recipe.optimizer.set_momentum(optimizer, self.global_step, self.steps)

    def validate(self) -> dict[str, float]:
        """Each rank takes a stretch of the clips, with the batch-norm statistics that rank 0 saves."""
        ranks = Ranks(self.global_rank, self.trainer.world_size)
        for buffer in self.model.buffers() if ranks.size > 1 else ():
            torch.distributed.broadcast(buffer, 0)
        outcomes = ranks.joined([self.task.outcome(self.model, clip, False) for clip in ranks.share(self.val_clips)])
        scores = self.task.scores(outcomes, self.model, self.dataset, self.recipe.val_split, ious=[0.5])
        return self.task.headline(scores, self.dataset)
