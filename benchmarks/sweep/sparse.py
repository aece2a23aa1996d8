"""linkconv's and serialize-pc's ops. Maps are built inside the timing."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F

import linkconv
import serialize_pc
from benchmarks.harness import INSTALLED, WRITTEN, Peer, assert_close, assert_mostly_equal, with_backward, within
from benchmarks.peers import (
    fused_attention,
    link_peers,
    plain_link,
    spconv,
    spconv_grid,
    spconv_layer,
    spconv_peer,
    voxelize_plainly,
)
from benchmarks.sweep.cases import Case, inference, streaming
from benchmarks.sweep.clouds import Input
from linkconv import SparseTensor
from serialize_pc.nn import Level, SerializedPooling, SerializedUnpooling, serialized_attention


def cases(given: Input) -> Iterator[Case]:
    yield from inference([*_voxels(given), *_convolutions(given)])
    yield from _layers(given)
    yield from _curves(given)


def _by_cell(coords, features):
    """The rows of a sparse tensor in the order of their cells."""
    order = np.lexsort(coords.numpy().T[::-1])
    return coords[order].long(), features[order]


def _check_voxels(ours, theirs):
    assert_close(_by_cell(ours[0].coords, ours[0].features)[1], theirs)


def _check_spconv(ours, theirs):
    (cells, features), (their_cells, their_features) = (
        _by_cell(ours.coords, ours.features),
        _by_cell(theirs.indices, theirs.features),
    )
    assert_close(cells, their_cells)
    close = ((features - their_features).abs() <= 1e-5 * features.abs().max()).all(1)
    # Its keys have 32 bits, so on a larger grid it joins a few voxels that are not neighbours.
    overflows = math.prod(theirs.spatial_shape) * theirs.batch_size > 2**32
    assert_mostly_equal(close, torch.ones_like(close), 0.9999 if overflows else 1)


def _check_features(ours, theirs):
    assert_close(ours.features, getattr(theirs, "features", theirs))


def _voxels(given: Input) -> Iterator[Case]:
    points, batch = given.points, given.batch

    def by_unique(dtype=torch.float32) -> torch.Tensor:
        _, first, inverse = voxelize_plainly((points[:, :3].to(dtype) / 0.05).floor().long(), batch)
        return points.new_zeros(len(first), 4).index_add_(0, inverse, points) / inverse.bincount()[:, None]

    # We divide in float64. In float32, which is faster for the peer, a point on a cell's face may go either way.
    peer = Peer("plain torch", WRITTEN, by_unique, lambda ours, _: _check_voxels(ours, by_unique(torch.float64)))
    yield Case("`voxelize`", lambda: linkconv.voxelize(points, 0.05, batch=batch), [peer])
    cells = (points[:, :3] / 0.05).floor().long()
    peer = Peer("plain torch", WRITTEN, lambda: points[voxelize_plainly(cells, batch)[1]], _check_voxels)
    yield Case("`voxelize_cells`", lambda: linkconv.voxelize_cells(cells, points, batch=batch, reduce="first"), [peer])

    coarse, inverse = linkconv.voxelize_cells(
        given.coords[:, 1:] // 2, given.features().detach(), batch=given.coords[:, 0]
    )

    def copied_down() -> torch.Tensor:
        return coarse.features[voxelize_plainly(given.coords[:, 1:] // 2, given.coords[:, 0])[2]]

    def fresh(x: SparseTensor) -> SparseTensor:
        return SparseTensor(x.features, x.coords)

    fine = SparseTensor(inverse[:, None].float(), given.coords)
    peer = Peer("plain torch", WRITTEN, copied_down, _check_features)
    yield Case("`upsample`", lambda: linkconv.upsample(fresh(coarse), fresh(fine)), [peer])
    grid = linkconv.voxelize_cells(given.coords[:, 1:] // 16, given.features(16).detach(), batch=given.coords[:, 0])[0]
    bounded = SparseTensor(grid.features, grid.coords, tuple((grid.coords[:, 1:].amax(0) + 1).tolist()), given.clouds)
    peers = []
    if spconv:
        theirs = spconv.SparseConvTensor(grid.features, grid.coords.int(), bounded.shape, given.clouds)
        peers = [spconv_peer(theirs.dense, assert_close)]
    yield Case("`to_dense`", bounded.to_dense, peers, touched=bounded.to_dense().nbytes)


def _our_reference(ours, check) -> Peer:
    return Peer("the plain torch reference", WRITTEN, linkconv.use_reference()(ours), check)


def _convolutions(given: Input) -> Iterator[Case]:
    features, width = given.features().detach(), given.channels
    grid, three, two = spconv_grid(given.coords), *(torch.randn(k, k, k, width, width) / width for k in (3, 2))

    def case(work: str, ours, *layers) -> Case:
        def mine():
            return ours(SparseTensor(features, given.coords, tuple(grid[1]), given.clouds))

        if not spconv:
            return Case(work, mine, [_our_reference(mine, _check_features)])
        theirs = spconv.SparseSequential(
            *(spconv_layer(kind, weight, **options) for kind, weight, options in layers)
        ).eval()
        return Case(work, mine, [spconv_peer(lambda: theirs(spconv.SparseConvTensor(features, *grid)), _check_spconv)])

    yield case("`submanifold_conv3d`", lambda x: linkconv.submanifold_conv3d(x, three), ("SubMConv3d", three, {}))
    halving = {"stride": 2, "padding": 1}
    yield case(
        "`sparse_conv3d`", lambda x: linkconv.sparse_conv3d(x, three, **halving), ("SparseConv3d", three, halving)
    )
    yield case(
        "`sparse_inverse_conv3d`, after halving",
        lambda x: linkconv.sparse_inverse_conv3d(linkconv.sparse_conv3d(x, two, stride=2), two),
        ("SparseConv3d", two, {"stride": 2, "indice_key": "down"}),
        ("SparseInverseConv3d", two, {"indice_key": "down"}),
    )
    yield case(
        "`sparse_conv_transpose3d`, after halving",
        lambda x: linkconv.sparse_conv_transpose3d(linkconv.sparse_conv3d(x, two, stride=2), two, stride=2),
        ("SparseConv3d", two, {"stride": 2}),
        ("SparseConvTranspose3d", two, {"stride": 2}),
    )


def _layers(given: Input) -> Iterator[Case]:
    features, coords, width = given.features(), given.coords, given.channels
    frequencies, weight = (
        (torch.rand(width, 3) - 0.5).requires_grad_(),
        torch.randn(3, 3, 3, width, width, requires_grad=True),
    )
    norm, linear, x = (
        linkconv.BatchNorm(width, relu=True),
        linkconv.RowLinear(width, 4 * width),
        SparseTensor(features, coords),
    )

    def convolved():
        return linkconv.submanifold_conv3d(SparseTensor(features, coords), weight).features

    both = with_backward(convolved, [features, weight])
    yield Case("`submanifold_conv3d`, with backward", both, [_our_reference(both, within(1e-4))])
    forms = link_peers(partial(plain_link, features, coords, frequencies, 7, 3, "cos"))

    def plain_norm():
        return F.batch_norm(features, None, None, norm.norm.weight, norm.norm.bias, training=True).relu_()

    for work, ours, peers, weights in (
        (
            "`link_conv`",
            lambda: linkconv.link_conv(SparseTensor(features, coords), frequencies).features,
            forms,
            frequencies,
        ),
        (
            "`BatchNorm`",
            lambda: norm(x).features,
            [Peer("torch", INSTALLED, plain_norm, within(1e-3))],
            norm.norm.weight,
        ),
        (
            "`RowLinear`",
            lambda: linear(features),
            [Peer("torch", INSTALLED, lambda: F.linear(features, linear.weight, linear.bias), within(1e-4))],
            linear.weight,
        ),
    ):
        yield from _both_ways(work, ours, peers, [features, weights])


def _both_ways(work, ours, peers, learned) -> Iterator[Case]:
    yield from inference([Case(work, ours, peers)])
    backwards = [peer.wrapped(partial(with_backward, inputs=learned)) for peer in peers]
    yield Case(f"{work}, with backward", with_backward(ours, learned), backwards)


def _curves(given: Input) -> Iterator[Case]:
    cells, batch = given.coords[:, 1:].contiguous(), given.coords[:, 0].contiguous()
    codes = serialize_pc.encode(cells, depth=16)
    yield streaming("`encode`", partial(serialize_pc.encode, depth=16), cells)
    yield streaming("`decode`", partial(serialize_pc.decode, depth=16), codes)
    four = serialize_pc.serialize(cells, batch=batch).codes.numpy()

    def sorted_plainly() -> list[np.ndarray]:
        inverses = []
        for order in map(np.argsort, four):
            inverses.append(np.empty_like(order))
            inverses[-1][order] = np.arange(len(order))
        return inverses

    def check_places(ours, theirs):
        assert_close(list(ours.inverse), theirs)

    peer = Peer("NumPy's sort of ready codes", WRITTEN, sorted_plainly, check_places)
    yield Case("`serialize`", lambda: serialize_pc.serialize(cells, batch=batch), [peer])
    level, heads = Level.of(cells, batch), max(given.channels // 16, 1)
    qkv = torch.randn(len(cells), 3, heads, given.channels // heads, requires_grad=True)
    peers = [Peer("torch's fused attention", INSTALLED, lambda: fused_attention(qkv, level, 256, 0))]
    yield from _both_ways(
        "`serialized_attention`", lambda: serialized_attention(qkv, level, patch_size=256), peers, [qkv]
    )

    features, width = given.features().detach(), given.channels
    pool, unpool = SerializedPooling(width, 2 * width).eval(), SerializedUnpooling(2 * width, width, width).eval()
    with torch.no_grad():
        pooled, _, parents = pool(features, level)

    def pooled_plainly() -> torch.Tensor:
        kept, groups, counts = (level.serialization.codes[0] >> 3).unique(return_inverse=True, return_counts=True)
        rows = groups.argsort()
        maxima = torch.segment_reduce(pool.proj(features)[rows], "max", lengths=counts)
        orders = (level.serialization.codes[:, rows[counts.cumsum(0) - counts]] >> 3).argsort()
        torch.empty_like(orders).scatter_(1, orders, torch.arange(len(kept)).expand(4, -1))
        return F.gelu(pool.norm(maxima))

    peer = Peer("plain torch", WRITTEN, pooled_plainly, lambda ours, theirs: assert_close(ours[0], theirs))
    flops = 2 * width**2 * (len(features) + 2 * len(pooled))
    yield from inference(
        [
            Case("`SerializedPooling`", lambda: pool(features, level), [peer]),
            Case("`SerializedUnpooling`", lambda: unpool(pooled, features, parents), flops=flops),
        ]
    )
