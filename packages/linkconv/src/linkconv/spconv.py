"""Interchange with spconv 2, through whichever build of it is installed.

spconv does not know what its index columns mean, so everything here takes `axes`: "zyx" for OpenPCDet, MMDetection3D
and CenterPoint, or "xyz" for Pointcept.
"""

from typing import Any

import spconv.pytorch as spconv
import torch
from torch import Tensor, nn

from linkconv import blocks, layers
from linkconv.tensor import SparseTensor

# For each layout, where the three spatial axes, the input channels and the output channels are stored.
WEIGHT_LAYOUTS = {"out-kernel-in": (1, 2, 3, 4, 0), "kernel-out-in": (0, 1, 2, 4, 3), "kernel-in-out": (0, 1, 2, 3, 4)}


def from_spconv(tensor: spconv.SparseConvTensor, *, axes: str) -> SparseTensor:
    """The same features, in the same row order, with the cells and shape in x, y, z order."""
    places = _places(axes)
    coords = tensor.indices[:, [0, *(place + 1 for place in places)]]
    x = SparseTensor(tensor.features, coords, [int(tensor.spatial_shape[place]) for place in places], tensor.batch_size)
    x._grid.cache["spconv", axes.lower()] = tensor.replace_feature(tensor.features.new_empty(0, 0))
    return x


def to_spconv(x: SparseTensor, *, axes: str) -> spconv.SparseConvTensor:
    """The reverse of `from_spconv`. On cells that came from there, the tensor gets its `indice_dict` back."""
    places = _places(axes)
    if (source := x._grid.cache.get(("spconv", axes.lower()))) is not None:
        return source.replace_feature(x.features)
    shape = x._dense_shape()
    if max(shape) >= 2**31:
        raise ValueError(f"spconv's indices are int32, but the grid's shape is {shape}")
    stored = [places.index(place) for place in range(3)]
    indices = x.coords[:, [0, *(axis + 1 for axis in stored)]].int().contiguous()
    return spconv.SparseConvTensor(x.features, indices, [shape[axis] for axis in stored], max(x.batch_size, 1))


def weight_from_spconv(weight: Tensor, *, axes: str, layout: str = "out-kernel-in") -> Tensor:
    """A copy of a spconv weight as (kx, ky, kz, C_in, C_out).

    `layout` is "out-kernel-in" from spconv 2.2 on, "kernel-in-out" in 1.x, and in 2.1 "out-kernel-in" or, for its
    native algorithm, "kernel-out-in". For a 1×1×1 layer use `layer_from_spconv`, as spconv reads that its own way.
    """
    if layout not in WEIGHT_LAYOUTS or weight.ndim != 5:
        raise ValueError(
            f"expected a 5-D weight and a layout of {list(WEIGHT_LAYOUTS)}, got {weight.ndim}-D, {layout!r}"
        )
    ordered = weight.detach().permute(WEIGHT_LAYOUTS[layout]).permute(*_places(axes), 3, 4)
    return ordered.clone(memory_format=torch.contiguous_format)


def layer_from_spconv(layer: spconv.conv.SparseConvolution, *, axes: str) -> nn.Module:
    """The linkconv layer that computes what a submanifold, strided, transposed or inverse spconv layer does."""
    kernel, stride, padding, dilation, output_padding = (
        [getattr(layer, name)[place] for place in _places(axes)]
        for name in ("kernel_size", "stride", "padding", "dilation", "output_padding")
    )
    sizes, bias = (layer.in_channels, layer.out_channels, kernel), layer.bias is not None
    converted: layers._Convolution
    if layer.subm or layer.conv1x1:
        if any(size % 2 == 0 for size in kernel):
            raise ValueError(f"spconv's submanifold kernels must be odd, but this one is {layer.kernel_size}")
        converted = layers.SubmanifoldConv3d(*sizes, dilation=dilation, bias=bias)
    elif layer.inverse:
        converted = layers.SparseInverseConv3d(*sizes, bias=bias)
    elif layer.transposed:
        converted = layers.SparseConvTranspose3d(
            *sizes, stride=stride, padding=padding, output_padding=output_padding, dilation=dilation, bias=bias
        )
    else:
        converted = layers.SparseConv3d(*sizes, stride=stride, padding=padding, dilation=dilation, bias=bias)
    # spconv reads a 1×1×1 weight's memory as (C_in, C_out), whatever its shape says.
    weight = layer.weight.view_as(converted.weight) if layer.conv1x1 else weight_from_spconv(layer.weight, axes=axes)
    converted.to(layer.weight).load_state_dict({"weight": weight, **({"bias": layer.bias} if bias else {})})
    return converted


class Adapter(spconv.SparseModule):
    """Makes any linkconv module a member of `spconv.SparseSequential`. Layers within one adapter share their maps."""

    def __init__(self, module: nn.Module, *, axes: str) -> None:
        super().__init__()
        _places(axes)
        self.module, self.axes = module, axes

    def forward(self, tensor: spconv.SparseConvTensor) -> spconv.SparseConvTensor:
        return to_spconv(self.module(from_spconv(tensor, axes=self.axes)), axes=self.axes)


class LinKBlock(Adapter):
    """`linkconv.LinKBlock` on spconv's tensors."""

    def __init__(self, channels: int, *, axes: str, **options: Any) -> None:
        super().__init__(blocks.LinKBlock(channels, **options), axes=axes)


class LinKStage(Adapter):
    """`linkconv.LinKStage`, the paper's two-branch stage, on spconv's tensors."""

    def __init__(self, channels: int, *, axes: str, **options: Any) -> None:
        super().__init__(blocks.LinKStage(channels, **options), axes=axes)


def _places(axes: str) -> list[int]:
    """Where x, y and z are among spconv's three spatial axes."""
    if sorted(axes.lower()) != ["x", "y", "z"]:
        raise ValueError(f'axes must give the order of spconv\'s index columns, as "zyx" or "xyz", but got {axes!r}')
    return [axes.lower().index(axis) for axis in "xyz"]
