"""A segmentation network with all that it takes to run it on a cloud."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, Self

import numpy as np
import torch
from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, SerializeAsAny, model_validator
from torch import Tensor, nn

from lidar_models.files.clouds import Cloud
from lidar_models.models import ARCHITECTURES, Architecture
from lidar_models.settings import Settings, look_up
from lidar_models.transforms import Augmentation

FORMAT_VERSION = 1
MAX_DISTANCE = 10_000  # metres from the sensor; further points are in some map's frame
INTENSITY_HEADROOM = 2  # an intensity above this many times the model's scale is on another scale


def _architecture(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    name = str(value.get("name")).lower()
    return look_up(ARCHITECTURES, name, "model").model_validate({**value, "name": name})


AnyArchitecture = Annotated[SerializeAsAny[Architecture], BeforeValidator(_architecture)]


class Voting(Settings):
    """Test-time augmentation: the logits of this many augmented copies are summed."""

    votes: PositiveInt = 10
    augmentation: Augmentation = Augmentation()


class SegmenterConfig(Settings):
    """The content of a model folder's `config.json`."""

    format_version: int = FORMAT_VERSION
    task: Literal["segment"] = "segment"
    model: AnyArchitecture
    dataset: str = "semantickitti"  # the layout that a data folder is read in
    classes: tuple[str, ...] = Field(min_length=1)
    label_ids: tuple[Annotated[int, Field(gt=0, lt=2**16)], ...]  # what stands for each class in a result file
    input_channels: tuple[str, ...] = ("x", "y", "z", "intensity")
    intensity_scale: PositiveFloat = 1.0  # the intensity of the strongest return, as the network sees it
    tta: Voting = Voting()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not len(self.classes) == len(set(self.classes)) == len(set(self.label_ids)) == len(self.label_ids):
            raise ValueError("classes and label_ids must be distinct, and as many of one as of the other")
        if self.input_channels not in (("x", "y", "z"), ("x", "y", "z", "intensity")):
            raise ValueError("input_channels must be x, y, z, with or without intensity")
        return self

    def network_input(self, cloud: Cloud) -> tuple[Tensor, np.ndarray]:
        """The cloud's real returns as float32 rows of the input channels, and which of its rows those are."""
        wants_intensity = "intensity" in self.input_channels
        if wants_intensity and cloud.intensity is None:
            raise ValueError("the model needs x, y, z and intensity, but the cloud has no intensity")
        cloud = cloud if wants_intensity else replace(cloud, intensity=None)
        rows = np.flatnonzero(cloud.returns())
        columns = [column[rows] for column in cloud.xyz.T]
        if (distance := max(np.abs(column).max(initial=0) for column in columns)) > MAX_DISTANCE:
            raise ValueError(
                f"points lie up to {distance:.0f} m from the origin, past the limit of {MAX_DISTANCE} m; "
                "give them in metres, and subtract the sensor's position first"
            )
        if cloud.intensity is not None:
            columns.append(self._rescaled(cloud.intensity[rows], cloud.intensity_scale))
        return torch.from_numpy(np.stack(columns, axis=1, dtype=np.float32)), rows

    def _rescaled(self, intensity: np.ndarray, scale: float | None) -> np.ndarray:
        if scale is not None:
            return intensity * (self.intensity_scale / scale)
        if np.abs(intensity).max(initial=0) > INTENSITY_HEADROOM * self.intensity_scale:
            raise ValueError(
                f"intensities run from {intensity.min():g} to {intensity.max():g}, but the model takes 0 to "
                f"{self.intensity_scale:g}; check the file's columns, or give its intensity scale (such as 255)"
            )
        return intensity


@dataclass(frozen=True)
class Segmentation:
    """A result for every row of a cloud. Rows that are no real return have label -1 and score 0."""

    labels: np.ndarray  # (N,) indices into the model's classes
    scores: np.ndarray  # (N,) the probability of that label


class Segmenter(nn.Module):
    """Wraps any `network` whose `forward(points, batch)` gives logits (N, classes); by default the config's own."""

    def __init__(self, config: SegmenterConfig, network: nn.Module | None = None) -> None:
        super().__init__()
        self.config = config
        self.network = (
            config.model.build(len(config.input_channels), len(config.classes)) if network is None else network
        )

    @property
    def classes(self) -> tuple[str, ...]:
        return self.config.classes

    def forward(self, points: Tensor, batch: Tensor | None = None) -> Tensor:
        batch = points.new_zeros(len(points), dtype=torch.int64) if batch is None else batch
        logits = self.network(points, batch)
        if logits.shape != (len(points), len(self.classes)):
            expected = f"({len(points)} points, {len(self.classes)} classes)"
            raise ValueError(f"the network must return logits of shape {expected}, but gave {tuple(logits.shape)}")
        return logits

    @torch.no_grad()
    def predict(self, cloud: Cloud | Any, *, tta: bool = False, intensity_scale: float | None = None) -> Segmentation:
        """Label a `Cloud`, or an array of x, y, z and intensity, in evaluation mode.

        `intensity_scale` is the intensity of this cloud's strongest return, if that is not the model's.
        """
        if not isinstance(cloud, Cloud):
            cloud = Cloud.from_rows(cloud.detach().cpu().double() if isinstance(cloud, Tensor) else cloud)
        if intensity_scale is not None:
            if not 0 < intensity_scale < np.inf:
                raise ValueError(f"the intensity scale must be a positive number, but is {intensity_scale}")
            cloud = replace(cloud, intensity_scale=intensity_scale)
        points, rows = self.config.network_input(cloud)
        result = Segmentation(np.full(len(cloud), -1), np.zeros(len(cloud), np.float32))
        if len(rows):
            scores, labels = self._vote(points, tta).softmax(1).max(1)
            result.labels[rows], result.scores[rows] = labels.cpu().numpy(), scores.cpu().numpy()
        return result

    def _vote(self, points: Tensor, tta: bool) -> Tensor:
        device, voting, random = next(self.parameters()).device, self.config.tta, np.random.default_rng(0)
        training = [module for module in self.modules() if module.training]
        self.eval()
        try:
            if not tta:
                return self(points.to(device)).float()
            copies = (voting.augmentation(points, random).to(device) for _ in range(voting.votes))
            return sum((self(copy).float() for copy in copies), torch.zeros((), device=device)) / voting.votes
        finally:
            for module in training:
                module.training = True
