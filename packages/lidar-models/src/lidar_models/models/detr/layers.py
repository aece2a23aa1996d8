"""Transformer layers whose queries and keys carry positions. Tensors are (B, tokens, width)."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from linkconv import RowLinear


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        if width % heads:
            raise ValueError(f"heads must divide the width of {width}, but is {heads}")
        self.heads, self.dropout = heads, dropout
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        dropout = self.dropout * self.training
        return self.joined(F.scaled_dot_product_attention(*self.split(queries, keys, values), dropout_p=dropout))

    def split(self, queries: Tensor, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each as (B, heads, tokens, width / heads)."""
        projected = self.query(queries), self.key(keys), self.value(values)
        query, key, value = (x.unflatten(2, (self.heads, -1)).transpose(1, 2) for x in projected)
        return query, key, value

    def joined(self, heads: Tensor) -> Tensor:
        return self.out(heads.transpose(1, 2).flatten(2))


class DecoderLayer(nn.Module):
    """Attention among the queries, attention to the memory, and a feed-forward layer.

    `cross` may be any module that takes queries, keys, values and the further arguments of `forward`. Norms come
    before each part, or with `post_norm` after its sum. With `placed_values`, values carry positions as keys do.
    """

    def __init__(
        self, width: int, heads: int, hidden: int, dropout: float, cross: nn.Module | None = None, *,
        post_norm: bool = False, placed_values: bool = False,
    ) -> None:  # fmt: skip
        super().__init__()
        self.among, self.cross = Attention(width, heads, dropout), cross or Attention(width, heads, dropout)
        self.feed = nn.Sequential(nn.Linear(width, hidden), nn.ReLU(), nn.Dropout(dropout), nn.Linear(hidden, width))
        self.norms, self.dropout = nn.ModuleList(nn.LayerNorm(width) for _ in range(3)), nn.Dropout(dropout)
        self.post_norm, self.placed_values = post_norm, placed_values

    def forward(self, x: Tensor, places: Tensor, memory: Tensor, memory_places: Tensor, *further: Any) -> Tensor:
        keys = memory + memory_places
        parts: Any = (
            lambda x: self.among(x + places, x + places, x + places if self.placed_values else x),
            lambda x: self.cross(x + places, keys, keys if self.placed_values else memory, *further),
            self.feed,
        )
        for part, norm in zip(parts, self.norms, strict=True):
            x = norm(x + self.dropout(part(x))) if self.post_norm else x + self.dropout(part(norm(x)))
        return x


def mlp(widths: Sequence[int], *, out: int | None = None, dropout: float = 0.0) -> nn.Module:
    """Linear layers, each with batch norm and ReLU, and then a plain one to `out`; on the last axis of any shape."""
    layers: list[nn.Module] = []
    for before, after in itertools.pairwise(widths):
        layers += (
            RowLinear(before, after, bias=False),
            nn.BatchNorm1d(after),
            nn.ReLU(inplace=True),
            nn.Dropout(dropout),
        )
    return _OnRows(*layers, *([] if out is None else [nn.Linear(widths[-1], out)]))


class _OnRows(nn.Sequential):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        rows = x.flatten(0, -2)
        for layer in self:
            rows = _normed(layer, rows) if type(layer) is nn.BatchNorm1d else layer(rows)
        return rows.unflatten(0, x.shape[:-1])


def _normed(norm: Any, rows: Tensor) -> Tensor:
    """In place for inference. On a CPU, first touching a result this large takes longer than the norm does."""
    if norm.training or torch.is_grad_enabled() or rows.dtype != torch.float32:
        return norm(rows)
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    return torch.addcmul(norm.bias - norm.running_mean * scale, rows, scale, out=rows)
