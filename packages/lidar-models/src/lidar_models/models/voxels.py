"""Turns a network on voxels into a segmenter of points."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from linkconv import voxelize_cells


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


class VoxelSegmenter(nn.Module):
    """A voxel takes its first point's row as features, and gives its logits to all its points.

    Cells count from each cloud's lowest corner. `backbone` maps a `SparseTensor` to logits on the same cells.
    `gains` multiply the first input channels, to bring metres and intensities to like sizes.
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
        cells = self.cells(points.detach(), self.voxel_size)
        batch = torch.zeros_like(cells[:, 0]) if batch is None else batch.long()
        if len(cells):
            corners = cells.new_zeros(int(batch.max()) + 1, 3)
            corners.scatter_reduce_(0, batch[:, None].expand(-1, 3), cells, "amin", include_self=False)
            cells = cells - corners.index_select(0, batch)
        x, inverse = voxelize_cells(cells, points, batch=batch, reduce="first")
        largest = torch.finfo(torch.float16).max  # a 16-bit intensity can be just too large for float16
        features = x.features.float()
        if self.gains:
            gains = [*self.gains, *[1.0] * features.shape[1]][: features.shape[1]]
            features = features * torch.tensor(gains).to(features.device, non_blocking=features.is_cuda)
        features = features.clamp(-largest, largest).to(next(self.parameters()).dtype)
        return F.embedding(inverse, self.backbone(x.with_features(features)).features)
