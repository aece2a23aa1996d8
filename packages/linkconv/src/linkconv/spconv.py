"""Interchange with networks written for spconv 2, whether spconv or `linkconv.compat.spconv` runs them.

spconv does not know what its index columns mean, so everything here takes `axes`: "zyx" for OpenPCDet, MMDetection3D
and CenterPoint, or "xyz" for Pointcept.
"""

import sys
from typing import Any

import torch
from torch import Tensor, nn

from linkconv import blocks, layers
from linkconv.compat import spconv as compat
from linkconv.compat.spconv._checkpoints import WEIGHT_LAYOUTS
from linkconv.compat.spconv.core import cells_of
from linkconv.conv import NothingToInvertError
from linkconv.tensor import SparseTensor

try:
    import spconv.pytorch as spconv
except ImportError:
    spconv = compat

__all__ = ["Adapter", "LinKBlock", "LinKStage", "from_spconv", "layer_from_spconv", "to_spconv", "weight_from_spconv"]


def from_spconv(tensor: spconv.SparseConvTensor, *, axes: str) -> SparseTensor:
    """Convert a spconv tensor to a linkconv one.

    Args:
        tensor: on a 3D grid, with features (N, C).
        axes: the order of spconv's index columns, such as "zyx" or "xyz".

    Returns:
        The same features in the same row order, with the coordinates and shape in x, y, z order.

    Example:
        >>> tensor = spconv.SparseConvTensor(torch.ones(1, 4), torch.tensor([[0, 1, 2, 3]]).int(), [4, 5, 6], 1)
        >>> from_spconv(tensor, axes="zyx").coords.tolist()
        [[0, 3, 2, 1]]
    """
    places = _places(axes)
    if len(tensor.spatial_shape) != 3:
        raise ValueError(f"linkconv is for 3D grids, but this tensor is {len(tensor.spatial_shape)}D")
    coords = tensor.indices[:, [0, *(place + 1 for place in places)]]
    x = SparseTensor(tensor.features, coords, [int(tensor.spatial_shape[place]) for place in places], tensor.batch_size)
    x._grid.cache["spconv", axes.lower()] = tensor.replace_feature(tensor.features.new_empty(0, 0))
    return x


def to_spconv(x: SparseTensor, *, axes: str) -> spconv.SparseConvTensor:
    """Convert a linkconv tensor to a spconv one.

    Args:
        x: with features (N, C), and no negative cells.
        axes: the order of spconv's index columns, such as "zyx" or "xyz".

    Returns:
        The same features in the same row order. If the voxels came from `from_spconv`, they have their `indice_dict`.

    Example:
        >>> to_spconv(SparseTensor(torch.ones(1, 4), torch.tensor([[0, 1, 2, 3]])), axes="zyx").indices.tolist()
        [[0, 3, 2, 1]]
    """
    engine = sys.modules.get("spconv.pytorch", spconv)  # `install` may have been called since this module was imported
    return _to_spconv(x, axes, engine.SparseConvTensor)


def _to_spconv(x: SparseTensor, axes: str, tensor_class: type) -> Any:
    places = _places(axes)
    if (source := x._grid.cache.get(("spconv", axes.lower()))) is not None:
        return source.replace_feature(x.features)
    shape = x._dense_shape()
    if max(shape) >= 2**31:
        raise ValueError(f"spconv's indices are int32, but the grid's shape is {shape}")
    stored = [places.index(place) for place in range(3)]
    indices = x.coords[:, [0, *(axis + 1 for axis in stored)]].int().contiguous()
    return tensor_class(x.features, indices, [shape[axis] for axis in stored], max(x.batch_size, 1))


def weight_from_spconv(weight: Tensor, *, axes: str, layout: str = "out-kernel-in", strided: bool = False) -> Tensor:
    """Convert the weight of a spconv convolution, as a checkpoint holds it.

    Args:
        weight: 5-D, in spconv's layout.
        axes: the order of spconv's index columns, such as "zyx" or "xyz".
        layout: "out-kernel-in" from spconv 2.2 on, and "kernel-in-out" in 1.x. In 2.1 it is "out-kernel-in", or
            "kernel-out-in" with the native algorithm.
        strided: whether the layer has a stride above 1. It matters only for a 1×1×1 kernel, whose weight spconv reads
            in another order when there is no stride.

    Returns:
        A copy (kx, ky, kz, C_in, C_out).

    Example:
        >>> weight_from_spconv(torch.ones(8, 1, 3, 5, 4), axes="zyx").shape
        torch.Size([5, 3, 1, 4, 8])
    """
    if layout not in WEIGHT_LAYOUTS or weight.ndim != 5:
        raise ValueError(
            f"expected a 5-D weight and a layout of {list(WEIGHT_LAYOUTS)}, got {weight.ndim}-D, {layout!r}"
        )
    ordered = weight.detach().permute(WEIGHT_LAYOUTS[layout]).permute(*_places(axes), 3, 4)
    if ordered.shape[:3] == (1, 1, 1) and not strided:  # spconv reads its memory as (C_in, C_out), whatever its shape
        ordered = weight.detach().reshape(ordered.shape)
    return ordered.clone(memory_format=torch.contiguous_format)


