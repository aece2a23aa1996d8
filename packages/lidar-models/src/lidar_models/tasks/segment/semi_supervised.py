"""Training a segmenter with unlabelled scans too, by any of lasermix's methods."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lasermix.training import CBST, CPS, CutMixSeg, LaserMix, MeanTeacher, Method
from lidar_models.core.batches import Batch
from lidar_models.core.config import ModelConfig
from lidar_models.core.model import Model
from lidar_models.core.task import Options, read_clip
from lidar_models.core.tiling import tiled
from lidar_models.datasets.base import OnDemand
from lidar_models.datasets.clips import Clip
from lidar_models.tasks.segment.learner import SegmentationBatches, SegmentationLearner
from lidar_models.tasks.segment.recipe import SegmentationRecipe
from lidar_models.tasks.segment.unlabelled import unlabelled_files

CBST_SHARES = (0.2, 0.5)  # of each class's predictions that pass, in the second round and in the last
CBST_SCANS = 500  # at most this many unlabelled scans set a round's thresholds


class SemiSupervisedLearner(SegmentationLearner):
    """Where the method has an EMA teacher, that is the `model` which is validated and saved."""

    def __init__(self, model: Model, recipe: SegmentationRecipe, dataset: Any, examples: Sequence[Clip]) -> None:
        super().__init__(model, recipe, dataset, examples)
        self.further_files = unlabelled_files(recipe, model, dataset)
        sources = [*self.withheld, *self.further_files, *getattr(dataset, "unlabelled", ())]
        self.unlabelled: Sequence[Clip] = OnDemand(sources, _Unlabelled(examples, model.config))
        if self.examples and not self.unlabelled:
            raise ValueError(
                f"{recipe.semi.method} needs unlabelled scans: set semi.label_share below 1, or give --unlabelled"
            )
        self.method = self._method()
        self.model = self.method.model  # type: ignore[assignment]

    def modules(self) -> dict[str, nn.Module]:
        return {"model": self.model, "method": self.method}

    def records(self) -> dict[str, Any]:
        return super().records() | (
            {"unlabelled.json": list(self.further_files.values())} if self.further_files else {}
        )

    def describe_data(self, unit: str) -> str:
        return f"{super().describe_data(unit)}, and {len(self.unlabelled)} without labels, by {self.recipe.semi.method}"

    def prepare(self, scratch: Path, workers: int) -> None:
        super().prepare(scratch, workers)
        if self.recipe.tile_size:
            self.unlabelled = tiled(self.unlabelled, self.model.config, scratch / "unlabelled", labelled=False)

    def batches(self, rank: int, devices: int) -> Any:
        return _Pairs(super().batches(rank, devices), self._unlabelled_batches(rank, devices))

    def loss(self, batch: Batch) -> Tensor:
        labels, unlabelled = batch.labels
        random = np.random.default_rng(torch.initial_seed())  # which is this pass's own
        losses = self.method((batch.points, batch.batch, labels), unlabelled, generator=random)
        return torch.stack(list(losses.values())).sum()

    def before_step(self, step: int) -> None:
        starts = np.linspace(0, self.steps, self.recipe.semi.rounds + 1)[1:-1].round().tolist()
        if isinstance(self.method, CBST) and step in starts:
            share = np.linspace(*CBST_SHARES, len(starts))[starts.index(step)]
            self.method.start_round(self._threshold_scans(), share)

    def after_step(self) -> None:
        self.method.update()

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

    def _unlabelled_batches(self, rank: int, devices: int) -> SegmentationBatches:
        """Under another seed, so that a pair's two scans are augmented apart."""
        recipe = self.recipe.model_copy(update={"seed": self.recipe.seed + 2**32, "mix_probability": 0})
        return SegmentationBatches(self.unlabelled, recipe, self.model.config, rank, devices)

    def _threshold_scans(self) -> Iterator[tuple[Tensor, Tensor]]:
        batches = self._unlabelled_batches(0, 1)
        for draw in range(min(CBST_SCANS, len(self.unlabelled))):
            points = batches.samples([draw])[0][0].to(self.model.device)
            yield points, points.new_zeros(len(points), dtype=torch.int64)


@dataclass
class _Unlabelled:
    """Reads a file, or a training scan by its number, with every label as -1."""

    examples: Sequence[Clip]
    config: ModelConfig

    def __call__(self, source: Path | int) -> Clip:
        clip = read_clip(self.config, source, Options()) if isinstance(source, Path) else self.examples[source]
        return clip._replace(labels=np.full(len(clip.cloud) + sum(map(len, clip.past)), -1))


@dataclass
class _Pairs(torch.utils.data.Dataset[Batch]):
    labelled: Any
    unlabelled: Any

    def __getitem__(self, index: int) -> Batch:
        batch = self.labelled[index]
        return batch._replace(labels=(batch.labels, self.unlabelled[index][:2]))
