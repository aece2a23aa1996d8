"""PointNet++ (Qi et al., NeurIPS 2017): set abstraction down to ever fewer centres, then feature propagation."""

import torch
from torch import Tensor, nn

from lidar_models.models.detr import mlp
from lidar_models.models.groupfree3d.settings import GroupFree3DSettings
from lidar_models.models.indoor import ball_groups
from mmae3d import farthest_point_sample, gather_points, knn


class PointNet2(nn.Module):
    """Takes clouds (B, N, 3 + F), and gives the second level's centres and features."""

    def __init__(self, settings: GroupFree3DSettings, in_channels: int) -> None:
        super().__init__()
        self.settings, widths = settings, [in_channels - 3, *(own[-1] for own in settings.group_channels)]
        self.downs = nn.ModuleList(
            mlp([3 + width, *own]) for width, own in zip(widths, settings.group_channels, strict=False)
        )
        outputs = [widths[-1]] * (len(widths) - 4) + [settings.width]
        self.ups = nn.ModuleList(
            mlp([widths[-1] + skip, widths[-1], out]) for skip, out in zip(widths[-2:1:-1], outputs, strict=True)
        )

    def forward(self, clouds: Tensor) -> tuple[Tensor, Tensor]:
        settings, xyz = self.settings, clouds[..., :3].contiguous()
        # Farthest point sampling is greedy, so its first points are the samples of the coarser levels.
        centres = gather_points(xyz, farthest_point_sample(xyz, settings.centres[0]))
        levels = [(xyz, clouds[..., 3:].to(next(self.parameters()).dtype))]
        for level, down in enumerate(self.downs):
            centres = centres[:, : settings.centres[level]]
            groups = ball_groups(centres, *levels[-1], settings.radii[level], settings.neighbours[level])
            levels.append((centres, down(groups).max(2).values))
        coarse, features = levels[-1]
        for up, (fine, skip) in zip(self.ups, levels[-2:1:-1], strict=True):
            coarse, features = fine, up(torch.cat([interpolated(fine, coarse, features), skip], dim=2))
        return coarse, features


def interpolated(places: Tensor, xyz: Tensor, features: Tensor) -> Tensor:
    """At each place, the features of the three nearest points, weighted by inverse distance."""
    nearest = knn(places, xyz, 3)
    weights = 1 / ((gather_points(xyz, nearest) - places[:, :, None]).norm(dim=3, keepdim=True) + 1e-8)
    return (gather_points(features, nearest) * (weights / weights.sum(2, keepdim=True)).to(features.dtype)).sum(2)
