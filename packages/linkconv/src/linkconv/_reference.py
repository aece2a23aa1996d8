"""Every back-end function in plain torch: it serves devices without kernels, and the kernels are tested against it."""

import itertools

import torch
import torch.nn.functional as F
from torch import Tensor

from linkconv._devices import accumulator_dtype, constant, precise_dtype
from linkconv._dispatch import is_transformed
from linkconv._grid import Blocks
from linkconv._keys import FURTHEST, NOT_FINITE, KeyLayout
from linkconv._phases import Phases
from linkconv._window import Window

# Voxels


def point_cells(points: Tensor, size: list[float], corners: list[float] | None, shape: list[int] | None) -> Tensor:
    xyz = points[:, :3].to(precise_dtype(points.device)).contiguous()
    if corners is None or shape is None:
        cells = (xyz / constant(size, xyz)).floor_().clamp_(-FURTHEST, FURTHEST)
    else:
        low, high = constant(corners, xyz).split(3)
        cells = ((xyz - low) / constant(size, xyz)).floor_().clamp_(max=constant(shape, xyz) - 1)
        cells.masked_fill_((xyz < low) | (xyz >= high), -1)
    return cells.add_(xyz, alpha=0).nan_to_num_(NOT_FINITE).long()  # 0 × infinity is NaN