def layer_from_spconv(layer: spconv.conv.SparseConvolution, *, axes: str) -> nn.Module:
    """Convert a spconv convolution layer.

    Args:
        layer: a 3D submanifold, regular, transposed or inverse convolution. Any other layer is refused.
        axes: the order of spconv's index columns, such as "zyx" or "xyz".

    Returns:
        The linkconv layer that computes the same, with a copy of the weights. Frozen weights stay frozen.

    Example:
        >>> layer_from_spconv(spconv.SubMConv3d(4, 8, 3), axes="zyx")
        SubmanifoldConv3d(4, 8, kernel_size=(3, 3, 3), stride=(1, 1, 1), bias=True)
    """
    _check_convertible(layer)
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
    weight = weight_from_spconv(layer.weight, axes=axes, strided=not layer.conv1x1)
    converted.to(layer.weight).load_state_dict({"weight": weight, **({"bias": layer.bias} if bias else {})})
    for name, parameter in converted.named_parameters():
        parameter.requires_grad_(getattr(layer, name).requires_grad)
    return converted.train(layer.training)


class Adapter(spconv.SparseModule):
    """Wrap a linkconv module, so that it can be a member of `spconv.SparseSequential`.

    Layers within one adapter share their neighbour maps. An inverse convolution must be in the same adapter as the
    convolution that it inverts.

    Args:
        module: maps a `SparseTensor` to another.
        axes: the order of spconv's index columns, such as "zyx" or "xyz".

    Example:
        >>> tensor = spconv.SparseConvTensor(torch.ones(1, 4), torch.tensor([[0, 1, 2, 3]]).int(), [4, 5, 6], 1)
        >>> Adapter(layers.SubmanifoldConv3d(4, 8), axes="zyx")(tensor).features.shape
        torch.Size([1, 8])
    """

    takes_sparse_tensor = True  # for linkconv's own SparseSequential, in case the base class is spconv's

    def __init__(self, module: nn.Module, *, axes: str) -> None:
        super().__init__()
        _places(axes)
        self.module, self.axes = module, axes

    def forward(self, tensor: spconv.SparseConvTensor) -> spconv.SparseConvTensor:
        """Run the module on a spconv tensor, and return a spconv tensor."""
        if isinstance(tensor, compat.SparseConvTensor) and (cells := cells_of(tensor)).first_rows is not None:
            distinct = tensor.select_by_index(cells.first_rows.clone())  # autograd cannot save an inference tensor
            out = self.forward(distinct)
            return tensor.replace_feature(cells.to_rows(out.features)) if out.indices is distinct.indices else out
        try:
            return _to_spconv(self.module(from_spconv(tensor, axes=self.axes)), self.axes, type(tensor))
        except NothingToInvertError as error:
            raise ValueError(
                "a SparseInverseConv3d must be in the same Adapter as the SparseConv3d that it inverts. "
                "Wrap both, with the layers between them, in one Adapter, or leave both as spconv's layers"
            ) from error


class LinKBlock(Adapter):
    """`linkconv.LinKBlock` as a spconv module, from C channels to C on the same voxels.

    Args:
        channels: C.
        axes: the order of spconv's index columns, such as "zyx" or "xyz".
        **options: those of `linkconv.LinKBlock`.

    Example:
        >>> tensor = spconv.SparseConvTensor(torch.ones(1, 4), torch.tensor([[0, 1, 2, 3]]).int(), [4, 5, 6], 1)
        >>> LinKBlock(4, axes="zyx")(tensor).features.shape
        torch.Size([1, 4])
    """

    def __init__(self, channels: int, *, axes: str, **options: Any) -> None:
        super().__init__(blocks.LinKBlock(channels, **options), axes=axes)


class LinKStage(Adapter):
    """`linkconv.LinKStage` as a spconv module, from C channels to C on the same voxels.

    Args:
        channels: C.
        axes: the order of spconv's index columns, such as "zyx" or "xyz".
        **options: those of `linkconv.LinKStage`.

    Example:
        >>> tensor = spconv.SparseConvTensor(torch.ones(1, 4), torch.tensor([[0, 1, 2, 3]]).int(), [4, 5, 6], 1)
        >>> LinKStage(4, axes="zyx")(tensor).features.shape
        torch.Size([1, 4])
    """

    def __init__(self, channels: int, *, axes: str, **options: Any) -> None:
        super().__init__(blocks.LinKStage(channels, **options), axes=axes)


def _check_convertible(layer: nn.Module) -> None:
    name = type(layer).__name__
    if not isinstance(layer, (spconv.conv.SparseConvolution, compat.conv.SparseConvolution)):
        raise TypeError(f"only spconv's convolutions can be converted, and {name} is not one; keep it as it is")
    if layer.ndim != 3:
        raise ValueError(f"only 3D convolutions can be converted, but {name} is {layer.ndim}D; keep it as it is")
    activation = getattr(layer, "act_type", None)
    if activation is not None and activation.name != "None_":
        raise ValueError(f"this {name} has {activation.name} fused into it; convert the layer from before the fusion")


def _places(axes: str) -> list[int]:
    """Where x, y and z are among spconv's three spatial axes."""
    if sorted(axes.lower()) != ["x", "y", "z"]:
        raise ValueError(f'axes must give the order of spconv\'s index columns, as "zyx" or "xyz", but got {axes!r}')
    return [axes.lower().index(axis) for axis in "xyz"]
