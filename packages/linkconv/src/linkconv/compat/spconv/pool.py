"""spconv's pooling layers."""

from typing import Any

from torch import Tensor

from linkconv.compat.spconv._layer import WindowLayer
from linkconv.compat.spconv.core import ConvAlgo, SparseConvTensor, check_tensor
from linkconv.compat.spconv.modules import SparseModule
from linkconv.pooling import pool_clouds, pool_windows
from linkconv.voxels import Reduction

_ARGUMENTS = """ Empty cells do not count.

    Args:
        kernel_size: in cells; one number, or one for each axis. `padding` and `dilation` are given likewise.
        stride: likewise. By default, the kernel size.
        indice_key: a name for the layer's map, by which an inverse convolution finds it.
        algo: with `ConvAlgo.Native`, max pooling gives nothing below zero, as in spconv.

    Example:
        >>> {name}(2)({tensor}).features
        tensor([[1., 1., 1., 1.]])
    """


class _Pool(WindowLayer):
    _reduce: Reduction

    def __init__(
        self, ndim: int, kernel_size: Any = 3, stride: Any = 1, padding: Any = 0, dilation: Any = 1,
        indice_key: str | None = None, subm: bool = False, algo: ConvAlgo | None = None,
        record_voxel_count: bool = False, name: str | None = None,
    ) -> None:  # fmt: skip
        if subm:
            raise NotImplementedError(f"{type(self).__name__} with subm=True is not supported")
        super().__init__(
            ndim, kernel_size, kernel_size if stride is None else stride, padding, dilation, subm=False,
            indice_key=indice_key, algo=algo, record_voxel_count=record_voxel_count, name=name,
        )  # fmt: skip

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        """Map features (N, C) to features (M, C) on every cell whose window holds an input."""
        self._check_input(input)
        features, neighbours, out = self._reach(input)
        pooled = pool_windows(features, neighbours.table, self._reduce)
        starts_from_zero = self._reduce == "max" and self.algo is ConvAlgo.Native
        return out.replace_feature(pooled.relu() if starts_from_zero else pooled)


class SparseMaxPool(_Pool):
    """The base of the max pooling layers."""

    _docstring, _reduce = "Sparse max pooling in {ndim}D." + _ARGUMENTS, "max"


class SparseAvgPool(_Pool):
    """The base of the average pooling layers."""

    _docstring, _reduce = "Sparse average pooling in {ndim}D." + _ARGUMENTS, "mean"


class _OfOneDimension(_Pool):
    def __init__(
        self, kernel_size: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1, indice_key: str | None = None,
        algo: ConvAlgo | None = None, record_voxel_count: bool = False, name: str | None = None,
    ) -> None:  # fmt: skip
        super().__init__(
            self.ndim, kernel_size, stride, padding, dilation, indice_key, False, algo, record_voxel_count, name
        )


class _GlobalPool(SparseModule):
    _reduce: Reduction

    def forward(self, input: SparseConvTensor) -> Tensor:
        """Map features (N, C) to a dense tensor (B, C), with zeros for a cloud that has no rows."""
        check_tensor(input)
        return pool_clouds(input.features, input.indices[:, 0], input.batch_size, self._reduce)


class SparseGlobalMaxPool(_GlobalPool):
    """Global max pooling: the channel-wise maximum (B, C) of each cloud's rows.

    Args:
        name: a label, which has no effect.

    Example:
        >>> x = SparseConvTensor(torch.tensor([[1.0], [3.0]]), torch.tensor([[0, 0], [0, 1]]).int(), [4], 1)
        >>> SparseGlobalMaxPool()(x)
        tensor([[3.]])
    """

    _reduce = "max"


class SparseGlobalAvgPool(_GlobalPool):
    """Global average pooling: the mean (B, C) of each cloud's rows.

    Args:
        name: a label, which has no effect.

    Example:
        >>> x = SparseConvTensor(torch.tensor([[1.0], [3.0]]), torch.tensor([[0, 0], [0, 1]]).int(), [4], 1)
        >>> SparseGlobalAvgPool()(x)
        tensor([[2.]])
    """

    _reduce = "mean"


class SparseMaxPool1d(_OfOneDimension, SparseMaxPool, ndim=1): ...


class SparseMaxPool2d(_OfOneDimension, SparseMaxPool, ndim=2): ...


class SparseMaxPool3d(_OfOneDimension, SparseMaxPool, ndim=3): ...


class SparseMaxPool4d(_OfOneDimension, SparseMaxPool, ndim=4):
    """Not supported. Programs import the name, but to build one raises NotImplementedError."""


class SparseAvgPool1d(_OfOneDimension, SparseAvgPool, ndim=1): ...


class SparseAvgPool2d(_OfOneDimension, SparseAvgPool, ndim=2): ...


class SparseAvgPool3d(_OfOneDimension, SparseAvgPool, ndim=3): ...
