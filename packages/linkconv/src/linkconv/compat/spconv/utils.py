"""spconv's voxel generators: those of `spconv.pytorch.utils` and of `spconv.utils`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from linkconv._devices import accumulator_dtype
from linkconv.compat import _tensorview
from linkconv.hard_voxels import fill_voxels, rounded_shape
from linkconv.voxels import checked_corners, checked_voxel_size


class PointToVoxel:
    """Hard voxelisation with spconv's arguments, rounding and order. It runs on the points' device.

    Args:
        vsize_xyz: a voxel's three edges, in metres.
        coors_range_xyz: (x0, y0, z0, x1, y1, z1). Points outside it, or not finite, are dropped.
        num_point_features: the columns of a point, x, y and z included.
        max_num_voxels: the most voxels to return; the first to get a point are kept.
        max_num_points_per_voxel: P, the slots in a voxel.
        device: has no effect.

    Example:
        >>> voxels, indices, counts = PointToVoxel([1, 1, 1], [0, 0, 0, 4, 4, 4], 3, 9, 5)(torch.tensor([[1.0, 2, 3]]))
        >>> voxels.shape, indices.tolist(), counts.tolist()
        (torch.Size([1, 5, 3]), [[3, 2, 1]], [1])
    """

    def __init__(
        self, vsize_xyz: Sequence[float], coors_range_xyz: Sequence[float], num_point_features: int,
        max_num_voxels: int, max_num_points_per_voxel: int, device: torch.device | str = "cpu",
    ) -> None:  # fmt: skip
        if len(vsize_xyz) != 3:
            raise NotImplementedError(f"PointToVoxel is supported in 3D only, but vsize_xyz is {vsize_xyz}")
        size = checked_voxel_size(np.asarray(vsize_xyz, np.float32).tolist())
        corners = checked_corners(np.asarray(coors_range_xyz, np.float32).tolist())
        self.ndim, self.device, self.num_point_features = 3, torch.device(device), num_point_features
        self.max_num_voxels, self.max_num_points_per_voxel = max_num_voxels, max_num_points_per_voxel
        # As spconv's, these are in z, y, x order.
        self.vsize, self.grid_size = size[::-1], rounded_shape(size, corners)[::-1]
        self.coors_range = [*corners[2::-1], *corners[:2:-1]]

    def __call__(self, pc: Tensor, clear_voxels: bool = True, empty_mean: bool = False) -> tuple[Tensor, ...]:
        """The first three results of `generate_voxel_with_id`."""
        return self.generate_voxel_with_id(pc, clear_voxels, empty_mean)[:3]

    def generate_voxel_with_id(
        self, pc: Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> tuple[Tensor, ...]:
        """Voxelise points (N, C). Spare slots hold zeros, or with `empty_mean` the mean of their voxel's points.

        Returns:
            The float32 voxels (M, P, C), their indices (M, 3) as z, y, x, their numbers of points (M,), and each
            point's voxel (N,) or -1.
        """
        if pc.shape[1:] != (self.num_point_features,):
            raise ValueError(f"points must be (N, {self.num_point_features}), but their shape is {tuple(pc.shape)}")
        voxels, cells, counts, inverse = fill_voxels(
            pc.detach().to(accumulator_dtype(pc.dtype)), self.vsize[::-1], self.coors_range[2::-1],
            self.grid_size[::-1], self.max_num_points_per_voxel, self.max_num_voxels,
        )  # fmt: skip
        if empty_mean:
            used = torch.arange(voxels.shape[1], device=pc.device)[:, None] < counts[:, None, None]
            voxels = voxels.where(used, voxels.sum(1, keepdim=True) / counts[:, None, None])
        return voxels.float(), torch.stack(cells.unbind(1)[::-1], dim=1), counts, inverse


class Point2VoxelCPU3d:
    """`PointToVoxel` for arrays wrapped by `cumm.tensorview.from_numpy`, as OpenPCDet's data loader calls it."""

    def __init__(
        self, vsize_xyz: Sequence[float], coors_range_xyz: Sequence[float], num_point_features: int,
        max_num_voxels: int, max_num_points_per_voxel: int,
    ) -> None:  # fmt: skip
        self._generator = PointToVoxel(
            vsize_xyz, coors_range_xyz, num_point_features, max_num_voxels, max_num_points_per_voxel
        )
        self.grid_size = self._generator.grid_size

    def point_to_voxel(self, points: Any, clear_voxels: bool = True) -> tuple[_tensorview.Tensor, ...]:
        """The voxels, their indices and their numbers of points."""
        return self._voxelize(points, empty_mean=False)

    def point_to_voxel_empty_mean(self, points: Any, clear_voxels: bool = True) -> tuple[_tensorview.Tensor, ...]:
        """As `point_to_voxel`, with each voxel's mean in its spare slots."""
        return self._voxelize(points, empty_mean=True)

    def _voxelize(self, points: Any, *, empty_mean: bool) -> tuple[_tensorview.Tensor, ...]:
        array = np.require(points.numpy_view(), requirements=["C", "W"])
        results = self._generator(torch.from_numpy(array), empty_mean=empty_mean)
        return tuple(_tensorview.from_numpy(result.numpy()) for result in results)


def gather_features_by_pc_voxel_id(seg_res_features: Tensor, pc_voxel_id: Tensor, invalid_value: float = 0) -> Tensor:
    """Each point's row (N, ...) of the voxels' results (M, ...), and `invalid_value` for a point with no voxel."""
    spare_row = seg_res_features.new_full((1, *seg_res_features.shape[1:]), invalid_value)
    return torch.cat([seg_res_features, spare_row])[pc_voxel_id.to(seg_res_features.device)]
