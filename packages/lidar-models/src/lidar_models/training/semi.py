"""The segmentation task with unlabelled scans, by any of lasermix's methods."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lasermix.training import CBST, CPS, CutMixSeg, LaserMix, MeanTeacher, Method
from lidar_models.datasets.base import OnDemand
from lidar_models.datasets.clips import Clip
from lidar_models.predictors.base import Model
from lidar_models.predictors.config import ModelConfig
from lidar_models.recipes import Recipe
from lidar_models.tasks.base import Options, read_clip
from lidar_models.training.batches import Batch
from lidar_models.training.labelled_scans import choose_labelled
from lidar_models.training.segmentation import SegmentationBatches, SegmentationLearner
from lidar_models.training.tiling import tiled
from lidar_models.training.unlabelled import unlabelled_files

CBST_SHARES = (0.2, 0.5)  # of each class's predictions that pass, in the second round and in the last
CBST_SCANS = 500  # at most this many unlabelled scans set a round's thresholds


class SemiSupervisedLearner(SegmentationLearner):
    """`model` is the one that is validated and saved: the teacher, where there is one."""

    def __init__(self, model: Model, recipe: Recipe, dataset: Any, workers: int) -> None:
        super().__init__(model, recipe, dataset, workers)
        semi = recipe.semi
        self.labelled, self.withheld = choose_labelled(recipe, dataset, len(self.all_clips))
        self.clips = OnDemand(self.labelled, self.all_clips.__getitem__)
        self.further_files = unlabelled_files(recipe, model, dataset)
        files = [*self.further_files, *getattr(dataset, "unlabelled", ())]
        self.unlabelled: Sequence[Clip] = OnDemand([*self.withheld, *files], _Unlabelled(self.all_clips, model.config))
        if self.clips and not self.unlabelled:
            raise ValueError(
                f"{semi.method} needs unlabelled scans: set semi.label_share below 1, or give --unlabelled"
            )
        self.method = self._method()
        self.model = self.method.model  # type: ignore[assignment]

    def records(self) -> dict[str, Any]:
        further = {"unlabelled.json": list(self.further_files.values())} if self.further_files else {}
        return super().records() | further

    def prepare(self, scratch: Path) -> None:
        super().prepare(scratch)
        if self.recipe.tile_size:
            self.unlabelled = tiled(self.unlabelled, self.model.config, scratch / "unlabelled", labelled=False)

    def _method(self) -> Method:
        semi, student, mixing = self.recipe.semi, self.model, self.recipe.mixing
        options: dict[str, Any] = {"loss": self.segmentation_loss}
        if semi.method == "cps":
            return CPS(student, weight=semi.cps_weight, **options)
        if semi.method == "cbst":
            return CBST(student, classes=len(student.classes), **options)
        options |= semi.model_dump(include={"decay", "consistency_weight"})
        if semi.method == "mean-teacher":
            return MeanTeacher(student, **options)
        if semi.method == "cutmix-seg":
            return CutMixSeg(student, mix=mixing.model_copy(update={"kind": "cutmix"}), **options)
        return LaserMix(student, mix=mixing, threshold=semi.threshold, mix_weight=semi.mix_weight, **options)

    @property
    def learners(self) -> nn.Module:
        return self.method

    def describe_data(self) -> str:
        return f"{super().describe_data()}, and {len(self.unlabelled)} without labels, by {self.recipe.semi.method}"

    def batches(self, rank: int, devices: int) -> Any:
        return _Pairs(super().batches(rank, devices), self._unlabelled_batches(rank, devices))

    def loss(self, batch: Batch) -> Tensor:
        labels, unlabelled = batch.labels
        random = np.random.default_rng(torch.initial_seed())  # which is this pass's own
        losses = self.method((batch.points, batch.batch, labels), unlabelled, generator=random)
        return torch.stack(list(losses.values())).sum()

    def optimizer_step(self, *arguments: Any, **options: Any) -> None:
        super().optimizer_step(*arguments, **options)
        self.method.update()

    def on_train_batch_start(self, batch: Batch, index: int) -> None:
        starts = np.linspace(0, self.steps, self.recipe.semi.rounds + 1)[1:-1].round().tolist()
        if (
            isinstance(self.method, CBST)
            and self.global_step in starts
            and index % self.trainer.accumulate_grad_batches == 0
        ):
            share = np.linspace(*CBST_SHARES, len(starts))[starts.index(self.global_step)]
            self.method.start_round(self._survey(), share)

    def _survey(self) -> Iterator[tuple[Tensor, Tensor]]:
        batches = self._unlabelled_batches(0, 1)
        for draw in range(min(CBST_SCANS, len(self.unlabelled))):
            points = batches.samples([draw])[0][0].to(self.device)
            yield points, points.new_zeros(len(points), dtype=torch.int64)

    def _unlabelled_batches(self, rank: int, devices: int) -> SegmentationBatches:
        """Under another seed, so that a pair's two scans are augmented apart."""
        recipe = self.recipe.model_copy(update={"seed": self.recipe.seed + 2**32, "mix_probability": 0})
        return SegmentationBatches(self.unlabelled, recipe, self.model.config, rank, devices)


@dataclasses.dataclass
class _Unlabelled:
    """Reads a file, or a training scan by its number, with every label as -1."""

    clips: Sequence[Clip]
    config: ModelConfig

    def __call__(self, source: Path | int) -> Clip:
        clip = read_clip(self.config, source, Options()) if isinstance(source, Path) else self.clips[source]
        return clip._replace(labels=np.full(len(clip.cloud) + sum(map(len, clip.past)), -1))


@dataclasses.dataclass
class _Pairs(torch.utils.data.Dataset[Batch]):
    labelled: Any
    unlabelled: Any

    def __getitem__(self, index: int) -> Batch:
        batch = self.labelled[index]
        return batch._replace(labels=(batch.labels, self.unlabelled[index][:2]))
