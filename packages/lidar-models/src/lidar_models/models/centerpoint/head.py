"""CenterPoint's head. Heat maps are dense; boxes are worked out only at the cells where they are asked for."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lidar_models.models.centerpoint.decoding import decode_maps
from lidar_models.models.centerpoint.losses import centre_losses
from lidar_models.models.centerpoint.maps import Maps, Reader
from lidar_models.models.centerpoint.neck import conv_bn_relu
from lidar_models.models.centerpoint.settings import CenterPointSettings
from lidar_models.models.centerpoint.targets import make_targets
from lidar_models.models.detection import BoxBatch

BRANCHES = {"offset": 2, "z": 1, "size": 3, "heading": 2, "velocity": 2}  # a box's code; see `coding`


class CentreHead(nn.Module):
    """CenterPoint's centre head, with its losses and decoding. With it, any backbone is a `DetectionNetwork`.

    It takes a bird's-eye view (BEV) map (B, in_channels, Y, X), where (Y, X) is `settings.map_shape`.

    Args:
        settings: the map's bounds and cells, the head's sizes, and the settings of the losses and of decoding.
        in_channels: of the map.
        classes: their names, which `settings.class_groups` sorts into tasks.

    Example:
        >>> from lidar_models.models.centerpoint import CenterPoint
        >>> settings = CenterPoint(bounds=(0, 0, -3, 16, 16, 1), voxel_edges=(0.2, 0.2, 0.2))
        >>> head = CentreHead(settings, in_channels=8, classes=["car", "pedestrian"])
        >>> output = head(torch.rand(1, 8, *settings.map_shape))
        >>> output.heat.shape
        torch.Size([1, 2, 10, 10])
        >>> car = BoxBatch(torch.tensor([[10, 5, 0, 4.2, 1.8, 1.5, 0.3]]), torch.tensor([0]), torch.tensor([0]))
        >>> list(head.loss(output, car)), head.decode(output).boxes.shape[1]
        (['heat', 'box'], 7)
    """

    def __init__(self, settings: CenterPointSettings, in_channels: int, classes: Sequence[str]) -> None:
        super().__init__()
        self.settings, self.groups = settings, settings.tasks(classes)
        widths = [in_channels] + [settings.head_channels] * (settings.head_depth - 1)
        self.shared = nn.Sequential(*(conv_bn_relu(_convolution(width, settings.head_channels)) for width in widths))
        self.tasks = nn.ModuleList(Task(settings, len(labels)) for labels in self.groups)

    def forward(self, x: Tensor) -> Maps:
        x = self.shared(x)
        logits, codes = zip(*(task(x) for task in self.tasks), strict=True)
        planes: dict[int, Tensor] = {}  # by label
        for labels, task_logits in zip(self.groups, logits, strict=True):
            planes.update(zip(labels, task_logits.unbind(1), strict=True))
        heat = torch.stack([planes[label] for label in sorted(planes)], dim=1)
        return Maps(_at_least_float32(heat).sigmoid(), codes)

    def loss(self, output: Maps, objects: BoxBatch) -> dict[str, Tensor]:
        """The focal loss of the heat maps, "heat", and the L1 loss of the boxes, "box"; see `DetectionNetwork`."""
        targets = make_targets(self.settings, objects, output.heat.shape)
        return centre_losses(self.settings, self.groups, output, targets)

    @torch.no_grad()
    def decode(self, output: Maps) -> BoxBatch:
        """The detections that are left after NMS, by falling score; see `DetectionNetwork`."""
        return decode_maps(self.settings, self.groups, output)


class Task(nn.Module):
    """The branches of one group of classes. Those of the box keep their hidden layers side by side, as one."""

    def __init__(self, settings: CenterPointSettings, classes: int) -> None:
        super().__init__()
        shared, width = settings.head_channels, settings.branch_channels
        sizes = {name: size for name, size in BRANCHES.items() if settings.velocity or name != "velocity"}
        self.heat = nn.Sequential(conv_bn_relu(_convolution(shared, width)), _convolution(width, classes))
        nn.init.constant_(self.heat.get_parameter("1.bias"), -2.19)  # a probability of 0.1
        self.hidden = conv_bn_relu(_convolution(shared, width * len(sizes)))
        self.outputs = nn.ModuleDict({name: _convolution(width, size) for name, size in sizes.items()})

    def forward(self, x: Tensor) -> tuple[Tensor, Reader]:
        """The reader holds copies of the weights, so its values stay right after an optimiser's step."""
        # In training, the norm's statistics need the hidden layer everywhere.
        hidden = partial(_read, self.hidden(x)) if self.hidden[1].training else self._hidden_reader(x)
        weight = torch.block_diag(*(layer.get_parameter("weight").flatten(1) for layer in self.outputs.values()))
        bias = torch.cat([layer.get_parameter("bias") for layer in self.outputs.values()])
        rows, columns = x.shape[2:]

        def codes_at(cells: Tensor) -> Tensor:
            places = (cells[:, 0] * rows + cells[:, 1]) * columns + cells[:, 2]
            return _at_least_float32(_convolve_at(hidden, (rows, columns), places, weight, bias))

        return self.heat(x), codes_at

    def _hidden_reader(self, x: Tensor) -> Callable[[Tensor], Tensor]:
        """A function that computes the hidden layer at some places only."""
        convolution, norm = cast(Any, self.hidden)[:2]
        weight, bias = convolution.weight.clone(), convolution.bias.clone()
        mean, variance = norm.running_mean.clone(), norm.running_var.clone()
        scale, shift = norm.weight.clone(), norm.bias.clone()

        def hidden_at(places: Tensor) -> Tensor:
            places, repeats = places.unique(return_inverse=True)  # candidates come in clusters
            rows = _convolve_at(partial(_read, x), x.shape[2:], places, weight, bias)
            return F.batch_norm(rows, mean, variance, scale, shift, eps=norm.eps).relu_().index_select(0, repeats)

        return hidden_at


def _convolution(in_channels: int, out_channels: int) -> nn.Conv2d:
    return nn.Conv2d(in_channels, out_channels, 3, padding=1)


def _read(x: Tensor, places: Tensor) -> Tensor:
    """The channels at some places, which count through the clouds, rows and columns of a map."""
    return x.permute(0, 2, 3, 1).flatten(0, 2).index_select(0, places)


def _convolve_at(
    read: Callable[[Tensor], Tensor], shape: Sequence[int], places: Tensor, weight: Tensor, bias: Tensor
) -> Tensor:
    """A padded 3 × 3 convolution at some places of the map that `read` gives."""
    rows, columns = shape
    places, taps = places[:, None], torch.arange(9, device=places.device)
    down, across = taps // 3 - 1, taps % 3 - 1
    row, column = places // columns % rows + down, places % columns + across
    on_map = (row >= 0) & (row < rows) & (column >= 0) & (column < columns)
    windows = read((places + (down * columns + across) * on_map).flatten()) * on_map.view(-1, 1)
    weight = weight.reshape(len(weight), -1, 9).mT.flatten(1)
    return F.linear(windows.view(len(places), weight.shape[1]).to(weight.dtype), weight, bias)


def _at_least_float32(values: Tensor) -> Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))
