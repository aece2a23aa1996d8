"""Turns a network on voxels into a segmenter of points."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lidar_models.metrics.profile import Profile
from linkconv import voxelize_cells

__all__ = ["VoxelSegmenter"]


def nearest_cells(points: Tensor, voxel_size: float) -> Tensor:
    """`round(xyz / voxel_size)`, half to even. Like LinK's authors' code, it divides float32 points in float32."""
    return _in_cells(points[:, :3], voxel_size).round_().long()


def floor_cells(points: Tensor, voxel_size: float) -> Tensor:
    """`floor(xyz / voxel_size)`. Like PTv3's authors' code, it divides in float64."""
    return _in_cells(points[:, :3] if points.is_mps else points[:, :3].double(), voxel_size).floor_().long()


def _in_cells(xyz: Tensor, voxel_size: float) -> Tensor:
    xyz = xyz.to(torch.promote_types(xyz.dtype, torch.float32))
    if not xyz.sum().isfinite():
        raise ValueError("some points have NaN or infinite coordinates; drop those rows, or use predict")
    return xyz / xyz.new_full((), voxel_size)  # a GPU would multiply by a plain number's reciprocal


def fitted_gains(gains: Sequence[float] | None, data: Profile, channels: Sequence[str]) -> tuple[float, ...] | None:
    """Input gains for x, y, z and the next channel. In a tile, x and y say nothing of what a point is."""
    x, y, z, fourth = (*(gains or ()), 1.0, 1.0, 1.0, 1.0)[:4]
    fitted = *((0.0, 0.0) if data.survey else (x, y)), z, fourth if "intensity" in channels else 1.0
    return fitted if gains or data.survey else None


def fitted_voxels(settings: Any, data: Profile, channels: Sequence[str]) -> dict[str, Any]:
    """The input gains and voxel size for a user's data. Voxels finer than a survey's spacing have no neighbours."""
    changes: dict[str, Any] = {"input_gains": fitted_gains(settings.input_gains, data, channels)}
    changes["voxel_size"] = max(settings.voxel_size, data.spacing) if data.survey else settings.voxel_size
    return {name: value for name, value in changes.items() if value != getattr(settings, name)}


def as_input(features: Tensor, dtype: torch.dtype, gains: Sequence[float] | None = None) -> Tensor:
    """Cast features to a network's dtype, with `gains` on their first columns."""
    features = features.to(torch.promote_types(features.dtype, torch.float32))
    if gains:
        gains = [*gains, *[1.0] * features.shape[1]][: features.shape[1]]
        features = features * torch.tensor(gains).to(features.device, non_blocking=features.is_cuda)
    largest = torch.finfo(torch.float16).max  # a 16-bit intensity can be just too large for float16
    return features.clamp(-largest, largest).to(dtype)


class VoxelSegmenter(nn.Module):
    """Makes a segmenter of points from any network on sparse voxels.

    A voxel takes its first point's row as features, and gives its logits to all its points. Cells count from each
    cloud's lowest corner.

    Args:
        backbone: maps a `SparseTensor` to logits on the same cells.
        voxel_size: in metres.
        gains: factors for the first input channels, to bring metres and intensities to like sizes.
        cells: maps points and the voxel size to integer cells (N, 3). The default rounds.

    Example:
        >>> from linkconv import Pointwise
        >>> segmenter = VoxelSegmenter(Pointwise(torch.nn.Linear(4, 3)), voxel_size=0.1)
        >>> segmenter(torch.rand(100, 4)).shape
        torch.Size([100, 3])
    """

    def __init__(
        self,
        backbone: nn.Module,
        voxel_size: float,
        gains: Sequence[float] = (),
        *,
        cells: Callable[[Tensor, float], Tensor] = nearest_cells,
    ) -> None:
        super().__init__()
        self.gains, self.cells = gains, cells
        self.backbone, self.voxel_size = backbone, voxel_size

    def forward(self, points: Tensor, batch: Tensor | None = None) -> Tensor:
        """Logits (N, classes) for `points` (N, channels), where `batch` (N,) is each point's cloud."""
        cells = self.cells(points.detach(), self.voxel_size)
        batch = torch.zeros_like(cells[:, 0]) if batch is None else batch.long()
        if len(cells):
            corners = cells.new_zeros(int(batch.max()) + 1, 3)
            corners.scatter_reduce_(0, batch[:, None].expand(-1, 3), cells, "amin", include_self=False)
            cells = cells - corners.index_select(0, batch)
        x, inverse = voxelize_cells(cells, points, batch=batch, reduce="first")
        features = as_input(x.features.float(), next(self.parameters()).dtype, self.gains)
        return F.embedding(inverse, self.backbone(x.with_features(features)).features)
