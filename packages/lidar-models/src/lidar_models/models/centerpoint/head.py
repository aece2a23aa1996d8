"""CenterPoint's head. Heat maps are dense; boxes are worked out only at the cells where they are asked for."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lidar_models.models.centerpoint.neck import normalised
from lidar_models.models.centerpoint.settings import CenterPointSettings

BRANCHES = {"offset": 2, "z": 1, "size": 3, "heading": 2, "velocity": 2}  # a box's code; see `coding`
Reader = Callable[[Tensor], Tensor]  # from cells (N, 3), as cloud, row and column, to a row of values for each


class Maps(NamedTuple):
    heat: Tensor  # (B, classes, Y, X): the probability that a cell holds a centre
    codes: Sequence[Reader]  # for each task


class Head(nn.Module):
    def __init__(self, settings: CenterPointSettings, in_channels: int, tasks: Sequence[Sequence[int]]) -> None:
        super().__init__()
        widths = [in_channels] + [settings.head_channels] * (settings.head_depth - 1)
        self.shared = nn.Sequential(*(normalised(_convolution(width, settings.head_channels)) for width in widths))
        self.tasks = nn.ModuleList(Task(settings, len(labels)) for labels in tasks)
        self.labels = [label for labels in tasks for label in labels]

    def forward(self, x: Tensor) -> Maps:
        x = self.shared(x)
        logits, codes = zip(*(task(x) for task in self.tasks), strict=True)
        planes = dict(zip(self.labels, (plane for part in logits for plane in part.unbind(1)), strict=True))
        return Maps(_precise(torch.stack([planes[label] for label in sorted(planes)], dim=1)).sigmoid(), codes)


class Task(nn.Module):
    """The branches of one group of classes. Those of the box keep their hidden layers side by side, as one."""

    def __init__(self, settings: CenterPointSettings, classes: int) -> None:
        super().__init__()
        shared, width = settings.head_channels, settings.branch_channels
        sizes = {name: size for name, size in BRANCHES.items() if settings.velocity or name != "velocity"}
        self.heat = nn.Sequential(normalised(_convolution(shared, width)), _convolution(width, classes))
        nn.init.constant_(self.heat.get_parameter("1.bias"), -2.19)  # a probability of 0.1
        self.hidden = normalised(_convolution(shared, width * len(sizes)))
        self.outputs = nn.ModuleDict({name: _convolution(width, size) for name, size in sizes.items()})

    def forward(self, x: Tensor) -> tuple[Tensor, Reader]:
        # In training, the norm's statistics need the hidden layer everywhere.
        hidden = partial(_read, self.hidden(x)) if self.hidden[1].training else partial(self._hidden_at, x)
        return self.heat(x), partial(self._codes_at, hidden, x.shape[2:])

    def _codes_at(self, hidden: Callable[[Tensor], Tensor], shape: Sequence[int], cells: Tensor) -> Tensor:
        weight = torch.block_diag(*(layer.get_parameter("weight").flatten(1) for layer in self.outputs.values()))
        bias = torch.cat([layer.get_parameter("bias") for layer in self.outputs.values()])
        places = (cells[:, 0] * shape[0] + cells[:, 1]) * shape[1] + cells[:, 2]
        return _precise(_convolve_at(hidden, shape, places, weight, bias))

    def _hidden_at(self, x: Tensor, places: Tensor) -> Tensor:
        convolution, norm = self.hidden[0], cast(nn.BatchNorm2d, self.hidden[1])
        places, repeats = places.unique(return_inverse=True)  # candidates come in clusters
        weight, bias = convolution.get_parameter("weight"), convolution.get_parameter("bias")
        rows = _convolve_at(partial(_read, x), x.shape[2:], places, weight, bias)
        rows = F.batch_norm(rows, norm.running_mean, norm.running_var, norm.weight, norm.bias, eps=norm.eps)
        return rows.relu_().index_select(0, repeats)


def _convolution(in_channels: int, out_channels: int) -> nn.Conv2d:
    return nn.Conv2d(in_channels, out_channels, 3, padding=1)


def _read(x: Tensor, places: Tensor) -> Tensor:
    """The channels at some places, which count through the clouds, rows and columns of a map."""
    return x.permute(0, 2, 3, 1).flatten(0, 2).index_select(0, places)


def _convolve_at(
    read: Callable[[Tensor], Tensor], shape: Sequence[int], places: Tensor, weight: Tensor, bias: Tensor
) -> Tensor:
    """A padded 3 × 3 convolution at some places of the map that `read` gives."""
    (rows, columns), places, taps = shape, places[:, None], torch.arange(9, device=places.device)
    down, across = taps // 3 - 1, taps % 3 - 1
    row, column = places // columns % rows + down, places % columns + across
    on_map = (row >= 0) & (row < rows) & (column >= 0) & (column < columns)
    windows = read((places + (down * columns + across) * on_map).flatten()) * on_map.view(-1, 1)
    weight = weight.reshape(len(weight), -1, 9).mT.flatten(1)
    return F.linear(windows.view(len(places), weight.shape[1]).to(weight.dtype), weight, bias)


def _precise(values: Tensor) -> Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))
