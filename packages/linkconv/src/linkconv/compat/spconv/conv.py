"""spconv's convolution layers. Weights are (C_out, *kernel_size, C_in), as in its checkpoints."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from linkconv._devices import check_same_device
from linkconv._grid import Map
from linkconv.compat.spconv._checkpoints import loading
from linkconv.compat.spconv._layer import VOXEL_COUNT, WindowLayer
from linkconv.compat.spconv.core import ConvAlgo, SparseConvTensor, expand_nd, geometry_of, in_3d, moved_to
from linkconv.compat.spconv.modules import SparseModule
from linkconv.conv import convolve_through, linear


class SparseConvolution(WindowLayer):
    """The base of all the convolutions, with spconv's arguments and attributes."""

    def __init__(
        self, ndim: int, in_channels: int, out_channels: int, kernel_size: Any = 3, stride: Any = 1, padding: Any = 0,
        dilation: Any = 1, groups: int = 1, bias: bool = True, subm: bool = False, output_padding: Any = 0,
        transposed: bool = False, inverse: bool = False, indice_key: str | None = None, algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None, record_voxel_count: bool = False, act_type: Any = None, act_alpha: float = 0,
        act_beta: float = 0, large_kernel_fast_algo: bool = False, name: str | None = None, device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:  # fmt: skip
        super().__init__(
            ndim, kernel_size, stride, padding, dilation, subm=subm, indice_key=indice_key, algo=algo,
            record_voxel_count=record_voxel_count and not inverse, name=name,
        )  # fmt: skip
        if groups != 1:
            raise NotImplementedError(f"groups={groups} is not supported, here or in spconv")
        if act_type is not None and getattr(act_type, "name", None) != "None_":
            raise NotImplementedError(f"act_type={act_type} is not supported; follow the layer with the activation")
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.transposed, self.inverse, self.fp32_accum = transposed, inverse, fp32_accum
        self.output_padding = expand_nd(ndim, output_padding)
        self.conv1x1 = max(self.kernel_size) == 1 and (subm or (max(self.stride) == 1 and not any(self.padding)))
        self.weight_shape = [out_channels, *self.kernel_size, in_channels]
        self.weight = nn.Parameter(torch.empty(self.weight_shape, device=device, dtype=dtype))
        self.bias: nn.Parameter | None
        offsets = nn.Parameter(torch.empty(out_channels, device=device, dtype=dtype)) if bias else None
        self.register_parameter("bias", offsets)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weight and bias uniformly from ±1/√fan_in."""
        bound = (self.in_channels * math.prod(self.kernel_size)) ** -0.5
        nn.init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            nn.init.uniform_(self.bias, -bound, bound)

    def is_inverseable(self) -> bool:
        """Whether an inverse convolution can name this layer."""
        return self.indice_key is not None and not self.subm

    def forward(self, input: SparseConvTensor, add_input: SparseConvTensor | None = None) -> SparseConvTensor:
        """Map features (N, C_in) to features (M, C_out), and add those of `add_input` if it is given."""
        self._check_input(input)
        if input.features.shape[1] != self.in_channels:
            raise ValueError(f"{self} takes {self.in_channels} channels, but got {input.features.shape[1]}")
        check_same_device(features=input.features, weight=self.weight, bias=self.bias)
        if self.conv1x1:
            out = self._pointwise(input)
        else:
            # A view (kx, ky, kz, C_in, C_out): the kernels reorder it as they pack it, so nothing can go stale.
            weight = self.weight.reshape(self.out_channels, *in_3d(self.kernel_size, 1), -1).movedim(0, -1)
            convolve = self._submanifold if self.subm else self._inverse if self.inverse else self._regular
            out = convolve(input, weight)
        return out if add_input is None else out + add_input

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, {super().extra_repr()}, bias={self.bias is not None}"

    def _pointwise(self, x: SparseConvTensor) -> SparseConvTensor:
        """spconv reads a 1×1×1 weight's memory as (C_in, C_out), and trained weights depend on that."""
        weight = self.weight.reshape(self.in_channels, self.out_channels)
        out = x.replace_feature(linear(x.features, weight.T, self.bias))
        if self.transposed:
            out.spatial_shape = [size + more for size, more in zip(x.spatial_shape, self.output_padding, strict=True)]
        return out

    def _submanifold(self, x: SparseConvTensor, weight: Tensor) -> SparseConvTensor:
        if not all(size % 2 for size in self.kernel_size):
            raise ValueError(f"a submanifold kernel must be odd, but this one is {self.kernel_size}")
        data = x.find_indice_pair(self.indice_key)
        if data is not None and (data.is_subm, data.ksize, data.dilation) != (True, self.kernel_size, self.dilation):
            raise ValueError(
                f"layers that share the indice_key {self.indice_key!r} must be submanifold, with one kernel size and "
                f"dilation. The first has {data.ksize} and {data.dilation}, and this one is {self}"
            )
        geometry = geometry_of(x)
        out = moved_to(x, geometry.cells.submanifold_conv(x.features, weight, self.bias, self._window()), geometry)
        if data is None:
            self._record(x, out, geometry, None)
        return out

    def _regular(self, x: SparseConvTensor, weight: Tensor) -> SparseConvTensor:
        # spconv leaves the dilation out of a transposed convolution's shape, which cuts that much off its far end.
        window = self._window()
        ends = zip(in_3d(self.output_padding, 0), window.kernel, window.span, strict=True)
        output_padding = in_3d([more + kernel - span if self.transposed else 0 for more, kernel, span in ends], 0)
        features, neighbours, out = self._reach(x, self.transposed, output_padding)
        return out.replace_feature(convolve_through(features, weight, self.bias, neighbours))

    def _inverse(self, x: SparseConvTensor, weight: Tensor) -> SparseConvTensor:
        data = x.find_indice_pair(self.indice_key)
        if data is None or data.neighbours is None:
            keys = [key for key, data in x.indice_dict.items() if not data.is_subm]
            raise ValueError(f"no strided layer has left the indice_key {self.indice_key!r}; the input has {keys}")
        expected = data.ksize, len(data.out_indices), data.out_spatial_shape
        if (found := (self.kernel_size, len(x.features), list(x.spatial_shape))) != expected:
            raise ValueError(
                f"to invert {self.indice_key!r}, the kernel size, rows and shape must be {expected}, but are {found}"
            )
        table, reverse = data.neighbours
        assert reverse is not None
        features = convolve_through(x.features, weight, self.bias, Map(reverse, table))
        return moved_to(x, data.geometry.cells.to_rows(features), data.geometry)

    def _load_from_state_dict(
        self, state_dict: dict, prefix: str, metadata: dict, strict: bool, missing_keys: list, *others: Any
    ) -> None:
        saved = state_dict.get(f"{prefix}weight")
        # MMDetection3D gives SparseModule a loader that reorders old weights itself.
        if isinstance(saved, Tensor) and "_load_from_state_dict" not in vars(SparseModule):
            state_dict[f"{prefix}weight"] = loading.current_layout(saved, self, missing_keys)
        if (most := self.get_max_num_voxels()) is not None:
            state_dict.setdefault(prefix + VOXEL_COUNT, most)
        super()._load_from_state_dict(state_dict, prefix, metadata, strict, missing_keys, *others)


_ARGUMENTS = """

    Args:
        in_channels: C_in.
        out_channels: C_out.
        kernel_size: in cells; one number, or one for each axis. `stride`, `padding` and `dilation` are given likewise.
        groups: must be 1.
        bias: whether to learn a bias.
        indice_key: a name for the layer's map, by which an inverse convolution finds it.
        algo: has no effect. Nor have `fp32_accum`, `large_kernel_fast_algo` and `name`.

    Example:
        >>> x = {tensor}
        >>> {name}(4, 8, 3, padding=1)(x).spatial_shape == x.spatial_shape
        True
    """


class _Regular(SparseConvolution):
    _docstring = "Regular (strided) sparse convolution in {ndim}D, onto every cell that an input reaches." + _ARGUMENTS
    _transposed = False

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Any, stride: Any = 1, padding: Any = 0,
        dilation: Any = 1, groups: int = 1, bias: bool = True, indice_key: str | None = None,
        algo: ConvAlgo | None = None, fp32_accum: bool | None = None, record_voxel_count: bool = False,
        large_kernel_fast_algo: bool = False, name: str | None = None,
    ) -> None:  # fmt: skip
        super().__init__(
            self.ndim, in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias,
            transposed=self._transposed, indice_key=indice_key, algo=algo, fp32_accum=fp32_accum,
            record_voxel_count=record_voxel_count, name=name,
        )  # fmt: skip


