"""LaserNet's binned mean shift, and the fusion of each cluster's predictions."""

import math
from typing import Any

from torch import Tensor

from rangeview._checks import check_finite, check_positive, floats, integers
from rangeview._dispatch import differentiable, dynamic_size, op
from rangeview._reference import clustering as reference


def mean_shift(centers: Tensor, *, bin_size: float = 0.5, iterations: int = 3, groups: Tensor | None = None) -> Tensor:
    """Binned mean-shift clustering in bird's-eye view, as in LaserNet.

    Centres are pooled in square bins. Each iteration moves every bin's mean towards those of its eight neighbours,
    and merges the means that then share a bin.

    Args:
        centers: (N, 2) x and y, in metres.
        bin_size: the side of a bin, in metres.
        iterations: how many times the means move.
        groups: (N,) integers, such as the class or the cloud. Different groups never share a cluster.

    Returns:
        (N,) int64 cluster ids, numbered from 0 in order of first appearance.

    Example:
        >>> import torch
        >>> mean_shift(torch.tensor([[0.4, 0.2], [7.0, 7.0], [0.7, 0.2], [0.3, 0.2]]))
        tensor([0, 1, 0, 0])
    """
    centers = floats("centers", centers, "N", 2)
    if not 0 < bin_size < math.inf or iterations < 0:
        raise ValueError(f"bin_size must be positive and iterations at least 0, not {bin_size} and {iterations}")
    return _mean_shift(centers.detach(), integers("groups", groups, centers), bin_size, iterations)


def fuse(values: Tensor, sigmas: Tensor, cluster: Tensor) -> tuple[Tensor, Tensor]:
    """Inverse-variance fusion of the predictions in each cluster. It is differentiable in `values` and `sigmas`.

    Members weigh 1/σ², so n equal ones give σ/√n.

    Args:
        values: (N, D) predictions, such as box corners.
        sigmas: (N,) positive scales, in the unit of `values`.
        cluster: (N,) cluster ids from 0 to K − 1, as `mean_shift` gives.

    Returns:
        The means (K, D) and their sigmas (K,). A cluster without members has mean 0 and an infinite σ.

    Example:
        >>> import torch
        >>> fuse(torch.tensor([[0.0], [10.0]]), torch.tensor([3.0, 4.0]), torch.tensor([0, 0]))
        (tensor([[3.6000]]), tensor([2.4000]))
    """
    values = floats("values", values, "N", "D")
    sigmas = floats("sigmas", sigmas, values.shape[0], like=values).to(values.dtype)
    return _fuse(values, sigmas, integers("cluster", cluster, values))


@op(
    "(Tensor centers, Tensor groups, float bin_size, int iterations) -> Tensor",
    lambda _, groups, *__: groups.new_empty(groups.shape),
    integers=True,
)
def _mean_shift(backend: Any, centers: Tensor, groups: Tensor, bin_size: float, iterations: int) -> Tensor:
    if not centers.numel():
        return groups.clone()
    low, high = map(float, centers.aminmax())
    if not math.isfinite(high - low):
        check_finite("centers", centers)
    least, most = map(int, groups.aminmax())
    # A bin's key is (group * side + x) * side + y, with spare bins all round.
    side = (high - low) / bin_size + 6
    if side * side * (most - least + 1) >= 2**62 or max(high, -low) / bin_size >= 2**52:
        raise ValueError(
            f"centers from {low:g} to {high:g}, in groups {least} to {most}, need too many bins of {bin_size:g}: "
            "recentre them, number the groups densely or use larger bins"
        )
    grid = bin_size, math.floor(low / bin_size) - 2, int(side)
    return backend.mean_shift(centers, groups - least if least else groups, grid, iterations)


def _fake_fusion(values: Tensor, *_: Tensor) -> tuple[Tensor, Tensor]:
    count = dynamic_size()
    return values.new_empty(count, values.shape[1]), values.new_empty(count)


@op("(Tensor values, Tensor sigmas, Tensor cluster) -> (Tensor, Tensor)", _fake_fusion)
def _fuse(backend: Any, values: Tensor, sigmas: Tensor, cluster: Tensor) -> tuple[Tensor, Tensor]:
    means, fused = backend.fuse(values, sigmas, cluster, _count_clusters(cluster))
    if not math.isfinite(means.sum()):  # back ends turn a bad σ into NaN
        check_positive("sigmas", sigmas)
        check_finite("values", values)
    return means, fused


def _plain_fuse(values: Tensor, sigmas: Tensor, cluster: Tensor) -> tuple[Tensor, Tensor]:
    return reference.fuse(values, sigmas, cluster, _count_clusters(cluster))


def _count_clusters(cluster: Tensor) -> int:
    least, most = map(int, cluster.aminmax()) if len(cluster) else (0, -1)
    if least < 0 or most > max(len(cluster), 2**24):
        raise ValueError(f"clusters must be numbered from 0 without large gaps, but run from {least} to {most}")
    return most + 1


def _save_fusion(ctx: Any, inputs: tuple, output: tuple) -> None:
    ctx.save_for_backward(*inputs, *output)


def _fuse_backward(ctx: Any, grad_means: Tensor, grad_fused: Tensor) -> tuple:
    values, sigmas, cluster, means, fused = ctx.saved_tensors
    ratio = fused.index_select(0, cluster) / sigmas
    grad_values = grad_means.index_select(0, cluster) * ratio.square()[:, None]
    through_means = (grad_values * (means.index_select(0, cluster) - values)).sum(1) * 2 / sigmas
    return grad_values, through_means + grad_fused.index_select(0, cluster) * ratio**3, None


differentiable(_fuse, plain=_plain_fuse, backward=_fuse_backward, setup_context=_save_fusion)
