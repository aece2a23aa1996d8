"""The segmentation task as a Lightning module, for every segmenter."""

from typing import Any

import lightning
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from lidar_models.datasets import Dataset
from lidar_models.datasets.clips import labelled_clips
from lidar_models.evaluation import count_predictions, official_scores
from lidar_models.models.losses import cross_entropy, lovasz_softmax
from lidar_models.recipes import Recipe
from lidar_models.segmenter import Segmenter
from lidar_models.training.batches import Batch, Batches, passes_per_step


class SegmentationTask(lightning.LightningModule):
    def __init__(self, model: Segmenter, recipe: Recipe, dataset: Dataset, workers: int) -> None:
        super().__init__()
        self.model, self.recipe, self.dataset, self.workers = model, recipe, dataset, workers
        self.scans = labelled_clips(dataset, recipe.train_split, recipe.past_frames)
        self.val_scans = labelled_clips(dataset, recipe.val_split, recipe.past_frames) if recipe.validations else []
        self.steps = recipe.steps or recipe.epochs * -(-len(self.scans) // recipe.batch_size)
        self.first_step = 0

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.first_step = checkpoint["global_step"]

    def train_dataloader(self) -> DataLoader:
        devices = self.trainer.world_size
        passes = passes_per_step(self.recipe, devices)
        batches = Batches(self.scans, self.recipe, self.model.config, self.global_rank, devices)
        # An iterator has no length, so Lightning does not count the passes before a resume against it.
        sampler = iter(range(self.first_step * passes, self.steps * passes))
        pin = self.device.type == "cuda"
        return DataLoader(batches, batch_size=None, sampler=sampler, num_workers=self.workers, pin_memory=pin)

    def training_step(self, batch: Batch, index: int) -> Tensor:
        # Dropout and the like then draw the same numbers whether or not the run was resumed.
        place = [self.recipe.seed, 2, self.global_step, index % self.trainer.accumulate_grad_batches, self.global_rank]
        torch.manual_seed(int(np.random.SeedSequence(place).generate_state(1)[0]))
        logits = self.model(batch.points, batch.batch)
        loss = cross_entropy(logits, batch.labels)
        if self.recipe.lovasz_weight:
            loss = loss + self.recipe.lovasz_weight * lovasz_softmax(logits, batch.labels)
        return loss * batch.weight

    def configure_optimizers(self) -> Any:
        settings = self.recipe.optimizer
        optimizer = settings.build(self.model)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: settings.rate_factor(step, self.steps))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        self.recipe.optimizer.set_momentum(optimizer, self.global_step, self.steps)

    def validate(self) -> dict[str, float]:
        """Each rank scores its share of the scans, with the batch-norm statistics that rank 0 saves."""
        rank, ranks = self.global_rank, self.trainer.world_size
        for buffer in self.model.buffers() if ranks > 1 else ():
            torch.distributed.broadcast(buffer, 0)
        counts = count_predictions(self.model, (self.val_scans[i] for i in range(rank, len(self.val_scans), ranks)))
        total = self.trainer.strategy.reduce(torch.as_tensor(counts, device=self.device), reduce_op="sum")
        scores = official_scores(total.cpu().numpy(), self.dataset)
        return {"miou": scores["miou"], "accuracy": scores["accuracy"]}
