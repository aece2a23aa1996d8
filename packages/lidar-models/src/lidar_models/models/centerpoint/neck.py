"""CenterPoint's neck: dense convolutions on the BEV map, at several scales."""

import torch
from torch import Tensor, nn

from lidar_models.models.centerpoint.backbone import NORM
from lidar_models.models.centerpoint.settings import CenterPointSettings


class Neck(nn.Module):
    """Each level after the first halves the map. All are brought back to its size and joined."""

    def __init__(self, settings: CenterPointSettings, in_channels: int) -> None:
        super().__init__()
        self.levels, self.ups = nn.ModuleList(), nn.ModuleList()
        for level, (width, depth) in enumerate(zip(settings.neck_channels, settings.each("neck_depth"), strict=True)):
            layers = [nn.Conv2d(in_channels, width, 3, stride=2 if level else 1, padding=1, bias=False)]
            layers += [nn.Conv2d(width, width, 3, padding=1, bias=False) for _ in range(depth - 1)]
            self.levels.append(nn.Sequential(*(conv_bn_relu(layer, **NORM) for layer in layers)))
            kind = nn.ConvTranspose2d if level else nn.Conv2d
            self.ups.append(
                conv_bn_relu(kind(width, settings.neck_out_channels, 2**level, 2**level, bias=False), **NORM)
            )
            in_channels = width
        self.out_channels = settings.neck_out_channels * len(self.levels)

    def forward(self, x: Tensor) -> Tensor:
        (rows, columns), outputs = x.shape[2:], []
        for level, up in zip(self.levels, self.ups, strict=True):
            x = level(x)
            outputs.append(up(x)[:, :, :rows, :columns])  # an odd size comes back too large
        return torch.cat(outputs, dim=1)


def conv_bn_relu(
    convolution: nn.Conv2d | nn.ConvTranspose2d, eps: float = 1e-5, momentum: float = 0.1
) -> nn.Sequential:
    return nn.Sequential(convolution, nn.BatchNorm2d(convolution.out_channels, eps, momentum), nn.ReLU(inplace=True))
