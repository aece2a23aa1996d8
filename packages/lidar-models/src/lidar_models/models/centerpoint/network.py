"""The whole of CenterPoint, as a `DetectionNetwork`."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import combinations

import torch
from torch import Tensor, nn

from lidar_models.models.centerpoint import coding
from lidar_models.models.centerpoint.backbone import Backbone, from_above
from lidar_models.models.centerpoint.head import CentreHead
from lidar_models.models.centerpoint.maps import Maps
from lidar_models.models.centerpoint.neck import Neck
from lidar_models.models.centerpoint.settings import CenterPointSettings
from lidar_models.models.detection import BoxBatch
from lidar_models.models.voxels import as_input
from linkconv import SparseTensor, voxelize

_ALONG_AXIS = ("x", "nx"), ("y", "ny")  # the channels that a mirror negates


class CenterPointNetwork(nn.Module):
    """The whole of CenterPoint, as a `DetectionNetwork`: voxels, a sparse backbone, a BEV neck and a `CentreHead`.

    Args:
        settings: its sizes.
        channels: the names of its input channels, starting with "x", "y" and "z".
        classes: the names of its classes.

    Example:
        >>> settings = CenterPoint(bounds=(-8, -8, -1, 8, 8, 1), voxel_edges=(1, 1, 1), stage_channels=(16, 16))
        >>> network = CenterPointNetwork(settings, ["x", "y", "z"], ["car"]).eval()
        >>> points = torch.rand(100, 3)
        >>> network(points).heat.shape, network.decode(network.mirrored(points)).boxes.shape[1]
        (torch.Size([1, 1, 8, 8]), 7)
    """

    def __init__(self, settings: CenterPointSettings, channels: Sequence[str], classes: Sequence[str]) -> None:
        super().__init__()
        if tuple(channels[:3]) != ("x", "y", "z") or not classes:
            raise ValueError("CenterPoint needs input channels that start with x, y, z, and at least one class")
        self.settings, self.channels = settings, tuple(channels)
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
        """Double-flip test-time augmentation: the mean output over the mirrorings in x and y.

        Args:
            points: (N, channels).
            batch: (N,) the cloud of each point.

        Returns:
            An output for `decode`. An axis is mirrored only if the map is centred on it.
        """
        axes = [axis for axis in range(2) if self._is_centred(axis)]
        mirrorings = [chosen for count in range(len(axes) + 1) for chosen in combinations(axes, count)]
        views = [self._through_mirrors(points, batch, chosen) for chosen in mirrorings]

        def codes_at(task: int, cells: Tensor) -> Tensor:
            return coding.average([view.codes[task](cells) for view in views])

        heat = torch.stack([view.heat for view in views]).mean(0)
        return Maps(heat, [partial(codes_at, task) for task in range(len(self.head.tasks))])

    def _is_centred(self, axis: int) -> bool:
        low, high = self.settings.bounds[axis::3]
        end = low + self.settings.map_shape[1 - axis] * self.settings.cell_edges[axis]
        return math.isclose(high, -low, rel_tol=1e-6) and math.isclose(end, -low, rel_tol=1e-6)

    def _through_mirrors(self, points: Tensor, batch: Tensor | None, axes: Sequence[int]) -> Maps:
        """The output for the mirrored points, mirrored back."""
        if not axes:
            return self(points, batch)
        axis = axes[0]
        signs = [-1 if name in _ALONG_AXIS[axis] else 1 for name in self.channels]
        view = self._through_mirrors(points * points.new_tensor(signs), batch, axes[1:])

        def codes_at(task: int, cells: Tensor) -> Tensor:
            opposite = cells.clone()
            opposite[:, 2 - axis] = view.heat.shape[3 - axis] - 1 - cells[:, 2 - axis]
            return coding.mirror(view.codes[task](opposite), axis)

        return Maps(view.heat.flip(3 - axis), [partial(codes_at, task) for task in range(len(self.head.tasks))])


class CenterPoint(CenterPointSettings):
    """CenterPoint and the LinK detector: settings that build their network.

    Args:
        **settings: those of `CenterPointSettings`.

    Example:
        >>> settings = CenterPoint(bounds=(-8, -8, -1, 8, 8, 1), voxel_edges=(1, 1, 1), stage_channels=(16, 16))
        >>> settings.map_shape
        (8, 8)
        >>> settings.network(["x", "y", "z"], ["car"]).backbone.shape[:2]
        (16, 16)
    """

    def network(self, channels: Sequence[str], classes: Sequence[str]) -> CenterPointNetwork:
        return CenterPointNetwork(self, channels, classes)
