"""Exact sampling and grouping on batches of clouds `(B, N, 3)`.

Distances are float32, or float64 if an input is. Ties go to the lower index.
"""

from typing import Any

import torch
from torch import Tensor

from mmae3d._checks import check_at_least, check_finite, check_shape
from mmae3d._dispatch import differentiable, op


def farthest_point_sample(points: Tensor, count: int) -> Tensor:
    """Farthest point sampling (FPS).

    It starts from index 0, and then each time takes the point farthest from all those chosen. Once every distinct
    point is chosen, index 0 repeats.

    Args:
        points: (B, N, 3).
        count: how many points to sample from each cloud.

    Returns:
        (B, count) int64 indices into `points`, in the order of sampling.

    Example:
        >>> farthest_point_sample(torch.tensor([[[0.0, 0, 0], [1, 0, 0], [5, 0, 0], [3, 0, 0]]]), 3)
        tensor([[0, 2, 3]])
    """
    check_shape("points", points, "B", "N", 3)
    check_at_least(0, count=count)
    if count and points.shape[0] and not points.shape[1]:
        raise ValueError(f"cannot sample {count} points from clouds that have none")
    return _farthest_point_sample(*_floats(points.detach()), count)


def knn(queries: Tensor, points: Tensor, k: int) -> Tensor:
    """Exact k-nearest-neighbour search.

    Args:
        queries: (B, Q, 3).
        points: (B, N, 3), in the same unit.
        k: how many neighbours to find for each query.

    Returns:
        (B, Q, k) int64 indices into `points`, nearest first. Ties go to the lower index. Slots past the N-th are −1.

    Example:
        >>> knn(torch.tensor([[[4.0, 0, 0]]]), torch.tensor([[[0.0, 0, 0], [5, 0, 0], [2, 0, 0]]]), 2)
        tensor([[[1, 2]]])
    """
    return _knn(*_search_inputs(queries, points, k), k)


def ball_query(queries: Tensor, points: Tensor, radius: float, k: int) -> Tensor:
    """Ball query, as in PointNet++: the first `k` points within a radius of each query.

    Args:
        queries: (B, Q, 3) centres of the balls.
        points: (B, N, 3).
        radius: in the unit of the points. A point at exactly this distance is outside.
        k: the most neighbours for each query.

    Returns:
        (B, Q, k) int64 indices into `points`, in rising order and padded with −1.

    Example:
        >>> ball_query(torch.tensor([[[4.0, 0, 0]]]), torch.tensor([[[0.0, 0, 0], [2, 0, 0], [5, 0, 0]]]), 2.5, 3)
        tensor([[[ 1,  2, -1]]])
    """
    check_at_least(0, radius=radius)
    return _ball_query(*_search_inputs(queries, points, k), float(radius), k)


def gather_points(values: Tensor, index: Tensor) -> Tensor:
    """Gather the coordinates or features of points by index. It is differentiable.

    Args:
        values: (B, N, C).
        index: (B, ...) of any integer type, from −1 to N − 1. Index −1 gives zeros.

    Returns:
        (B, ..., C).

    Example:
        >>> gather_points(torch.tensor([[[1.0], [2.0]]]), torch.tensor([[1, -1, 0]]))[..., 0]
        tensor([[2., 0., 1.]])
    """
    check_shape("values", values, "B", "N", "C")
    check_shape("index", index, values.shape[0], *["..."] * (index.ndim - 1), like=values)
    if index.is_floating_point() or index.is_complex() or index.dtype == torch.bool:
        raise TypeError(f"index must hold integers, not {index.dtype}")
    return _gather_points(values, index.long())


def chamfer_distance(a: Tensor, b: Tensor) -> Tensor:
    """Squared Chamfer distance between point clouds. It is differentiable in both.

    Args:
        a: (B, N, 3), with N at least 1.
        b: (B, M, 3), with M at least 1.

    Returns:
        (B,) in the points' unit squared: the mean squared distance from each point to the nearest of the other
        cloud, with the two directions added.

    Example:
        >>> chamfer_distance(torch.zeros(1, 1, 3), torch.tensor([[[1.0, 0, 0], [3, 0, 0]]]))
        tensor([6.])
    """
    check_shape("a", a, "B", "N", 3)
    check_shape("b", b, a.shape[0], "M", 3, like=a)
    if not a.shape[1] or not b.shape[1]:
        raise ValueError("the Chamfer distance needs at least one point in each cloud")
    a, b = _floats(a, b)
    forth = a - b.gather(1, knn(a, b, 1).expand(-1, -1, 3))
    back = b - a.gather(1, knn(b, a, 1).expand(-1, -1, 3))
    return (forth * forth).sum((1, 2)) / a.shape[1] + (back * back).sum((1, 2)) / b.shape[1]


