"""Transformer layers whose queries and keys carry positions. Tensors are (B, tokens, width)."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from linkconv import RowLinear
from mmae3d import EncoderLayer


class Attention(nn.Module):
    """Multi-head attention, from queries (B, Q, width), and keys and values (B, K, width), to (B, Q, width).

    Args:
        width: of the tokens.
        heads: their number, which must divide the width.
        dropout: its rate on the attention weights.

    Example:
        >>> memory = torch.rand(1, 20, 8)
        >>> Attention(8, heads=2, dropout=0)(torch.rand(1, 5, 8), memory, memory).shape
        torch.Size([1, 5, 8])
    """

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        check_heads(width, heads)
        self.heads, self.dropout = heads, dropout
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        dropout = self.dropout * self.training
        return self.joined(F.scaled_dot_product_attention(*self.split(queries, keys, values), dropout_p=dropout))

    def split(self, queries: Tensor, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Project the queries, keys and values, each to (B, heads, tokens, width / heads)."""
        projected = self.query(queries), self.key(keys), self.value(values)
        query, key, value = (x.unflatten(2, (self.heads, -1)).transpose(1, 2) for x in projected)
        return query, key, value

    def joined(self, heads: Tensor) -> Tensor:
        """Concatenate the heads' results and project them to (B, tokens, width)."""
        return self.out(heads.transpose(1, 2).flatten(2))


class DecoderLayer(nn.Module):
    """DETR's decoder layer: self-attention among the queries, cross-attention to the memory, and a feed-forward layer.

    Args:
        width: of the tokens.
        heads: of the attention.
        hidden: the width of the feed-forward layer.
        dropout: its rate.
        cross: the cross-attention: any module that takes queries, keys, values and `forward`'s further arguments.
        post_norm: whether norms come after each part's sum, in place of before the part.
        placed_values: whether values carry position embeddings, as keys do.

    Example:
        >>> queries, memory = torch.rand(1, 5, 8), torch.rand(1, 20, 8)
        >>> layer = DecoderLayer(8, heads=2, hidden=16, dropout=0)
        >>> layer(queries, torch.rand_like(queries), memory, torch.rand_like(memory)).shape
        torch.Size([1, 5, 8])
    """

    def __init__(
        self, width: int, heads: int, hidden: int, dropout: float, cross: nn.Module | None = None, *,
        post_norm: bool = False, placed_values: bool = False,
    ) -> None:  # fmt: skip
        super().__init__()
        self.among, self.cross = Attention(width, heads, dropout), cross or Attention(width, heads, dropout)
        self.feed = feed_forward(width, hidden, dropout)
        self.norms, self.dropout = nn.ModuleList(nn.LayerNorm(width) for _ in range(3)), nn.Dropout(dropout)
        self.post_norm, self.placed_values = post_norm, placed_values

    def forward(self, x: Tensor, places: Tensor, memory: Tensor, memory_places: Tensor, *further: Any) -> Tensor:
        """Update the queries `x` (B, Q, width) from `memory` (B, K, width). The places are position embeddings."""
        keys = memory + memory_places
        parts: Any = (
            lambda x: self.among(x + places, x + places, x + places if self.placed_values else x),
            lambda x: self.cross(x + places, keys, keys if self.placed_values else memory, *further),
            self.feed,
        )
        for part, norm in zip(parts, self.norms, strict=True):
            x = norm(x + self.dropout(part(x))) if self.post_norm else x + self.dropout(part(norm(x)))
        return x


def check_heads(width: int, heads: int) -> None:
    if width % heads:
        raise ValueError(f"heads must divide the width of {width}, but is {heads}")


def feed_forward(width: int, hidden: int, dropout: float) -> nn.Sequential:
    return nn.Sequential(nn.Linear(width, hidden), nn.ReLU(), nn.Dropout(dropout), nn.Linear(hidden, width))


def pimae_encoder(depth: int, width: int, heads: int, hidden: int, dropout: float) -> nn.Sequential:
    """Transformer encoder layers that can take PiMAE's weights."""
    return nn.Sequential(*(EncoderLayer(width, heads, hidden=hidden, dropout=dropout) for _ in range(depth)))


def mlp(widths: Sequence[int], *, out: int | None = None, dropout: float = 0.0) -> nn.Module:
    """A shared MLP: linear layers with batch norm, ReLU and dropout, on the last axis of any shape.

    Args:
        widths: of the input, and then of each layer.
        out: the width of a last, plain linear layer, if there is to be one.
        dropout: its rate.

    Returns:
        A module from (..., widths[0]) to (..., out or widths[-1]).

    Example:
        >>> mlp([3, 16], out=2)(torch.rand(4, 10, 3)).shape
        torch.Size([4, 10, 2])
    """
    layers: list[nn.Module] = []
    for before, after in itertools.pairwise(widths):
        layers += RowLinear(before, after, bias=False), nn.BatchNorm1d(after)
        layers += nn.ReLU(inplace=True), nn.Dropout(dropout)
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
