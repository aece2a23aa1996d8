"""What users would run without our ops: LinK in plain torch, spconv, and torch's fused attention."""

import importlib
import importlib.util
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.harness import INSTALLED, WRITTEN, Check, Peer, Work, within

SPCONV_NAME = next((name for name in ("spconv", "spconv_triton") if importlib.util.find_spec(name)), None)
spconv = importlib.import_module(f"{SPCONV_NAME}.pytorch") if SPCONV_NAME else None


def spconv_peer(work: Work, check: Check, *, beside: str = "") -> Peer:
    """spconv's own layers, or a network that we wrote on them and on what is `beside` them.

    Its CPU build is right only on one thread, so it is checked on one, and still timed on as many as we have.
    """
    name, kind = (f"{SPCONV_NAME} and {beside}", WRITTEN) if beside else (f"{SPCONV_NAME}", INSTALLED)
    return Peer(name, kind, work, check, check_threads=1)


def link_peers(work: Callable[[str], object]) -> list[Peer]:
    """`work(form)` for both forms of `plain_link`. Phases reach 1,000 radians, which float32 rounds by 1e-4."""
    forms = "index_add", "embedding_bag"
    return [Peer(f"plain torch, {form}", WRITTEN, partial(work, form), within(1e-3)) for form in forms]


def plain_link(
    features: Tensor, coords: Tensor, frequencies: Tensor, size: int, reach: int, kernel: str, form: str
) -> Tensor:
    """The paper's factorised form, for cos and cos_x on cells of 0 or more. `form` is how blocks are summed."""
    blocks = torch.cat([coords[:, :1], coords[:, 1:] // size + reach], dim=1)
    x, y, z = (blocks.amax(0)[1:] + reach + 1).tolist()
    keys = (blocks * blocks.new_tensor([x * y * z, y * z, z, 1])).sum(1)
    keys, order = keys.sort()
    keys, counts = keys.unique_consecutive(return_counts=True)
    block = torch.empty_like(order).scatter_(0, order, torch.repeat_interleave(counts))
    hops = torch.arange(reach, device=keys.device) - (reach - 1) // 2
    wanted = (torch.cartesian_prod(hops * y * z, hops * z, hops).sum(1)[:, None] + keys).contiguous()
    places = torch.searchsorted(keys, wanted).clamp_(max=len(keys) - 1).T
    found = keys[places] == wanted.T
    neighbours, firsts = places[found], F.pad(found.sum(1).cumsum(0), (1, -1))
    voxels = (counts[places] * found).sum(1, keepdim=True)

    def window_mean(values: Tensor) -> Tensor:
        rows = values.flatten(1)
        if form == "index_add":
            sums = rows.new_zeros(len(keys), rows.shape[1]).index_add_(0, block, rows)
        else:
            sums = F.embedding_bag(order, rows, counts.cumsum(0) - counts, mode="sum")
        return (F.embedding_bag(neighbours, sums, firsts, mode="sum") / voxels).index_select(0, block).view_as(values)

    theta = (coords[:, 1:].float() @ frequencies.T)[:, None]  # worked out once for all groups
    grouped, cos, sin = features.unflatten(1, (-1, len(frequencies))), theta.cos(), theta.sin()
    out = torch.addcmul(window_mean(grouped * cos) * cos, window_mean(grouped * sin), sin)
    if kernel == "cos_x":
        moments = grouped * theta
        out = out + window_mean(moments) - moments
    return out.flatten(1)


def voxelize_plainly(cells: Tensor, batch: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The voxels' coordinates from each cloud's lowest corner, their first rows, and each row's voxel."""
    cells = torch.cat([part - part.amin(0) for part in cells.split(batch.bincount().tolist())])
    keys = (batch << 48) + (cells[:, 0] << 32) + (cells[:, 1] << 16) + cells[:, 2]
    keys, inverse = keys.unique(return_inverse=True)
    rows = torch.arange(len(cells), device=cells.device)
    first = torch.empty_like(keys).scatter_reduce_(0, inverse, rows, "amin", include_self=False)
    return torch.cat([batch[first, None], cells[first]], dim=1), first, inverse


def spconv_layer(kind: str, weight: Tensor, **options: object) -> nn.Module:
    """A spconv layer with a linkconv weight."""
    layer = getattr(spconv, kind)(*weight.shape[3:], weight.shape[0], bias=False, **options).to(weight)
    layer.weight.data.copy_(weight.detach().permute(4, 0, 1, 2, 3))
    return layer


def spconv_grid(coords: Tensor) -> tuple[Tensor, list[int], int]:
    """The arguments of a `SparseConvTensor` after its features. The shape can be halved four times."""
    clouds, *extent = (coords.amax(0) + 1).tolist()
    return coords.int().contiguous(), [size + -size % 16 for size in extent], clouds


def fused_attention(qkv, level, patch_size, order_index=0):
    patches, (_, order, inverse, _) = level.patches(patch_size), level.serialization
    parts = qkv[order[order_index % 4, patches.positions]].split([count * size for count, size in patches.runs])
    results = [
        F.scaled_dot_product_attention(*part.unflatten(0, run).permute(2, 0, 3, 1, 4)).transpose(1, 2).flatten(0, 1)
        for part, run in zip(parts, patches.runs, strict=True)
    ]
    return (torch.cat(results) if len(results) > 1 else results[0]).flatten(1)[patches.slots[inverse[order_index % 4]]]
