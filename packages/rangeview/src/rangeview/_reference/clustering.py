from collections.abc import Callable

import torch
from torch import Tensor

from rangeview._checks import precise


def shifted(bins: Tensor, keys: Tensor, grid: tuple) -> Tensor:
    """Rows of `bins` are a mean x and y, and a count. `keys` are sorted."""
    bin_size, _, side = grid
    wanted = keys[:, None] + keys.new_tensor([x * side + y for x in (-1, 0, 1) for y in (-1, 0, 1)])
    found = torch.searchsorted(keys, wanted).clamp(max=len(keys) - 1)
    offsets = bins[found, :2] - bins[:, None, :2]
    weights = (keys[found] == wanted) * bins[found, 2] * (-offsets.square().sum(2) / (2 * bin_size**2)).exp()
    means = bins[:, :2] + (weights[..., None] * offsets).sum(1) / weights.sum(1, keepdim=True)
    return torch.cat([means, bins[:, 2:]], dim=1)


def mean_shift(
    centers: Tensor, groups: Tensor, grid: tuple, iterations: int, shift: Callable[..., Tensor] = shifted
) -> Tensor:
    bins, keys, cluster = _pooled(torch.nn.functional.pad(precise(centers), (0, 1), value=1), groups, grid)
    for _ in range(iterations):
        bins, keys, parents = _pooled(shift(bins, keys, grid), keys // grid[2] ** 2, grid)
        cluster = parents[cluster]
    rows = torch.arange(len(cluster), device=cluster.device, dtype=torch.int32)
    first = rows.new_zeros(len(bins)).scatter_reduce_(0, cluster, rows, "amin", include_self=False)
    return first.argsort().argsort()[cluster]


def fuse(values: Tensor, sigmas: Tensor, cluster: Tensor, count: int) -> tuple[Tensor, Tensor]:
    weights = torch.where((sigmas > 0) & sigmas.isfinite(), precise(sigmas) ** -2, torch.nan)
    totals = _sums(weights, cluster, count)
    means = _sums(values * (weights / totals[cluster])[:, None], cluster, count)
    return means.to(values), totals.rsqrt().to(values)


def _pooled(rows: Tensor, groups: Tensor, grid: tuple) -> tuple[Tensor, Tensor, Tensor]:
    bin_size, origin, side = grid
    x, y = ((rows[:, :2] / bin_size).floor().long() - origin).unbind(1)
    keys, parents = ((groups * side + x) * side + y).unique(return_inverse=True)
    counts = _sums(rows[:, 2:], parents, len(keys))
    return torch.cat([_sums(rows[:, :2] * rows[:, 2:], parents, len(keys)) / counts, counts], dim=1), keys, parents


def _sums(rows: Tensor, index: Tensor, count: int) -> Tensor:
    """Unlike `index_add_`, this is repeatable on a GPU."""
    return rows.new_zeros(count, *rows.shape[1:]).index_put_((index,), rows, accumulate=True)
