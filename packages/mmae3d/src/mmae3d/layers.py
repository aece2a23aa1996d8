"""Pre-norm transformer layers on tokens `(B, L, width)`."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class SelfAttention(nn.Module):
    """Multi-head self-attention."""

    def __init__(self, width: int, heads: int, *, dropout: float = 0.0, qkv_bias: bool = True) -> None:
        super().__init__()
        if heads < 1 or width % heads:
            raise ValueError(f"a width of {width} cannot be split among {heads} heads")
        self.heads, self.dropout = heads, dropout
        self.qkv = nn.Linear(width, 3 * width, bias=qkv_bias)
        self.out = nn.Linear(width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        query, key, value = self._split(tokens)
        mixed = F.scaled_dot_product_attention(query, key, value, dropout_p=self.dropout if self.training else 0.0)
        return self.out(mixed.transpose(1, 2).flatten(2))

    def weights(self, tokens: Tensor) -> Tensor:
        """The attention weights `(B, heads, L, L)`, with a row for each query."""
        query, key, _ = self._split(tokens)
        return (query @ key.mT * query.shape[-1] ** -0.5).softmax(-1)

    def _split(self, tokens: Tensor) -> tuple[Tensor, ...]:
        return tuple(part.transpose(1, 2) for part in self.qkv(tokens).unflatten(2, (3, self.heads, -1)).unbind(2))


class EncoderLayer(nn.Module):
    """3DETR's pre-norm transformer encoder layer, with a ReLU feed-forward network.

    Args:
        width: the channels of a token.
        heads: the number of attention heads, which must divide `width`.
        hidden: the channels of the feed-forward network.
        dropout: the rate on the attention weights, the hidden units and both residual branches. On a CPU, training
            is much faster with 0, which lets torch use its fused attention.

    Example:
        >>> EncoderLayer(32, 4)(torch.zeros(2, 5, 32)).shape
        torch.Size([2, 5, 32])
    """

    def __init__(self, width: int, heads: int, *, hidden: int = 128, dropout: float = 0.1) -> None:
        super().__init__()
        self.norm1, self.attention = nn.LayerNorm(width), SelfAttention(width, heads, dropout=dropout)
        self.norm2, self.linear1, self.linear2 = nn.LayerNorm(width), nn.Linear(width, hidden), nn.Linear(hidden, width)
        self.dropout = nn.Dropout(dropout)
        self.apply(initialise)
        nn.init.xavier_uniform_(self.attention.qkv.weight)

    def forward(self, tokens: Tensor) -> Tensor:
        """Apply self-attention and the feed-forward network.

        Args:
            tokens: (B, L, width).

        Returns:
            (B, L, width), with no final norm.

        Example:
            >>> EncoderLayer(8, 2)(torch.zeros(1, 3, 8)).shape
            torch.Size([1, 3, 8])
        """
        tokens = tokens + self.dropout(self.attention(self.norm1(tokens)))
        return tokens + self.dropout(self.linear2(self.dropout(F.relu(self.linear1(self.norm2(tokens))))))


class ViTBlock(nn.Module):
    """The Vision Transformer's pre-norm block, with a GELU feed-forward network four times as wide.

    Args:
        width: the channels of a token.
        heads: the number of attention heads, which must divide `width`.
        qkv_bias: whether the query, key and value projections have a bias.
        eps: the layer norms' epsilon.
        drop_path: the stochastic depth rate: the probability that a sample skips a branch in training.

    Example:
        >>> ViTBlock(32, 4, drop_path=0.1)(torch.zeros(2, 5, 32)).shape
        torch.Size([2, 5, 32])
    """

    def __init__(
        self, width: int, heads: int, *, qkv_bias: bool = True, eps: float = 1e-6, drop_path: float = 0.0
    ) -> None:
        super().__init__()
        self.norm1, self.attention = nn.LayerNorm(width, eps), SelfAttention(width, heads, qkv_bias=qkv_bias)
        self.norm2 = nn.LayerNorm(width, eps)
        self.linear1, self.linear2 = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.drop_path = drop_path
        self.apply(initialise)

    def forward(self, tokens: Tensor) -> Tensor:
        """Apply self-attention and the feed-forward network.

        Args:
            tokens: (B, L, width).

        Returns:
            (B, L, width), with no final norm.

        Example:
            >>> ViTBlock(8, 2)(torch.zeros(1, 3, 8)).shape
            torch.Size([1, 3, 8])
        """
        tokens = tokens + self._drop_path(self.attention(self.norm1(tokens)))
        return tokens + self._drop_path(self.linear2(F.gelu(self.linear1(self.norm2(tokens)))))

    def _drop_path(self, branch: Tensor) -> Tensor:
        if not self.training or not self.drop_path:
            return branch
        return branch * F.dropout(torch.ones_like(branch[:, :1, :1]), self.drop_path)


def initialise(module: nn.Module) -> None:
    if isinstance(module, nn.Linear):
        nn.init.trunc_normal_(module.weight, std=0.02)
        if module.bias is not None:
            nn.init.zeros_(module.bias)
