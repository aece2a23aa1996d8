"""Attention within patches of points that are neighbours on a curve."""

from contextlib import nullcontext

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

from serialize_pc._backends import backend_for, untraced
from serialize_pc._dispatch import is_transformed
from serialize_pc.nn._ops import attend
from serialize_pc.nn._reference import CHANNELS
from serialize_pc.nn.level import Level

MATRIX_ELEMENTS = 2**22  # where attention matrices have to exist, about this many elements do at once


def serialized_attention(
    qkv: Tensor, level: Level, *, patch_size: int = 1024, order_index: int = 0, position_table: Tensor | None = None
) -> Tensor:
    """Serialized patch attention: softmax attention among points that are neighbours on a space-filling curve.

    Args:
        qkv: (N, 3, heads, width) queries, keys and values, in the order of the level's rows.
        level: the N points.
        patch_size: the points in a patch.
        order_index: which of the level's curves to cut patches along; it wraps around.
        position_table: (3 * (2 * bound + 1), heads), the relative position bias for steps of −bound to bound cells
            along x, then y, then z.

    Returns:
        (N, heads * width), in the order of the level's rows.

    Example:
        >>> level = Level.of(torch.tensor([[0, 0, 0], [0, 0, 1], [5, 0, 0]]))
        >>> serialized_attention(torch.randn(3, 3, 2, 16), level, patch_size=2).shape
        torch.Size([3, 32])
    """
    if qkv.ndim != 4 or qkv.shape[1] != 3:
        raise ValueError(f"qkv must be (N, 3, heads, width), but its shape is {tuple(qkv.shape)}")
    level.check_rows(qkv)
    if position_table is not None and (position_table.shape[1:] != qkv.shape[2:3] or len(position_table) % 6 != 3):
        found = tuple(position_table.shape)
        raise ValueError(f"position_table must be (3 * (2 * bound + 1), {qkv.shape[2]}), but its shape is {found}")
    if qkv.numel() == 0:
        return qkv[:, 2].flatten(1) + (0 if position_table is None else position_table.sum().to(qkv.dtype))
    _, order, inverse, _ = level.serialization
    patches, curve = level.patches(patch_size), order_index % len(order)
    if backend_for(qkv) == "cpu" and position_table is None and qkv.dtype != torch.float64:
        return _cpu_attention(qkv, order[curve], patches.spans, patch_size)
    rows = order[curve, patches.positions]

    # torch's fused kernels never form the matrices; any other path gets a few patches at a time.
    fused = (
        position_table is None
        and not is_transformed()
        and (qkv.is_cpu or (qkv.is_cuda and qkv.dtype != torch.float64 and qkv.shape[3] % 8 == 0))
    )
    shapes = []
    for count, size in patches.runs:
        most = min(count, 2**15) if fused else max(1, MATRIX_ELEMENTS // (qkv.shape[2] * size * size))
        shapes += [(min(most, count - done), size) for done in range(0, count, most)]

    lengths, results = [count * size for count, size in shapes], []
    for shape, part, members in zip(shapes, qkv.index_select(0, rows).split(lengths), rows.split(lengths), strict=True):
        cells = None if position_table is None else level.cells[members].unflatten(0, shape)
        arguments = part.unflatten(0, shape), cells, position_table
        keeps_matrices = not fused and torch.is_grad_enabled() and not is_transformed()
        results.append(checkpoint(_attend, *arguments, use_reentrant=False) if keeps_matrices else _attend(*arguments))
    return (results[0] if len(results) == 1 else torch.cat(results)).index_select(0, patches.slots[inverse[curve]])


@untraced
def _cpu_attention(qkv: Tensor, order: Tensor, spans: Tensor, patch_size: int) -> Tensor:
    """Run our own kernel, in float32 and with each head padded to a width that it takes."""
    width = qkv.shape[3]
    padded = F.pad(qkv.float(), (0, -width % CHANNELS)) if width % CHANNELS else qkv.float()
    out, _ = attend(padded, order, spans, min(patch_size, len(qkv)), width**-0.5)
    return (out[..., :width] if width % CHANNELS else out).flatten(1).to(qkv.dtype)


def _attend(qkv: Tensor, cells: Tensor | None, table: Tensor | None) -> Tensor:
    query, key, value = qkv.permute(2, 0, 3, 1, 4)
    bias = None
    if cells is not None and table is not None:
        bound = len(table) // 6
        steps = (cells[:, :, None] - cells[:, None]).clamp_(-bound, bound) + bound
        x, y, z = (F.embedding(steps[..., axis], rows) for axis, rows in enumerate(table.chunk(3)))
        bias = (x + y + z).permute(0, 3, 1, 2).to(query.dtype).contiguous()
    with sdpa_kernel(SDPBackend.MATH) if is_transformed() else nullcontext():  # the fused ones have no forward mode
        out = F.scaled_dot_product_attention(query, key, value, bias)
    return out.transpose(1, 2).flatten(2).flatten(0, 1)


class SerializedAttention(nn.Module):
    """Point Transformer V3's multi-head patch attention, with its input and output projections.

    Args:
        channels: C, of both the input and the output.
        heads: the number of heads. It must divide C.
        patch_size: the points in a patch.
        order_index: which of the level's curves to cut patches along; it wraps around.
        rpe: whether to learn a relative position encoding.
        linear: the class of the projections: `nn.Linear` or a subclass.

    Example:
        >>> level = Level.of(torch.tensor([[0, 0, 0], [0, 0, 1], [5, 0, 0]]))
        >>> SerializedAttention(32, heads=2)(torch.randn(3, 32), level).shape
        torch.Size([3, 32])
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
        """Map the features (N, C) of the level's points to features (N, C), in the same order."""
        qkv = self.qkv(features).unflatten(1, (3, self.heads, self.proj.in_features // self.heads))
        attended = serialized_attention(
            qkv, level, patch_size=self.patch_size, order_index=self.order_index, position_table=self.position_table
        )
        return self.proj(attended)

    def extra_repr(self) -> str:
        return f"heads={self.heads}, patch_size={self.patch_size}, order_index={self.order_index}"
