"""Convolutions, norms and activations as modules. Each maps a `SparseTensor` to one, so they fit `nn.Sequential`."""

import torch
from torch import Tensor, nn

from linkconv._norms import RowLayerNorm, batch_norm
from linkconv._window import Size, Window
from linkconv.conv import linear, sparse_conv3d, sparse_conv_transpose3d, sparse_inverse_conv3d, submanifold_conv3d
from linkconv.tensor import SparseTensor, check_same_cells


class _Convolution(nn.Module):
    """Holds `weight` (kx, ky, kz, C_in, C_out) and `bias`, uniform in ±1/√fan as torch's dense layers are."""

    def __init__(self, in_channels: int, out_channels: int, window: Window, bias: bool, fan_channels: int) -> None:
        super().__init__()
        self.in_channels, self.out_channels = in_channels, out_channels
        self.kernel_size, self.stride, self.padding, self.dilation = window
        bound = (window.taps * fan_channels) ** -0.5
        self.weight = nn.Parameter(torch.empty(*window.kernel, in_channels, out_channels).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(out_channels).uniform_(-bound, bound)) if bias else None

    def extra_repr(self) -> str:
        sizes = f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}"
        return f"{sizes}, stride={self.stride}, bias={self.bias is not None}"


class SubmanifoldConv3d(_Convolution):
    """Submanifold sparse convolution layer: the output has the input's voxels. See `submanifold_conv3d`.

    Args:
        in_channels: C_in.
        out_channels: C_out.
        kernel_size: in cells; one number, or one each for x, y and z.
        dilation: the spacing of the kernel's taps in cells, likewise.
        bias: whether to learn a bias.

    Example:
        >>> x = SparseTensor(torch.ones(2, 4), torch.tensor([[0, 0, 0, 0], [0, 0, 0, 1]]))
        >>> SubmanifoldConv3d(4, 8)(x).features.shape
        torch.Size([2, 8])
    """

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Size = 3, *, dilation: Size = 1, bias: bool = False
    ) -> None:
        super().__init__(in_channels, out_channels, Window.centred(kernel_size, dilation), bias, in_channels)

    def forward(self, x: SparseTensor) -> SparseTensor:
        """Map features (N, C_in) to features (N, C_out) on the same voxels."""
        return submanifold_conv3d(x, self.weight, self.bias, dilation=self.dilation)


class SparseConv3d(_Convolution):
    """Regular (strided) sparse convolution layer: the output has every cell that an input reaches. See `sparse_conv3d`.

    Args:
        in_channels: C_in.
        out_channels: C_out.
        kernel_size: in cells; one number, or one each for x, y and z.
        stride: in cells, likewise.
        padding: in cells, likewise.
        dilation: the spacing of the kernel's taps in cells, likewise.
        bias: whether to learn a bias.

    Example:
        >>> x = SparseTensor(torch.ones(2, 4), torch.tensor([[0, 0, 0, 0], [0, 0, 0, 1]]))
        >>> SparseConv3d(4, 8, 2, stride=2)(x).features.shape
        torch.Size([1, 8])
    """

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Size, *,
        stride: Size = 1, padding: Size = 0, dilation: Size = 1, bias: bool = False,
    ) -> None:  # fmt: skip
        window = Window.checked(kernel_size, stride, padding, dilation)
        super().__init__(in_channels, out_channels, window, bias, in_channels)

    def forward(self, x: SparseTensor) -> SparseTensor:
        """Map features (N, C_in) to features (M, C_out) on new voxels, sorted by batch, x, y, z."""
        return sparse_conv3d(
            x, self.weight, self.bias, stride=self.stride, padding=self.padding, dilation=self.dilation
        )


