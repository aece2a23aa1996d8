"""Attention within patches of points that are neighbours on a curve."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from serialize_pc import _tensors
from serialize_pc.nn._cpu_attention import cpu_attention
from serialize_pc.nn.level import Level

MATRIX_ELEMENTS = 2**22  # where attention matrices have to exist, about this many elements do at once


def serialized_attention(
    qkv: Tensor, level: Level, *, patch_size: int = 1024, order_index: int = 0, position_table: Tensor | None = None
) -> Tensor:
    """Softmax attention within each patch, from `qkv` (N, 3, heads, width) to (N, heads * width), in the rows' order.

    Args:
        order_index: which of the level's orders to cut patches along; it wraps around.
        position_table: (3 * (2 * bound + 1), heads), the paper's relative position bias for x, then y, then z.
    """
    if qkv.ndim != 4 or qkv.shape[1] != 3:
        raise ValueError(f"qkv must be (N, 3, heads, width), but its shape is {tuple(qkv.shape)}")
    level.check_rows(qkv)
    if len(qkv) == 0:
        return qkv[:, 2].flatten(1) + (0 if position_table is None else position_table.sum().to(qkv.dtype))
    _, order, inverse, _ = level.serialization
    patches, curve = level.patches(patch_size), order_index % len(order)
    if _tensors.backend_name(qkv) == "cpu" and position_table is None and qkv.dtype != torch.float64:
        return cpu_attention(qkv, order[curve], patches.spans, patch_size)
    rows = order[curve, patches.positions]

    # torch's fused kernels never form the matrices; any other path gets a few patches at a time.
    fused = position_table is None and (
        qkv.is_cpu or (qkv.is_cuda and qkv.dtype != torch.float64 and qkv.shape[3] % 8 == 0)
    )
    shapes = []
    for count, size in patches.runs:
        most = min(count, 2**15) if fused else max(1, MATRIX_ELEMENTS // (qkv.shape[2] * size * size))
        shapes += [(min(most, count - done), size) for done in range(0, count, most)]

    lengths, results = [count * size for count, size in shapes], []
    for shape, part, members in zip(shapes, qkv.index_select(0, rows).split(lengths), rows.split(lengths), strict=True):
        cells = None if position_table is None else level.cells[members].unflatten(0, shape)
        arguments = part.unflatten(0, shape), cells, position_table
        keeps_matrices = not fused and torch.is_grad_enabled()
        results.append(checkpoint(_attend, *arguments, use_reentrant=False) if keeps_matrices else _attend(*arguments))
    return (results[0] if len(results) == 1 else torch.cat(results)).index_select(0, patches.slots[inverse[curve]])


def _attend(qkv: Tensor, cells: Tensor | None, table: Tensor | None) -> Tensor:
    query, key, value = qkv.permute(2, 0, 3, 1, 4)
    bias = None
    if cells is not None and table is not None:
        bound = len(table) // 6
        steps = (cells[:, :, None] - cells[:, None]).clamp_(-bound, bound) + bound
        x, y, z = (F.embedding(steps[..., axis], rows) for axis, rows in enumerate(table.chunk(3)))
        bias = (x + y + z).permute(0, 3, 1, 2).to(query.dtype).contiguous()
    return F.scaled_dot_product_attention(query, key, value, bias).transpose(1, 2).flatten(2).flatten(0, 1)


class SerializedAttention(nn.Module):
    """Multi-head attention within patches, from rows (N, C) to rows (N, C). `rpe` adds the relative position bias.

    `linear` is the class of the two projections.
    """

    def __init__(
        self, channels: int, heads: int, *, patch_size: int = 1024, order_index: int = 0, rpe: bool = False,
        linear: type[nn.Linear] = nn.Linear,
    ) -> None:  # fmt: skip
        super().__init__()
        if heads < 1 or channels % heads:
            raise ValueError(f"heads must divide the {channels} channels, but got {heads}")
        self.heads, self.patch_size, self.order_index = heads, patch_size, order_index
        self.qkv, self.proj = linear(channels, 3 * channels), linear(channels, channels)
        bound = int((4 * patch_size) ** (1 / 3) * 2)  # 31 at 1024, not 32: the authors' tables follow this rounding
        self.position_table = nn.Parameter(0.02 * torch.randn(3 * (2 * bound + 1), heads)) if rpe else None

    def forward(self, features: Tensor, level: Level) -> Tensor:
        qkv = self.qkv(features).unflatten(1, (3, self.heads, self.proj.in_features // self.heads))
        attended = serialized_attention(
            qkv, level, patch_size=self.patch_size, order_index=self.order_index, position_table=self.position_table
        )
        return self.proj(attended)

    def extra_repr(self) -> str:
        return f"heads={self.heads}, patch_size={self.patch_size}, order_index={self.order_index}"
