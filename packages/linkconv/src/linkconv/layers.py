"""Convolutions, norms and activations as modules. Each maps a `SparseTensor` to one, so they fit `nn.Sequential`."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from linkconv._devices import backend_name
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
    """`submanifold_conv3d`: the output has the input's cells."""

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Size = 3, *, dilation: Size = 1, bias: bool = False
    ) -> None:
        super().__init__(in_channels, out_channels, Window.centred(kernel_size, dilation), bias, in_channels)

    def forward(self, x: SparseTensor) -> SparseTensor:
        return submanifold_conv3d(x, self.weight, self.bias, dilation=self.dilation)


class SparseConv3d(_Convolution):
    """`sparse_conv3d`: the output has every cell whose window holds an input."""

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Size, *,
        stride: Size = 1, padding: Size = 0, dilation: Size = 1, bias: bool = False,
    ) -> None:  # fmt: skip
        window = Window.checked(kernel_size, stride, padding, dilation)
        super().__init__(in_channels, out_channels, window, bias, in_channels)

    def forward(self, x: SparseTensor) -> SparseTensor:
        return sparse_conv3d(
            x, self.weight, self.bias, stride=self.stride, padding=self.padding, dilation=self.dilation
        )


class SparseConvTranspose3d(_Convolution):
    """`sparse_conv_transpose3d`: `layer(x, onto)` gives the cells of `onto`, and `layer(x)` every cell reached."""

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Size, *,
        stride: Size = 1, padding: Size = 0, output_padding: Size = 0, dilation: Size = 1, bias: bool = False,
    ) -> None:  # fmt: skip
        window = Window.checked(kernel_size, stride, padding, dilation)
        super().__init__(in_channels, out_channels, window, bias, out_channels)
        self.output_padding = output_padding

    def forward(self, x: SparseTensor, onto: SparseTensor | None = None) -> SparseTensor:
        return sparse_conv_transpose3d(
            x, self.weight, self.bias, stride=self.stride, padding=self.padding,
            output_padding=self.output_padding, dilation=self.dilation, onto=onto,
        )  # fmt: skip


class SparseInverseConv3d(_Convolution):
    """`sparse_inverse_conv3d`: returns to the cells before the last `SparseConv3d`, whose geometry it takes."""

    def __init__(self, in_channels: int, out_channels: int, kernel_size: Size, *, bias: bool = False) -> None:
        super().__init__(in_channels, out_channels, Window.checked(kernel_size, 1, 0, 1), bias, out_channels)

    def forward(self, x: SparseTensor) -> SparseTensor:
        return sparse_inverse_conv3d(x, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, bias={self.bias is not None}"


class BatchNorm(nn.Module):
    """Batch norm over the voxels, then an optional sum with `residual`, then ReLU if `relu`; one pass on the CPU.

    A batch of fewer than two voxels is normalised with the running statistics. The parameters live in `.norm`, an
    `nn.BatchNorm1d`, so `nn.SyncBatchNorm.convert_sync_batchnorm` works.
    """

    def __init__(self, channels: int, *, eps: float = 1e-5, momentum: float | None = 0.1, relu: bool = False) -> None:
        super().__init__()
        self.norm = nn.BatchNorm1d(channels, eps=eps, momentum=momentum)
        self.relu = relu

    def forward(self, x: SparseTensor, residual: SparseTensor | None = None) -> SparseTensor:
        norm, rows, extra = self.norm, x.features, None if residual is None else residual.features
        if rows.shape[1] != norm.num_features or (extra is not None and extra.shape[1] != norm.num_features):
            raise ValueError(f"expected {norm.num_features} channels, but got {x} and the residual {residual}")
        if residual is not None:
            check_same_cells(x, residual)
        if type(norm) is nn.BatchNorm1d and norm.training and rows.shape[0] < 2:
            out = F.batch_norm(rows, norm.running_mean, norm.running_var, norm.weight, norm.bias, eps=norm.eps)
        elif type(norm) is nn.BatchNorm1d and norm.track_running_stats and can_fuse(rows, extra, norm.weight):
            from linkconv._cpu.norm import batch_norm

            return x.with_features(batch_norm(rows, norm, extra, self.relu))
        else:
            out = norm(rows)
        out = out if extra is None else out + extra
        return x.with_features(out.relu() if self.relu else out)

    def extra_repr(self) -> str:
        return f"relu={self.relu}"


def can_fuse(rows: Tensor, *others: Tensor | None) -> bool:
    """Whether the CPU's fused norms take these tensors. Under `torch.compile`, fusing is the compiler's job."""
    if torch.compiler.is_compiling() or backend_name(rows.device) != "cpu" or rows.shape[1] % 16:
        return False
    return all(item is None or (item.dtype == torch.float32 and item.is_cpu) for item in (rows, *others))


class Pointwise(nn.Sequential):
    """Applies modules that map rows (N, C) to rows, such as `nn.Linear` or `nn.Dropout`, to a tensor's features."""

    def forward(self, x: SparseTensor) -> SparseTensor:
        return x.with_features(super().forward(x.features))


class RowLinear(nn.Linear):
    """`nn.Linear`, with the same weights, for plain rows (N, C). On the CPU it runs on the convolution's kernel."""

    def forward(self, rows: Tensor) -> Tensor:
        return linear(rows, self.weight, self.bias)


class LayerNorm(nn.LayerNorm):
    """`nn.LayerNorm` over each voxel's channels."""

    def forward(self, x: SparseTensor) -> SparseTensor:  # type: ignore[override]
        return x.with_features(super().forward(x.features))


class ReLU(nn.ReLU):
    def forward(self, x: SparseTensor) -> SparseTensor:  # type: ignore[override]
        return x.with_features(super().forward(x.features))


class LeakyReLU(nn.LeakyReLU):
    def forward(self, x: SparseTensor) -> SparseTensor:  # type: ignore[override]
        return x.with_features(super().forward(x.features))


class GELU(nn.GELU):
    def forward(self, x: SparseTensor) -> SparseTensor:  # type: ignore[override]
        return x.with_features(super().forward(x.features))
