"""Batch norm fused with a residual sum and ReLU, and norms whose every derivative is right."""

from types import ModuleType
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from linkconv import _reference
from linkconv._backends import backend_for
from linkconv._devices import check_shapes
from linkconv._dispatch import backward_is_differentiated, differentiable, is_transformed, op, plain_gradients


class RowLayerNorm(nn.LayerNorm):
    """`nn.LayerNorm`. Under a transform it is written out, as torch's own is wrong in nested forward mode."""

    def forward(self, rows: Tensor) -> Tensor:
        if not is_transformed():
            return super().forward(rows)
        axes = list(range(-len(self.normalized_shape), 0))
        variance, mean = torch.var_mean(rows, axes, correction=0, keepdim=True)
        return _affine(self, (rows - mean) * (variance + self.eps).rsqrt())


def batch_norm(rows: Tensor, norm: nn.BatchNorm1d, residual: Tensor | None, relu: bool) -> Tensor:
    """`norm(rows) + residual`, then ReLU if `relu`. Training updates the running statistics."""
    ordinary = type(norm) is nn.BatchNorm1d
    if ordinary and norm.training and rows.shape[0] < 2:  # too few for statistics of their own
        out = F.batch_norm(rows, norm.running_mean, norm.running_var, norm.weight, norm.bias, eps=norm.eps)
    elif ordinary and norm.training and is_transformed():  # written out, as in `RowLayerNorm`
        norm(rows.detach())
        mean, variance = _reference.moments(rows)
        out = _affine(norm, (rows - mean) * (variance + norm.eps).rsqrt())
    elif ordinary and _can_fuse(rows, norm, residual):
        return _fused_batch_norm(rows, norm, residual, relu)
    else:
        out = norm(rows)
    out = out if residual is None else out + residual
    return out.relu() if relu else out


def _affine(norm: nn.LayerNorm | nn.BatchNorm1d, rows: Tensor) -> Tensor:
    rows = rows if norm.weight is None else rows * norm.weight
    return rows if norm.bias is None else rows + norm.bias


def _can_fuse(rows: Tensor, norm: nn.BatchNorm1d, residual: Tensor | None) -> bool:
    """The CPU's kernels take float32 rows that fill whole vectors. `torch.compile` does its own fusing."""
    if torch.compiler.is_compiling() or is_transformed() or backend_for(rows) != "cpu" or rows.shape[1] % 16:
        return False
    tensors = rows, rows if residual is None else residual, norm.weight, norm.bias, norm.running_mean, norm.running_var
    fit = all(item is not None and item.dtype == torch.float32 and item.is_cpu for item in tensors)
    return fit and norm.track_running_stats


def _fused_batch_norm(rows: Tensor, norm: nn.BatchNorm1d, residual: Tensor | None, relu: bool) -> Tensor:
    mean, variance = cast(Tensor, norm.running_mean), cast(Tensor, norm.running_var)
    if norm.training:
        running_mean, running_variance = mean, variance
        mean, variance = moments(rows.detach())
        batches = cast(Tensor, norm.num_batches_tracked).add_(1)
        momentum = 1 / int(batches) if norm.momentum is None else norm.momentum
        running_mean.lerp_(mean, momentum)
        running_variance.lerp_(variance * (len(rows) / (len(rows) - 1)), momentum)
    return normalise(rows, norm.weight, norm.bias, residual, mean, variance, norm.eps, relu, norm.training)


def _per_channel(rows: Tensor) -> Tensor:
    return rows.new_empty(rows.shape[1])


@op("(Tensor rows) -> (Tensor, Tensor)", lambda rows: (_per_channel(rows), _per_channel(rows)))
def moments(backend: ModuleType, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Each channel's mean and biased variance."""
    return backend.moments(rows)


@op(
    "(Tensor rows, Tensor weight, Tensor bias, Tensor? residual, Tensor mean, Tensor variance, float eps, bool relu, "
    "bool training) -> Tensor",
    lambda rows, *_: rows.new_empty(rows.shape),
)
def normalise(
    backend: ModuleType, rows: Tensor, weight: Tensor, bias: Tensor, residual: Tensor | None, mean: Tensor,
    variance: Tensor, eps: float, relu: bool, training: bool,
) -> Tensor:  # fmt: skip
    """If `training`, the mean and variance are the rows' own, and the gradient goes through them too."""
    channels = rows.shape[1:]
    check_shapes(running_mean=(mean, channels), running_var=(variance, channels))
    check_shapes(weight=(weight, channels), bias=(bias, channels), residual=(residual, rows.shape))
    return backend.normalise(rows, weight, bias, residual, mean, variance, eps, relu)


@op(
    "(Tensor grad, Tensor rows, Tensor? out, Tensor weight, Tensor statistics, float eps, bool training, "
    "bool residual) -> (Tensor, Tensor, Tensor, Tensor)",
    lambda grad, rows, out, weight, statistics, eps, training, residual: (
        rows.new_empty(rows.shape),
        _per_channel(rows),
        _per_channel(rows),
        rows.new_empty(rows.shape[0] * residual, rows.shape[1]),
    ),
)
def normalise_backward(
    backend: ModuleType, grad: Tensor, rows: Tensor, out: Tensor | None, weight: Tensor, *others: Any
) -> tuple:
    """The gradients of the rows, weight, bias and residual.

    `out` is the result of the ReLU, if there was one. `statistics` (2, C) holds the mean and the variance.
    """
    check_shapes(features=(rows, grad.shape), result=(out, grad.shape), weight=(weight, grad.shape[1:]))
    return backend.normalise_backward(grad, rows, out, weight, *others)


def _save(ctx: Any, inputs: tuple, output: Tensor) -> None:
    rows, weight, _, residual, mean, variance, ctx.eps, relu, ctx.training = inputs
    ctx.save_for_backward(rows, output if relu else None, weight, torch.stack([mean, variance]))
    ctx.has_residual = residual is not None


def _backward(ctx: Any, grad: Tensor) -> tuple:
    rows, out, weight, statistics = ctx.saved_tensors

    def scaled(rows: Tensor, weight: Tensor) -> Tensor:
        mean, variance = _reference.moments(rows) if ctx.training else statistics
        return (rows - mean) * (variance + ctx.eps).rsqrt() * weight

    if backward_is_differentiated():
        passed = grad if out is None else grad.masked_fill(out <= 0, 0)
        gradients = *plain_gradients(scaled, (rows, weight), passed), passed.sum(0), passed
    else:
        gradients = normalise_backward(grad, rows, out, weight, statistics, ctx.eps, ctx.training, ctx.has_residual)
    return gradients if ctx.has_residual else gradients[:3]


differentiable(normalise, backward=_backward, setup_context=_save)
