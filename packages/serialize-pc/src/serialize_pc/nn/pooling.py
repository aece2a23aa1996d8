"""Grid pooling and unpooling along the curves."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from serialize_pc._dispatch import is_transformed
from serialize_pc.nn._ops import group_maxima
from serialize_pc.nn.level import Level


class SerializedPooling(nn.Module):
    """Point Transformer V3's grid pooling: a linear layer, the maximum over each 2×2×2 cells, batch norm and GELU.

    Args:
        in_channels: C_in.
        out_channels: C_out.
        shuffle_orders: whether to shuffle the coarse level's list of curves. Only training does so.
        linear: the class of the projections: `nn.Linear` or a subclass.

    Example:
        >>> level = Level.of(torch.tensor([[0, 0, 0], [0, 0, 1], [5, 0, 0]]))
        >>> features, coarse, parents = SerializedPooling(8, 16)(torch.randn(3, 8), level)
        >>> features.shape, parents.tolist()
        (torch.Size([2, 16]), [0, 0, 1])
    """

    def __init__(
        self, in_channels: int, out_channels: int, *, shuffle_orders: bool = True, linear: type[nn.Linear] = nn.Linear
    ) -> None:
        super().__init__()
        self.proj, self.norm = linear(in_channels, out_channels), _batch_norm(out_channels)
        self.shuffle_orders = shuffle_orders

    def forward(
        self, features: Tensor, level: Level, *, generator: torch.Generator | None = None
    ) -> tuple[Tensor, Level, Tensor]:
        """Halve the resolution.

        Args:
            features: (N, C_in).
            level: the N points.
            generator: the source of randomness for the shuffle, on the CPU.

        Returns:
            The coarse features (M, C_out), the coarse level, and each point's parent in it (N,).
        """
        level.check_rows(features)
        coarse, parents, starts = level.pooled()
        pooled = group_maxima(self.proj(features), level.serialization.order[0], starts)
        coarse = coarse.shuffled(generator) if self.training and self.shuffle_orders else coarse
        return _activate(self.norm, pooled), coarse, parents


class SerializedUnpooling(nn.Module):
    """Point Transformer V3's unpooling: each point gets its parent's features, added to its skip connection.

    Both first go through a linear layer, batch norm and GELU.

    Args:
        in_channels: C_in, of the coarse features.
        skip_channels: C_skip.
        out_channels: C_out.
        linear: the class of the projections: `nn.Linear` or a subclass.

    Example:
        >>> unpool = SerializedUnpooling(16, 8, 4)
        >>> unpool(torch.randn(2, 16), torch.randn(3, 8), torch.tensor([0, 0, 1]))[0].shape
        torch.Size([3, 4])
    """

    def __init__(
        self, in_channels: int, skip_channels: int, out_channels: int, *, linear: type[nn.Linear] = nn.Linear
    ) -> None:
        super().__init__()
        self.proj, self.norm = linear(in_channels, out_channels), _batch_norm(out_channels)
        self.skip_proj, self.skip_norm = linear(skip_channels, out_channels), _batch_norm(out_channels)

    def forward(self, coarse: Tensor, skip: Tensor, parents: Tensor) -> tuple[Tensor, Tensor]:
        """Return to the fine level.

        Args:
            coarse: (M, C_in).
            skip: (N, C_skip), from before the pooling.
            parents: (N,) each point's row of `coarse`, from the pooling.

        Returns:
            The sum (N, C_out), and the projected skip alone (N, C_out), which the paper's next convolution reads.
        """
        if parents.shape != skip.shape[:1]:
            raise ValueError(f"parents must be ({len(skip)},), as skip has that many rows, not {tuple(parents.shape)}")
        parents = parents.clone()  # autograd can save a copy, even of an inference tensor
        skip = _activate(self.skip_norm, self.skip_proj(skip))
        return skip + F.embedding(parents, _activate(self.norm, self.proj(coarse))), skip


def _batch_norm(channels: int) -> nn.BatchNorm1d:
    return nn.BatchNorm1d(channels, eps=1e-3, momentum=0.01)


def _activate(norm: nn.BatchNorm1d, rows: Tensor) -> Tensor:
    if type(norm) is nn.BatchNorm1d and len(rows) < 2:  # too few for statistics of their own
        return F.gelu(F.batch_norm(rows, norm.running_mean, norm.running_var, norm.weight, norm.bias, eps=norm.eps))
    if type(norm) is nn.BatchNorm1d and norm.training and is_transformed():  # torch's is wrong in nested forward mode
        norm(rows.detach())  # updates the running statistics
        variance, mean = torch.var_mean(rows, 0, correction=0)
        return F.gelu((rows - mean) * (variance + norm.eps).rsqrt() * norm.weight + norm.bias)
    return F.gelu(norm(rows))
