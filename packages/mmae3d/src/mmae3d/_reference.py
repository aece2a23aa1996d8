"""The ops in plain torch, for devices without a kernel. Each fills `out`."""

from collections.abc import Iterator

import torch
from torch import Tensor

PAIRS = 2**22  # distances held at once


def farthest_point_sample(out: Tensor, points: Tensor) -> None:
    nearest = torch.full_like(points[..., 0], torch.inf)
    for slot in range(1, out.shape[1]):
        last = points.gather(1, out[:, slot - 1, None, None].expand(-1, 1, 3))
        nearest = nearest.minimum(_distances(last, points)[:, 0])
        out[:, slot] = nearest.argmax(1)


def knn(out: Tensor, queries: Tensor, points: Tensor) -> None:
    for part, distances in _pieces(out, queries, points):
        part.copy_(distances.argsort(dim=2, stable=True)[..., : part.shape[2]])


def ball_query(out: Tensor, queries: Tensor, points: Tensor, limit: Tensor) -> None:
    for part, distances in _pieces(out, queries, points):
        outside, rows = (distances >= limit).byte().sort(dim=2, stable=True)
        part.copy_(rows.masked_fill(outside.bool(), -1)[..., : part.shape[2]])


def _pieces(out: Tensor, queries: Tensor, points: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    step = max(1, PAIRS // points[..., 0].numel())
    for start in range(0, queries.shape[1], step):
        yield out[:, start : start + step, : points.shape[1]], _distances(queries[:, start : start + step], points)


def _distances(queries: Tensor, points: Tensor) -> Tensor:
    x, y, z = (queries[:, :, None, axis] - points[:, None, :, axis] for axis in range(3))
    return x * x + y * y + z * z
