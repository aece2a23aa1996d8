"""Going down a level and back up."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from serialize_pc.nn.level import Level


class SerializedPooling(nn.Module):
    """Linear, the maximum over each 2³ group of cells, batch norm and GELU. Only training shuffles the new orders."""

    def __init__(
        self, in_channels: int, out_channels: int, *, shuffle_orders: bool = True, linear: type[nn.Linear] = nn.Linear
    ) -> None:
        super().__init__()
        self.proj, self.norm = linear(in_channels, out_channels), _batch_norm(out_channels)
        self.shuffle_orders = shuffle_orders

    def forward(
        self, features: Tensor, level: Level, *, generator: torch.Generator | None = None
    ) -> tuple[Tensor, Level, Tensor]:
        """The coarse features and level, and each fine row's parent (N,)."""
        level.check_rows(features)
        coarse, parents, starts = level.pooled()
        pooled = _maxima(self.proj(features), level.serialization.order[0], starts)
        coarse = coarse.shuffled(generator) if self.training and self.shuffle_orders else coarse
        return _activate(self.norm, pooled), coarse, parents


class SerializedUnpooling(nn.Module):
    """Projects the coarse and the skipped features, each with batch norm and GELU, and adds parents to children."""

    def __init__(
        self, in_channels: int, skip_channels: int, out_channels: int, *, linear: type[nn.Linear] = nn.Linear
    ) -> None:
        super().__init__()
        self.proj, self.norm = linear(in_channels, out_channels), _batch_norm(out_channels)
        self.skip_proj, self.skip_norm = linear(skip_channels, out_channels), _batch_norm(out_channels)

    def forward(self, coarse: Tensor, skip: Tensor, parents: Tensor) -> tuple[Tensor, Tensor]:
        """The sum, and the projected skip alone, which is what the paper's next convolution reads."""
        skip = _activate(self.skip_norm, self.skip_proj(skip))
        return skip + F.embedding(parents, _activate(self.norm, self.proj(coarse))), skip


def _maxima(rows: Tensor, order: Tensor, starts: Tensor) -> Tensor:
    if rows.is_cpu and rows.dtype == torch.float32 and not torch.compiler.is_compiling():
        from serialize_pc.nn._cpu_maxima import group_maxima  # which loads Numba

        return group_maxima(rows, order, starts)
    return F.embedding_bag(order, rows, starts, mode="max")


def _batch_norm(channels: int) -> nn.BatchNorm1d:
    return nn.BatchNorm1d(channels, eps=1e-3, momentum=0.01)


def _activate(norm: nn.BatchNorm1d, rows: Tensor) -> Tensor:
    if type(norm) is nn.BatchNorm1d and len(rows) < 2:  # too few for statistics of their own
        return F.gelu(F.batch_norm(rows, norm.running_mean, norm.running_var, norm.weight, norm.bias, eps=norm.eps))
    return F.gelu(norm(rows))