def _floats(*clouds: Tensor) -> list[Tensor]:
    dtype = torch.float64 if torch.float64 in [cloud.dtype for cloud in clouds] else torch.float32
    return [cloud if cloud.dtype == dtype else cloud.to(dtype) for cloud in clouds]


def _search_inputs(queries: Tensor, points: Tensor, k: int) -> list[Tensor]:
    check_shape("points", points, "B", "N", 3)
    check_shape("queries", queries, points.shape[0], "Q", 3, like=points)
    check_at_least(0, k=k)
    return _floats(queries.detach(), points.detach())


def _unfilled_samples(points: Tensor, count: int) -> Tensor:
    return points.new_zeros(points.shape[0], count, dtype=torch.long)


def _unfilled_neighbours(queries: Tensor, *others: Any) -> Tensor:
    return queries.new_full((*queries.shape[:2], others[-1]), -1, dtype=torch.long)


@op("(Tensor points, SymInt count) -> Tensor", _unfilled_samples, integers=True)
def _farthest_point_sample(backend: Any, points: Tensor, count: int) -> Tensor:
    check_finite("points", points)
    out = _unfilled_samples(points, count)
    if out.numel():
        backend.farthest_point_sample(out, points)
    return out


@op("(Tensor queries, Tensor points, SymInt k) -> Tensor", _unfilled_neighbours, integers=True)
def _knn(backend: Any, queries: Tensor, points: Tensor, k: int) -> Tensor:
    return _search(backend.knn, queries, points, k)


@op("(Tensor queries, Tensor points, float radius, SymInt k) -> Tensor", _unfilled_neighbours, integers=True)
def _ball_query(backend: Any, queries: Tensor, points: Tensor, radius: float, k: int) -> Tensor:
    return _search(backend.ball_query, queries, points, k, points.new_full((1,), radius).square())


def _search(kernel: Any, queries: Tensor, points: Tensor, k: int, *limit: Tensor) -> Tensor:
    check_finite("queries", queries)
    check_finite("points", points)
    out = _unfilled_neighbours(queries, k)
    if out.numel() and points.numel():
        kernel(out, queries, points, *limit)
    return out


@op("(Tensor values, Tensor index) -> Tensor", lambda values, index: values.new_empty(*index.shape, values.shape[2]))
def _gather_points(_: Any, values: Tensor, index: Tensor) -> Tensor:
    """An op, so that `torch.compile` need not trace the check, which keeps each index within its own cloud."""
    count = values.shape[1]
    least, most = map(int, index.aminmax()) if index.numel() else (-1, -1)
    if least < -1 or most >= count:
        raise IndexError(f"index must lie from -1 to {count - 1}, but runs from {least} to {most}")
    if least < 0:
        values, index, count = torch.nn.functional.pad(values, (0, 0, 1, 0)), index + 1, count + 1  # a row of zeros
    return values.flatten(0, 1).index_select(0, _flat_rows(index, count)).view(*index.shape, values.shape[2])


def _plain_gather(values: Tensor, index: Tensor) -> Tensor:
    padded = torch.nn.functional.pad(values, (0, 0, 1, 0))
    rows = (index + 1)[..., None].flatten(1)[..., None].expand(-1, -1, values.shape[2])
    return padded.gather(1, rows).view(*index.shape, values.shape[2])


def _flat_rows(index: Tensor, count: int) -> Tensor:
    """Indices into the concatenated clouds, of `count` points each."""
    starts = torch.arange(index.shape[0], device=index.device) * count
    return (index + starts.view(-1, *[1] * (index.ndim - 1))).flatten()


def _save_index(ctx: Any, inputs: tuple, output: Tensor) -> None:
    ctx.save_for_backward(inputs[1])
    ctx.shape = inputs[0].shape


def _gather_backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
    (index,) = ctx.saved_tensors
    batch, count, channels = ctx.shape
    sums = grad.new_zeros(batch * (count + 1), channels)
    sums = sums.index_add_(0, _flat_rows(index + 1, count + 1), grad.flatten(0, -2).contiguous())
    return sums.view(batch, count + 1, channels)[:, 1:], None


differentiable(_gather_points, plain=_plain_gather, backward=_gather_backward, setup_context=_save_index)