class SparseConvTranspose3d(_Convolution):
    """Transposed sparse convolution layer. See `sparse_conv_transpose3d`.

    Args:
        in_channels: C_in.
        out_channels: C_out.
        kernel_size: in cells; one number, or one each for x, y and z.
        stride: in cells, likewise.
        padding: in cells, likewise.
        dilation: the spacing of the kernel's taps in cells, likewise.
        output_padding: cells added to the far end of the output's `shape`, likewise.
        bias: whether to learn a bias.

    Example:
        >>> x = SparseTensor(torch.ones(2, 4), torch.tensor([[0, 0, 0, 0], [0, 0, 0, 1]]))
        >>> SparseConvTranspose3d(4, 8, 2, stride=2)(x).features.shape
        torch.Size([16, 8])
    """

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Size, *,
        stride: Size = 1, padding: Size = 0, output_padding: Size = 0, dilation: Size = 1, bias: bool = False,
    ) -> None:  # fmt: skip
        window = Window.checked(kernel_size, stride, padding, dilation)
        super().__init__(in_channels, out_channels, window, bias, out_channels)
        self.output_padding = output_padding

    def forward(self, x: SparseTensor, onto: SparseTensor | None = None) -> SparseTensor:
        """Map features (N, C_in) to features (M, C_out) on the voxels of `onto`, or else on every cell reached."""
        return sparse_conv_transpose3d(
            x, self.weight, self.bias, stride=self.stride, padding=self.padding,
            output_padding=self.output_padding, dilation=self.dilation, onto=onto,
        )  # fmt: skip