class _Transposed(_Regular):
    _docstring = "Transposed sparse convolution in {ndim}D, onto every cell that an input reaches." + _ARGUMENTS
    _transposed = True


class _Submanifold(SparseConvolution):
    _docstring = "Submanifold sparse convolution in {ndim}D. It keeps the rows, and ignores stride and padding."
    _docstring += _ARGUMENTS

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Any, stride: Any = 1, padding: Any = 0,
        dilation: Any = 1, groups: int = 1, bias: bool = True, indice_key: str | None = None,
        algo: ConvAlgo | None = None, fp32_accum: bool | None = None, large_kernel_fast_algo: bool = False,
        name: str | None = None,
    ) -> None:  # fmt: skip
        super().__init__(
            self.ndim, in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias, subm=True,
            indice_key=indice_key, algo=algo, fp32_accum=fp32_accum, name=name,
        )  # fmt: skip


class _Inverse(SparseConvolution):
    _docstring = """Inverse sparse convolution in {ndim}D, back onto the rows that a strided layer started from.

    Args:
        in_channels: C_in.
        out_channels: C_out.
        kernel_size: that of the layer to invert, whose stride, padding and dilation it takes too.
        indice_key: that of the convolution or pooling layer to invert.
        bias: whether to learn a bias.
        algo: has no effect. Nor have `fp32_accum`, `large_kernel_fast_algo` and `name`.

    Example:
        >>> x = {tensor}
        >>> {name}(8, 4, 2, "down")(SparseConv{ndim}d(4, 8, 2, 2, indice_key="down")(x)).indices is x.indices
        True
    """

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Any, indice_key: str, bias: bool = True,
        algo: ConvAlgo | None = None, fp32_accum: bool | None = None, large_kernel_fast_algo: bool = False,
        name: str | None = None,
    ) -> None:  # fmt: skip
        super().__init__(
            self.ndim, in_channels, out_channels, kernel_size, bias=bias, inverse=True, indice_key=indice_key,
            algo=algo, fp32_accum=fp32_accum, name=name,
        )  # fmt: skip


