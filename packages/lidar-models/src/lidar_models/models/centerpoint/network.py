"""The whole of CenterPoint, as a `DetectionNetwork`."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import combinations

import torch
from torch import Tensor, nn

from lidar_models.models.centerpoint import coding
from lidar_models.models.centerpoint.backbone import Backbone, from_above
from lidar_models.models.centerpoint.decoding import decode_maps
from lidar_models.models.centerpoint.head import Head, Maps
from lidar_models.models.centerpoint.losses import centre_losses
from lidar_models.models.centerpoint.neck import Neck
from lidar_models.models.centerpoint.settings import CenterPointSettings
from lidar_models.models.centerpoint.targets import make_targets
from lidar_models.models.detection import BoxBatch
from lidar_models.models.voxels import as_input
from linkconv import SparseTensor, voxelize

_ALONG_AXIS = ("x", "nx"), ("y", "ny")  # the channels that a mirror negates


class CentreHead(Head):
    """Takes a map (B, in_channels, Y, X) of `settings.map_shape`. With it, any backbone is a `DetectionNetwork`."""

    def __init__(self, settings: CenterPointSettings, in_channels: int, classes: Sequence[str]) -> None:
        super().__init__(settings, in_channels, settings.tasks(classes))
        self.settings, self.groups = settings, settings.tasks(classes)

    def loss(self, output: Maps, objects: BoxBatch) -> dict[str, Tensor]:
        targets = make_targets(self.settings, objects, output.heat.shape)
        return centre_losses(self.settings, self.groups, output, targets)

    @torch.no_grad()
    def decode(self, output: Maps) -> BoxBatch:
        return decode_maps(self.settings, self.groups, output)


class CenterPointNetwork(nn.Module):
    def __init__(self, settings: CenterPointSettings, channels: Sequence[str], classes: Sequence[str]) -> None:
        super().__init__()
        if tuple(channels[:3]) != ("x", "y", "z") or not classes:
            raise ValueError("CenterPoint needs input channels that start with x, y, z, and at least one class")
        self.settings, self.channels, self.tasks = settings, tuple(channels), settings.tasks(classes)
        self.backbone = Backbone(settings, len(channels))
        self.neck = Neck(settings, self.backbone.out_channels)
        self.head = CentreHead(settings, self.neck.out_channels, classes)

    def forward(self, points: Tensor, batch: Tensor | None = None) -> Maps:
        return self.head(self.neck(from_above(self.backbone(self.voxelize(points, batch)))))

    def voxelize(self, points: Tensor, batch: Tensor | None = None) -> SparseTensor:
        """The backbone's input: the mean of each voxel's points, for every voxel within the bounds."""
        if points.shape[1:] != (len(self.channels),):
            raise ValueError(f"expected rows of {', '.join(self.channels)}, but got the shape {tuple(points.shape)}")
        settings, clouds = self.settings, 1 if batch is None or not len(batch) else int(batch.max()) + 1
        x, _ = voxelize(points, settings.voxel_edges, batch=batch, batch_size=clouds, bounds=settings.bounds)
        features = as_input(x.features, next(self.parameters()).dtype, settings.input_gains)
        return SparseTensor(features, x.coords, self.backbone.shape, clouds)

    def loss(self, output: Maps, objects: BoxBatch) -> dict[str, Tensor]:
        return self.head.loss(output, objects)

    def decode(self, output: Maps) -> BoxBatch:
        return self.head.decode(output)

    def mirrored(self, points: Tensor, batch: Tensor | None = None) -> Maps:
        """The mean output over the mirrorings in x and y, for `decode`. An axis counts if the map is centred on it."""
        axes = [axis for axis in range(2) if self._is_centred(axis)]
        mirrorings = [chosen for count in range(len(axes) + 1) for chosen in combinations(axes, count)]
        views = [self._through_mirrors(points, batch, chosen) for chosen in mirrorings]

        def codes_at(task: int, cells: Tensor) -> Tensor:
            return coding.average([view.codes[task](cells) for view in views])

        heat = torch.stack([view.heat for view in views]).mean(0)
        return Maps(heat, [partial(codes_at, task) for task in range(len(self.tasks))])

    def _is_centred(self, axis: int) -> bool:
        low, high = self.settings.bounds[axis::3]
        end = low + self.settings.map_shape[1 - axis] * self.settings.cell_edges[axis]
        return math.isclose(high, -low, rel_tol=1e-6) and math.isclose(end, -low, rel_tol=1e-6)

    def _through_mirrors(self, points: Tensor, batch: Tensor | None, axes: Sequence[int]) -> Maps:
        """The output for the mirrored points, mirrored back."""
        if not axes:
            return self(points, batch)
        axis, signs = axes[0], [-1 if name in _ALONG_AXIS[axes[0]] else 1 for name in self.channels]
        view = self._through_mirrors(points * points.new_tensor(signs), batch, axes[1:])

        def codes_at(task: int, cells: Tensor) -> Tensor:
            opposite = cells.clone()
            opposite[:, 2 - axis] = view.heat.shape[3 - axis] - 1 - cells[:, 2 - axis]
            return coding.mirror(view.codes[task](opposite), axis)

        return Maps(view.heat.flip(3 - axis), [partial(codes_at, task) for task in range(len(self.tasks))])


class CenterPoint(CenterPointSettings):
    """The architecture: settings that build their network."""

    def network(self, channels: Sequence[str], classes: Sequence[str]) -> CenterPointNetwork:
        return CenterPointNetwork(self, channels, classes)