class SparseInverseConv3d(_Convolution):
    """Inverse sparse convolution layer: returns to the voxels before the last `SparseConv3d`.

    Args:
        in_channels: C_in.
        out_channels: C_out.
        kernel_size: that of the `SparseConv3d`, whose stride, padding and dilation it takes too.
        bias: whether to learn a bias.

    Example:
        >>> x = SparseTensor(torch.ones(2, 4), torch.tensor([[0, 0, 0, 0], [0, 0, 0, 1]]))
        >>> SparseInverseConv3d(8, 3, 2)(SparseConv3d(4, 8, 2, stride=2)(x)).features.shape
        torch.Size([2, 3])
    """

    def __init__(self, in_channels: int, out_channels: int, kernel_size: Size, *, bias: bool = False) -> None:
        super().__init__(in_channels, out_channels, Window.checked(kernel_size, 1, 0, 1), bias, out_channels)

    def forward(self, x: SparseTensor) -> SparseTensor:
        """Map features (N, C_in) to features (M, C_out) on the voxels before the last `SparseConv3d` not yet undone."""
        return sparse_inverse_conv3d(x, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, bias={self.bias is not None}"


class BatchNorm(nn.Module):
    """Batch normalisation over the voxels, with an optional residual sum and ReLU, fused into one pass on the CPU.

    A batch of fewer than two voxels is normalised with the running statistics. The parameters live in `.norm`, an
    `nn.BatchNorm1d`, so `nn.SyncBatchNorm.convert_sync_batchnorm` works.

    Args:
        channels: C.
        eps: added to the variance.
        momentum: the weight of each batch in the running statistics. None gives a cumulative average.
        relu: whether to end with ReLU.

    Example:
        >>> x = SparseTensor(torch.tensor([[1.0], [5.0]]), torch.tensor([[0, 0, 0, 0], [0, 0, 0, 1]]))
        >>> BatchNorm(1, relu=True)(x).features.round().tolist()
        [[0.0], [1.0]]
    """

    def __init__(self, channels: int, *, eps: float = 1e-5, momentum: float | None = 0.1, relu: bool = False) -> None:
        super().__init__()
        self.norm = nn.BatchNorm1d(channels, eps=eps, momentum=momentum)
        self.relu = relu

    def forward(self, x: SparseTensor, residual: SparseTensor | None = None) -> SparseTensor:
        """Normalise features (N, C), add `residual` (N, C) on the same voxels if it is given, then apply any ReLU."""
        norm, rows, extra = self.norm, x.features, None if residual is None else residual.features
        if rows.shape[1] != norm.num_features or (extra is not None and extra.shape[1] != norm.num_features):
            raise ValueError(f"expected {norm.num_features} channels, but got {x} and the residual {residual}")
        if residual is not None:
            check_same_cells(x, residual)
        return x.with_features(batch_norm(rows, norm, extra, self.relu))

    def extra_repr(self) -> str:
        return f"relu={self.relu}"


class Pointwise(nn.Sequential):
    """Apply ordinary modules, such as `nn.Linear` or `nn.Dropout`, to each voxel's features.

    Args:
        *modules: run in turn, as by `nn.Sequential`. Each maps rows (N, C) to rows (N, C').

    Example:
        >>> x = SparseTensor(torch.ones(2, 4), torch.tensor([[0, 0, 0, 0], [0, 0, 0, 1]]))
        >>> Pointwise(nn.Linear(4, 3), nn.Tanh())(x).features.shape
        torch.Size([2, 3])
    """

    def forward(self, x: SparseTensor) -> SparseTensor:
        """Map features (N, C) to features (N, C') on the same voxels."""
        return x.with_features(super().forward(x.features))


class RowLinear(nn.Linear):
    """A linear layer for plain tensors, with the weights of `nn.Linear` and a faster CPU kernel for many rows.

    Args:
        in_features: C_in.
        out_features: C_out.
        bias: whether to learn a bias.

    Example:
        >>> RowLinear(4, 3)(torch.ones(2, 4)).shape
        torch.Size([2, 3])
    """

    def forward(self, rows: Tensor) -> Tensor:
        """Map rows (N, C_in) to rows (N, C_out)."""
        return linear(rows, self.weight, self.bias)


class LayerNorm(RowLayerNorm):
    """Layer normalisation over each voxel's channels.

    Args:
        normalized_shape: the number of channels. The other options are those of `nn.LayerNorm`.

    Example:
        >>> x = SparseTensor(torch.tensor([[-2.0, 2.0]]), torch.tensor([[0, 0, 0, 0]]))
        >>> LayerNorm(2)(x).features.detach()
        tensor([[-1.0000,  1.0000]])
    """

    def forward(self, x: SparseTensor) -> SparseTensor:  # type: ignore[override]
        """Map features (N, C) to features (N, C) on the same voxels."""
        return x.with_features(super().forward(x.features))


class ReLU(nn.ReLU):
    """ReLU on a sparse tensor's features.

    Args:
        inplace: whether to overwrite the input's features.

    Example:
        >>> x = SparseTensor(torch.tensor([[-2.0, 2.0]]), torch.tensor([[0, 0, 0, 0]]))
        >>> ReLU()(x).features
        tensor([[0., 2.]])
    """

    def forward(self, x: SparseTensor) -> SparseTensor:  # type: ignore[override]
        """Map features (N, C) to features (N, C) on the same voxels."""
        return x.with_features(super().forward(x.features))


class LeakyReLU(nn.LeakyReLU):
    """Leaky ReLU on a sparse tensor's features.

    Args:
        negative_slope: the slope below zero.
        inplace: whether to overwrite the input's features.

    Example:
        >>> x = SparseTensor(torch.tensor([[-2.0, 2.0]]), torch.tensor([[0, 0, 0, 0]]))
        >>> LeakyReLU(0.5)(x).features
        tensor([[-1.,  2.]])
    """

    def forward(self, x: SparseTensor) -> SparseTensor:  # type: ignore[override]
        """Map features (N, C) to features (N, C) on the same voxels."""
        return x.with_features(super().forward(x.features))


class GELU(nn.GELU):
    """GELU on a sparse tensor's features.

    Args:
        approximate: "none" or "tanh", as in `nn.GELU`.

    Example:
        >>> x = SparseTensor(torch.tensor([[-2.0, 2.0]]), torch.tensor([[0, 0, 0, 0]]))
        >>> GELU()(x).features
        tensor([[-0.0455,  1.9545]])
    """

    def forward(self, x: SparseTensor) -> SparseTensor:  # type: ignore[override]
        """Map features (N, C) to features (N, C) on the same voxels."""
        return x.with_features(super().forward(x.features))
