"""A program written for spconv, on linkconv and on spconv: SECOND's backbone and its voxeliser, on one thread."""

import importlib
from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import nn

import linkconv
import linkconv.compat.spconv as compat
from benchmarks.harness import WRITTEN, Bench, Peer, Row, assert_close, within
from benchmarks.peers import SPCONV_NAME, spconv, spconv_peer
from linkconv.spconv import layer_from_spconv

VOXELISER = [0.05, 0.05, 0.1], [0, -40, -3, 70.4, 40, 1], 4, 40_000, 5  # OpenPCDet's settings for KITTI
SHAPE = [41, 1600, 1408]


def run(bench: Bench) -> Iterator[Row]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # spconv's CPU build is right only on one
    try:
        with torch.no_grad():
            rows = [_voxeliser(bench), *_backbone(bench)]
    finally:
        torch.set_num_threads(threads)
    yield from rows


def _voxeliser(bench: Bench) -> Row:
    points, peers = bench.points[bench.batch == 0], []
    ours = compat.PointToVoxel(*VOXELISER)
    if SPCONV_NAME == "spconv" and not bench.on_gpu:  # on a GPU its order is random
        theirs = importlib.import_module("spconv.pytorch.utils").PointToVoxel(*VOXELISER)
        peers = [spconv_peer(lambda: theirs(points), within(0))]
    return bench.versus("`PointToVoxel`", lambda: ours(points), peers, 1)


def _backbone(bench: Bench) -> Iterator[Row]:
    voxels, cells, counts = compat.PointToVoxel(*VOXELISER)(bench.points[bench.batch == 0])
    features, indices = voxels.sum(1) / counts[:, None], F.pad(cells, (1, 0))
    network, name = _second(compat).to(bench.device).eval(), "SECOND's backbone through `linkconv.compat`, one thread"

    def ours():
        return network(compat.SparseConvTensor(features, indices, SHAPE, 1))

    if spconv:
        other = _second(spconv).to(bench.device).eval()
        other.load_state_dict(network.state_dict())
        peer = spconv_peer(
            lambda: other(spconv.SparseConvTensor(features, indices, SHAPE, 1)),
            lambda ours, theirs: assert_close(ours.dense(), theirs.dense(), 1e-4),
        )
        yield bench.versus(name, ours, [peer], None if bench.on_gpu else 2.5)
    native = nn.Sequential()
    for convolution, norm, _ in network:
        fused = linkconv.BatchNorm(norm.num_features, relu=True)
        fused.norm = norm
        native.extend([layer_from_spconv(convolution, axes="xyz"), fused])
    peer = Peer(
        "linkconv's own layers",
        WRITTEN,
        lambda: native(linkconv.SparseTensor(features, indices, SHAPE, 1)),
        lambda ours, theirs: assert_close(ours.features, theirs.features, 1e-4),
    )
    yield bench.versus(name, ours, [peer], 0.91)  # within 10%


def _second(engine) -> nn.Module:
    layers = [engine.SubMConv3d(before, 16, 3, bias=False, indice_key="0") for before in (4, 16)]
    for level, (before, after) in enumerate([(16, 32), (32, 64), (64, 64)], 1):
        layers.append(engine.SparseConv3d(before, after, 3, 2, (0, 1, 1) if level == 3 else 1, bias=False))
        layers += [engine.SubMConv3d(after, after, 3, bias=False, indice_key=str(level)) for _ in range(2)]
    layers.append(engine.SparseConv3d(64, 128, (3, 1, 1), (2, 1, 1), bias=False))
    blocks = [engine.SparseSequential(layer, nn.BatchNorm1d(layer.out_channels), nn.ReLU()) for layer in layers]
    return engine.SparseSequential(*blocks)
