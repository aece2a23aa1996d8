"""How the models of one task learn: their examples, batches and loss. The engine runs the loop."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from lasermix import split_labelled
from lidar_models.core.batches import Batch, Batches
from lidar_models.core.model import Model
from lidar_models.core.tiling import tiled
from lidar_models.datasets.base import OnDemand
from lidar_models.datasets.scan_lists import read_scan_list


class Learner:
    """A task overrides `batches` and `loss`.

    Attributes:
        model: the one that is validated and saved.
        examples: those that it trains on, read on demand.
        labelled, withheld: the places, in the training split, of the examples that keep and lose their labels.
    """

    def __init__(self, model: Model, recipe: Any, dataset: Any, examples: Sequence[Any]) -> None:
        self.model, self.recipe, self.dataset = model, recipe, dataset
        self.labelled = self._choose_labelled(len(examples))
        self.withheld = sorted(set(range(len(examples))) - set(self.labelled))
        self.examples: Sequence[Any] = OnDemand(self.labelled, examples.__getitem__)

    def batches(self, rank: int, devices: int) -> Batches:
        raise NotImplementedError

    def loss(self, batch: Batch) -> Tensor:
        raise NotImplementedError

    def _choose_labelled(self, count: int) -> list[int]:
        semi = self.recipe.semi
        if count and semi.labelled is not None:
            if not hasattr(self.dataset, "frames"):
                raise ValueError("semi.labelled lists files, so it needs a data folder and not a Dataset object")
            return read_scan_list(Path(semi.labelled), self.dataset.frames(self.recipe.train_split))
        if not count or semi.label_share == 1:
            return list(range(count))
        return split_labelled(count, semi.label_share, kind=semi.split, seed=semi.split_seed)[0].tolist()

    @property
    def epoch_steps(self) -> int:
        """Withheld examples count, so that a run is as long at any share of labels."""
        return math.ceil((len(self.examples) + len(self.withheld)) / self.recipe.batch_size)

    @property
    def steps(self) -> int:
        return self.recipe.steps or max(self.recipe.epochs * self.epoch_steps, self.recipe.min_steps)

    def modules(self) -> dict[str, nn.Module]:
        """All that a checkpoint holds, by name. The optimiser is given the last."""
        return {"model": self.model}

    def records(self) -> dict[str, Any]:
        """JSON files that the run keeps, by name. It resumes only if they would still be the same."""
        count = len(self.labelled) + len(self.withheld)
        return {"split.json": {"scans": count, "labelled": self.labelled}} if self.withheld else {}

    def describe_data(self, unit: str) -> str:
        return f"{len(self.examples)} {'tiles' if self.recipe.tile_size else unit}"

    def prepare(self, scratch: Path, workers: int) -> None:
        """Slow work on the data, done before further processes start so that they find what is cached."""
        if self.recipe.tile_size:
            self.examples = tiled(self.examples, self.model.config, scratch / "labelled")

    def before_step(self, step: int) -> None:
        """Called before the first forward pass of each optimiser step."""

    def after_step(self) -> None:
        """Called after the optimiser has stepped."""
