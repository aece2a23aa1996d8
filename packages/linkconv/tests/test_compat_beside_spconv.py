"""The spconv layer beside spconv itself."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import linkconv.compat.spconv as ours
from linkconv.compat import _tensorview
from linkconv_oracles import assert_near, random_cells

theirs = pytest.importorskip("spconv.pytorch")
their_utils = pytest.importorskip("spconv.pytorch.utils")


@pytest.fixture(autouse=True)
def _one_thread():
    """spconv's CPU build returns wrong rows on more."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    with torch.no_grad():
        yield
    torch.set_num_threads(threads)


def tensors(ndim=3, seed=0):
    shape = (13, 12, 14)[-ndim:]
    cells = random_cells(12 * 4 ** (ndim - 1), (1,) * (3 - ndim) + shape, seed=seed)
    indices, features = cells[:, [0, *range(4 - ndim, 4)]].int().contiguous(), torch.randn(len(cells), 3)
    return [engine.SparseConvTensor(features, indices, shape, 2) for engine in (ours, theirs)]


def assert_same(got, expected):
    assert (got.spatial_shape, len(got.indices)) == (expected.spatial_shape, len(expected.indices))
    assert (got.indices.dtype, set(got.indice_dict)) == (expected.indices.dtype, set(expected.indice_dict))
    assert_near(got.dense(), expected.dense())


def assert_same_networks(build, ndim):
    """Returns both outputs."""
    mine, other = (engine.SparseSequential(*build(engine)) for engine in (ours, theirs))
    mine.load_state_dict(other.state_dict())
    other.load_state_dict(mine.state_dict())
    got, expected = (network(x) for network, x in zip((mine, other), tensors(ndim), strict=True))
    assert_same(got, expected)
    torch.testing.assert_close(mine.state_dict(), other.state_dict())
    return got, expected


@pytest.mark.parametrize("ndim", [1, 2, 3])
@pytest.mark.parametrize(
    ("name", "arguments", "options"),
    [
        ("SubMConv", (3, 5, 3, 2, 7), {"dilation": 2, "indice_key": "a"}),
        ("SubMConv", (3, 5, 1), {"indice_key": "a"}),
        ("SparseConv", (3, 5, 1), {}),
        ("SparseConv", (3, 5, 1, 2), {"bias": False}),
        ("SparseConv", (3, 5, 3, 2, 1, 2), {"record_voxel_count": True}),
        ("SparseConvTranspose", (3, 5, 3, 2, 1), {"indice_key": "a"}),
        ("SparseConvTranspose", (3, 5, 3, 2, 0, 2), {}),
        ("SparseMaxPool", (2,), {"indice_key": "a"}),
        ("SparseMaxPool", (3, 2, 1), {"record_voxel_count": True}),
    ],
)
def test_each_layer(ndim, name, arguments, options):
    assert_same_networks(lambda e: [getattr(e, f"{name}{ndim}d")(*arguments, **options, algo=e.ConvAlgo.Native)], ndim)


@given(st.data(), st.integers(2, 3))
def test_random_networks(data, ndim):
    def per_axis(*choices):
        return data.draw(st.tuples(*[st.sampled_from(choices)] * ndim))

    encoder, decoder = [], []
    for level in range(data.draw(st.integers(1, 2))):
        same = "SubMConv", (3, 3, per_axis(3, 1, 5)), {"dilation": per_axis(1, 2), "indice_key": f"same{level}"}
        kernel, key = per_axis(3, 2), {"indice_key": f"down{level}"}
        name = data.draw(st.sampled_from(["SparseConv", "SparseConvTranspose", "SparseMaxPool"]))
        channels = () if "Pool" in name else (3, 3)
        encoder += [same, (name, (*channels, kernel, per_axis(2, 1), per_axis(0, 1)), key)]
        decoder = [("SparseInverseConv", (3, 3, kernel), key), same, *decoder]

    def build(engine):
        for name, arguments, options in encoder + decoder:
            yield from (getattr(engine, f"{name}{ndim}d")(*arguments, **options), nn.BatchNorm1d(3), nn.ReLU())

    got, expected = assert_same_networks(build, ndim)
    assert torch.equal(got.indices, expected.indices)  # the input's rows, in order


def test_the_tensor_the_tables_and_the_sum():
    def results(engine, x, y):
        branches = engine.ConcatTable().add(engine.Identity()).add(engine.SparseReLU())
        yield from (engine.SparseSequential(branches, table())(x) for table in (engine.JoinTable, engine.AddTable))
        yield from (x + x, x + x.features, x.minus(), x.shadow_copy(), engine.SparseBatchNorm(3)(x))
        yield engine.functional.sparse_add(x, y, x)
        yield engine.SparseConvTensor.from_dense(x.dense(channels_first=False))

    first, second = tensors(), tensors(seed=1)
    for pair in zip(*map(results, (ours, theirs), first, second), strict=True):
        assert_same(*pair)
    misaligned = ours.tables.AddTableMisaligned()([first[0], second[0]])  # spconv's own needs CUDA
    assert_same(misaligned, theirs.functional.sparse_add(first[1], second[1]))
    assert torch.equal(ours.ToDense()(first[0]), theirs.ToDense()(first[1]))
    assert {name for name in dir(first[1]) if name[0] != "_"} <= set(dir(first[0]))
    assert {name for name in dir(theirs) if name[0].isupper()} - set(dir(ours)) == {"Path", "Union"}
    sizes = [9, 8], [3, 2], [2, 1], [1, 0], [2, 3]
    assert ours.ops.get_conv_output_size(*sizes) == theirs.ops.get_conv_output_size(*sizes)
    assert ours.ops.get_deconv_output_size(*sizes, [1, 0]) == theirs.ops.get_deconv_output_size(*sizes, [1, 0])


@pytest.mark.parametrize("max_voxels", [50, 5000])
@pytest.mark.parametrize("size", [[0.1, 0.1, 0.2], [0.3, 0.7, 0.8]])
def test_point_to_voxel(device, size, max_voxels):
    points = (torch.randn(3000, 4) * 20).round() / 20  # many lie on a cell's face, where rounding decides
    points[:3, 0] = torch.tensor([torch.nan, torch.inf, -torch.inf])
    options = size, [-1.2, -1, -1, 1.3, 2, 1], 4, max_voxels, 3
    mine, other = ours.utils.PointToVoxel(*options), their_utils.PointToVoxel(*options)
    got, expected = mine.generate_voxel_with_id(points.to(device)), other.generate_voxel_with_id(points)
    torch.testing.assert_close(got, expected, rtol=0, atol=0, check_device=False)
    assert (mine.grid_size, mine.vsize, mine.coors_range) == (other.grid_size, other.vsize, other.coors_range)
    gathered = [
        utils.gather_features_by_pc_voxel_id(expected[0], expected[3], 7) for utils in (ours.utils, their_utils)
    ]
    assert torch.equal(*gathered)
    wrapped = ours.utils.Point2VoxelCPU3d(*options).point_to_voxel(_tensorview.from_numpy(points.numpy()))
    assert all(np.array_equal(array.numpy(), wanted) for array, wanted in zip(wrapped, expected[:3], strict=True))
    filled = mine(points, empty_mean=True)[0]
    assert_near(filled.mean(1), expected[0].sum(1) / expected[2][:, None])