class SubMConv1d(_Submanifold, ndim=1): ...


class SubMConv2d(_Submanifold, ndim=2): ...


class SubMConv3d(_Submanifold, ndim=3): ...


class SubMConv4d(_Submanifold, ndim=4):
    """Not supported. Programs import the name, but to build one raises NotImplementedError."""


class SparseConv1d(_Regular, ndim=1): ...


class SparseConv2d(_Regular, ndim=2): ...


class SparseConv3d(_Regular, ndim=3): ...


class SparseConv4d(_Regular, ndim=4):
    """Not supported. Programs import the name, but to build one raises NotImplementedError."""


class SparseConvTranspose1d(_Transposed, ndim=1): ...


class SparseConvTranspose2d(_Transposed, ndim=2): ...


class SparseConvTranspose3d(_Transposed, ndim=3): ...


class SparseConvTranspose4d(_Transposed, ndim=4):
    """Not supported. Programs import the name, but to build one raises NotImplementedError."""


class SparseInverseConv1d(_Inverse, ndim=1): ...


class SparseInverseConv2d(_Inverse, ndim=2): ...


class SparseInverseConv3d(_Inverse, ndim=3): ...


class SparseInverseConv4d(_Inverse, ndim=4):
    """Not supported. Programs import the name, but to build one raises NotImplementedError."""
