"""The settings that a network is built from."""

import json
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import JsonValue, model_validator
from torch import Tensor, nn

from lidar_models.metrics.profile import Profile
from lidar_models.models.voxels import nearest_cells
from lidar_models.support.settings import Settings
from lidar_models.transforms.sampling import Voxelization


class Architecture(Settings):
    """The settings of a network, which also build it. Add a subclass to `ARCHITECTURES` to give recipes a new network.

    A subclass overrides `build`, or `network` if it needs the names of the channels or classes. The rest is optional.
    """

    name: str  # its key in `ARCHITECTURES`
    task: ClassVar[str | None] = "segment"  # a key of `tasks.TASKS`; None for any
    summary: ClassVar[tuple[str, ...]] = ()  # the settings that tell its recipes apart
    needs_sensor: ClassVar[bool] = False  # whether it projects points from the origin, so that it cannot take tiles
    channels_taken: ClassVar[tuple[str, ...] | None] = None  # which of a user's data it gets by default; None is all

    def build(self, in_channels: int, classes: int) -> nn.Module:
        """Create the network with random weights, for these numbers of input channels and classes."""
        raise NotImplementedError

    def fitted(self, data: Profile, channels: Sequence[str], tile_size: float | None) -> dict[str, Any]:
        """The settings to change for a user's own data, given its measurements."""
        return {}

    def load_published(self, network: Any, classes: Sequence[str]) -> list[str]:
        """Before training, load any published weights that the settings name. Returns a line about each."""
        return []

    def network(self, channels: Sequence[str], classes: Sequence[str]) -> nn.Module:
        """Create the network with random weights.

        Args:
            channels: the names of its input channels, starting with "x", "y" and "z".
            classes: the names of its classes.

        Returns:
            The network, in training mode.

        Example:
            >>> from lidar_models.models.link import MinkUNet
            >>> MinkUNet(channels=16).network(["x", "y", "z"], ["ground", "other"]).voxel_size
            0.05
        """
        return self.build(len(channels), len(classes))

    def rings(self, xyz: np.ndarray, stored: np.ndarray | None) -> np.ndarray:
        """The "ring" channel, given the file's own if it has one."""
        return np.full(len(xyz), -1) if stored is None else stored

    def scored_cells(self, points: Tensor, channels: Sequence[str], labels: Tensor) -> tuple[Tensor, Tensor]:
        """A row of `points` for each of the network's own pixels or voxels, and that cell's true label."""
        raise ValueError(f"a {self.name} is scored on points; only fidnet and cylinder3d have cells to score on")

    @property
    def voxelization(self) -> Voxelization:
        """The network's rule from points to voxels, which sampling and test-time augmentation follow."""
        return Voxelization(nearest_cells, getattr(self, "voxel_size", None))


class OwnNetwork(Architecture):
    """A user's network. A model folder holds its class's name and arguments, and never makes us import its code."""

    task = None
    name: str = "own"
    class_name: str
    arguments: dict[str, JsonValue] | None = None  # after `in_channels` and `classes`; None for a ready-made instance

    @model_validator(mode="wrap")
    @classmethod
    def _gather_arguments(cls, values: Any, validate: Callable[[Any], Self]) -> Self:
        """Any other `model.*` setting is an argument of the class."""
        if isinstance(values, dict) and isinstance(values.get("arguments"), dict):
            own = {name: value for name, value in values.items() if name in cls.model_fields}
            further = {name: value for name, value in values.items() if name not in own}
            values = own | {"arguments": json.loads(json.dumps(own["arguments"] | further, default=repr))}
        return validate(values)

    def build(self, in_channels: int, classes: int) -> nn.Module:
        if self.arguments is None:
            remedy = f"in Python, use load_model(folder, network={self.class_name}(...))"
        else:
            remedy = (
                f"name its module with --network MODULE:{self.class_name}, or in Python pass network={self.class_name}"
            )
        raise ValueError(f"this model is a {self.class_name}, whose code is not stored with it; {remedy}")