def fill_voxels(
    points: Tensor, size: list[float], low: list[float], shape: list[int], max_points: int, max_voxels: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    places = ((points[:, :3].detach() - constant(low, points)) / constant(size, points)).floor()
    rows = ((places >= 0) & (places < constant(shape, places))).all(1).nonzero()[:, 0]
    cells = places[rows].long()
    keys, order = ((cells[:, 0] * shape[1] + cells[:, 1]) * shape[2] + cells[:, 2]).sort(stable=True)
    counts = keys.unique_consecutive(return_counts=True)[1]
    starts = F.pad(counts.cumsum(0), (1, 0))
    first_points, by_arrival = order[starts[:-1]].sort()
    groups = _groups(order, starts)
    voxel, slot = by_arrival.argsort()[groups], torch.arange(len(order), device=order.device) - starts[groups]
    kept = (voxel < max_voxels) & (slot < max_points)
    voxels = points.new_zeros(min(len(counts), max_voxels), max_points, points.shape[1])
    voxels = voxels.index_put((voxel[kept], slot[kept]), points[rows[order[kept]]])
    inverse = rows.new_full((len(points),), -1).index_put((rows[order],), voxel.where(voxel < max_voxels, -1))
    counts = counts[by_arrival[:max_voxels]].clamp(max=max_points)
    return voxels, cells[first_points[:max_voxels]].int(), counts.int(), inverse


def cell_range(coords: Tensor) -> list[list[int]]:
    """Each column's lowest value, and then its highest."""
    return torch.stack(torch.aminmax(coords, dim=0)).tolist()


def point_rows(order: Tensor, starts: Tensor, points: int) -> Tensor:
    groups = torch.zeros_like(order).index_fill_(0, starts[1:-1], 1).cumsum_(0)
    return order.new_full((points,), -1).scatter_(0, order, groups)


def take_rows(rows: Tensor, index: Tensor) -> Tensor:
    return torch.cat([rows.new_zeros(1, rows.shape[1]), rows]).index_select(0, index.long() + 1)


def merge_rows(rows: Tensor, order: Tensor, starts: Tensor, reduce: str) -> Tensor:
    if reduce == "max":
        return F.embedding_bag(order, rows, starts[:-1], mode="max")
    sums = sum_groups(rows.to(precise_dtype(rows.device)), order, starts)  # float32 drifts over many equal points
    return (sums / starts.diff()[:, None]).to(rows.dtype)


def argmax_rows(rows: Tensor, order: Tensor, starts: Tensor) -> Tensor:
    return torch._embedding_bag(rows.contiguous(), order, starts[:-1], mode=2)[3]  # mode 2 is "max"


def _groups(order: Tensor, starts: Tensor) -> Tensor:
    """The group of each place in `order`."""
    return torch.repeat_interleave(starts.diff(), output_size=order.shape[0])


def sum_groups(rows: Tensor, order: Tensor, starts: Tensor) -> Tensor:
    """Each group's sum, in a fixed order on every device."""
    if not (rows.requires_grad or is_transformed()):  # this is faster, but has only a first derivative
        return F.embedding_bag(order, rows.contiguous(), starts[:-1], mode="sum")
    sums, groups, values = rows.new_zeros(starts.shape[0] - 1, rows.shape[1]), _groups(order, starts), rows[order]
    return sums.index_put((groups,), values, accumulate=True) if rows.is_cuda else sums.index_add(0, groups, values)


# Maps


def _pack(coords: Tensor, layout: KeyLayout) -> Tensor:
    low, high, shifts = coords.new_tensor(layout)
    inside = ((coords >= low) & (coords <= high)).all(1)
    return torch.where(inside, ((coords - low) << shifts).sum(1), -1)


def _tap_offsets(window: Window, like: Tensor) -> Tensor:
    """(taps, 4): each tap's fine cell, less the coarse cell times the stride."""
    taps = like.new_tensor(list(itertools.product([0], *map(range, window.kernel))))
    return taps * like.new_tensor([0, *window.dilation]) - like.new_tensor([0, *window.padding])


def block_keys(coords: Tensor, size: int, layout: KeyLayout) -> Tensor:
    """Each row's key of `floor(cell / size)`."""
    return _pack(coords // coords.new_tensor([1, size, size, size]), layout)


def reached_keys(coords: Tensor, window: Window, transposed: bool, layout: KeyLayout) -> Tensor:
    """The keys of the cells that the rows touch through a window, mixed with negative fillers."""
    stride = coords.new_tensor([1, *window.stride])
    offsets = _tap_offsets(window, coords)
    if transposed:
        return torch.cat([_pack(coords * stride + offset, layout) for offset in offsets])
    shifted = (coords - offset for offset in offsets)
    return torch.cat([_pack(cells[(cells % stride == 0).all(1)] // stride, layout) for cells in shifted])


def sort_keys(keys: Tensor, layout: KeyLayout) -> tuple[Tensor, Tensor]:
    """The sorted keys and their rows. Equal keys keep their order."""
    values, order = keys.sort(stable=True)
    return values, order


def sort_real_keys(keys: Tensor) -> Tensor:
    """The sorted keys, without the fillers."""
    return keys[keys >= 0].sort().values


def distinct_cells(keys: Tensor, layout: KeyLayout) -> tuple[Tensor, Tensor, Tensor]:
    """The cells and keys of the runs in sorted `keys`, and where each run starts, with the end of the last."""
    keys, counts = keys.unique_consecutive(return_counts=True)
    low, _, shifts = keys.new_tensor(layout)
    fields = keys[:, None] >> shifts
    fields[:, 1:] -= fields[:, :-1] << (shifts[:-1] - shifts[1:])
    return fields + low, keys, torch.cat([counts.new_zeros(1), counts.cumsum(0)])


def neighbour_table(
    keys: Tensor,
    order: Tensor,
    layout: KeyLayout,
    out_coords: Tensor,
    out_order: Tensor,
    window: Window,
    symmetric: bool,
) -> Tensor:
    anchors = out_coords * out_coords.new_tensor([1, *window.stride])
    table = keys.new_empty(window.taps, len(out_coords), dtype=torch.int32)
    for tap, offset in enumerate(_tap_offsets(window, out_coords)):
        wanted = _pack(anchors + offset, layout)
        place = torch.searchsorted(keys, wanted).clamp_(max=len(keys) - 1)
        table[tap] = torch.where(keys[place] == wanted, order[place], -1)
    return table


def reverse_table(table: Tensor, inputs: int) -> Tensor:
    rows = torch.arange(table.shape[1], dtype=table.dtype, device=table.device).expand_as(table)
    return table.new_full((len(table), inputs + 1), -1).scatter_(1, table.long() + 1, rows)[:, 1:].contiguous()


# Convolution


def _pairs(table: Tensor) -> list[tuple[Tensor, Tensor]]:
    """For each tap, the input rows and the output rows that read them."""
    present = table >= 0
    taps, outputs = present.nonzero().unbind(1)
    counts = [int(count) for count in present.sum(1).cpu()]  # torch 2.5 has no `tolist` under torch.func
    return list(zip(table[taps, outputs].long().split(counts), outputs.split(counts), strict=True))


def convolve(features: Tensor, weight: Tensor, table: Tensor, mirrored: bool) -> Tensor:
    nothing = features[:0] @ weight[0]  # under vmap, the sums must be batched if either factor is
    out = nothing.new_zeros(table.shape[1], weight.shape[2], dtype=accumulator_dtype(features.dtype))
    for matrix, (inputs, outputs) in zip(weight.flip(0) if mirrored else weight, _pairs(table), strict=True):
        out.index_add_(0, outputs, (features.index_select(0, inputs) @ matrix).to(out.dtype))
    return out.to(features.dtype)


def correlate(features: Tensor, grad: Tensor, table: Tensor) -> Tensor:
    products = [features.index_select(0, inputs).T @ grad.index_select(0, outputs) for inputs, outputs in _pairs(table)]
    return torch.stack(products).to(features.dtype)


# Batch norm


def moments(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Each channel's mean and biased variance."""
    return rows.mean(0), rows.var(0, correction=0)


def normalise(
    rows: Tensor, weight: Tensor, bias: Tensor, residual: Tensor | None, mean: Tensor, variance: Tensor, eps: float,
    relu: bool,
) -> Tensor:  # fmt: skip
    out = (rows - mean) * (variance + eps).rsqrt() * weight + bias
    out = out if residual is None else out + residual
    return out.relu() if relu else out


def normalise_backward(
    grad: Tensor, rows: Tensor, out: Tensor | None, weight: Tensor, statistics: Tensor, eps: float, training: bool,
    residual: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:  # fmt: skip
    mean, inverse_deviation = statistics[0], (statistics[1] + eps).rsqrt()
    passed = grad.clone() if out is None else grad.masked_fill(out <= 0, 0)
    standard = (rows - mean) * inverse_deviation
    grad_weight, grad_bias = (passed * standard).sum(0), passed.sum(0)
    corrected = passed - (standard * grad_weight + grad_bias) / len(rows) if training else passed
    return corrected * inverse_deviation * weight, grad_weight, grad_bias, passed if residual else passed[:0]


# LinK, in the terms of `_phases`


def _conjugate(values: Tensor) -> Tensor:
    """The lazy `conj` is ignored inside an op that a compiled graph calls, and `conj_physical` has no vmap rule."""
    return torch.complex(values.real, -values.imag)


def _voxel_phases(coords: Tensor, blocks: Blocks, phases: Phases) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Each voxel's block, its cell within it, and its e(i); then the hops."""
    block = torch.empty_like(blocks.order)
    block[blocks.order] = _groups(blocks.order, blocks.starts)
    local = coords[:, 1:] % phases.size
    turns = torch.complex(phases.cos, phases.sin)
    x, y, z = (turns[axis * phases.size + local[:, axis]] for axis in range(3))
    return block, local, x * y * z, turns[3 * phases.size :]


def _theta(coords: Tensor, phases: Phases) -> Tensor:
    return (coords[:, 1:, None] * phases.frequencies).sum(1)


def _pool(values: Tensor, blocks: Blocks) -> Tensor:
    if values.is_complex():
        return torch.complex(_pool(values.real, blocks), _pool(values.imag, blocks))
    return sum_groups(values, blocks.order, blocks.starts)


def _gather(values: Tensor, table: Tensor, hops: Tensor | None = None) -> Tensor:
    padded = torch.cat([values, torch.zeros_like(values[:1])])  # row -1 is the zeros
    total = torch.zeros_like(values)
    for tap, rows in enumerate(table):
        total = total + (padded[rows] if hops is None else padded[rows] * hops[tap])
    return total


def link(features: Tensor, coords: Tensor, blocks: Blocks, phases: Phases) -> tuple[Tensor, Tensor, Tensor]:
    f, table = features.to(phases.cos.dtype), blocks.map.table
    block, _, turn, hops = _voxel_phases(coords, blocks, phases)
    shares = 1 / _gather(blocks.starts.diff(), table).to(f.dtype)
    sums = _pool(f * turn, blocks)
    out = ((_gather(sums, table, hops) * shares[:, None])[block] * _conjugate(turn)).real
    planes = [sums.real, sums.imag]
    if phases.linear:
        moments = f * _theta(coords, phases)
        planes.append(_pool(moments, blocks))
        out = out + (_gather(planes[2], table) * shares[:, None])[block] - moments
    return out.to(features.dtype).contiguous(), torch.stack(planes, dim=1), shares


def link_backward(
    grad: Tensor, sums: Tensor, shares: Tensor, features: Tensor, coords: Tensor, blocks: Blocks, phases: Phases
) -> tuple[Tensor, Tensor]:
    f, g, (table, reverse) = features.to(sums.dtype), grad.to(sums.dtype), blocks.map
    reverse = table.flip(0) if reverse is None else reverse
    block, local, turn, hops = _voxel_phases(coords, blocks, phases)
    sums, shared = torch.complex(sums[:, 0], sums[:, 1]), g * shares[block, None]
    grad_sums = _pool(shared * turn, blocks)
    returned = _gather(grad_sums, reverse, _conjugate(hops))[block] * _conjugate(turn)
    grad_features = returned.real

    # A frequency acts through each voxel's cell within its block, as source and as target, and through each hop.
    grad_angle = f * returned.imag + shared * (_gather(sums, table, hops)[block] * _conjugate(turn)).imag
    grad_frequencies = (grad_angle[:, :, None] * local[:, None]).sum(0)
    for rows, hop, offset in zip(table, hops, phases.offsets[3 * phases.size :], strict=True):
        grad_hop = (sums[rows] * hop * _conjugate(grad_sums)).imag * (rows >= 0)[:, None]
        grad_frequencies -= grad_hop.sum(0)[:, None] * offset
    if phases.linear:
        grad_moments = _gather(_pool(shared, blocks), reverse)[block] - g
        grad_features = grad_features + grad_moments * _theta(coords, phases)
        grad_frequencies += ((grad_moments * f)[:, :, None] * coords[:, None, 1:]).sum(0)
    return grad_features.to(features.dtype).contiguous(), grad_frequencies
