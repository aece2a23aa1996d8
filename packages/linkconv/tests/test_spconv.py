import pytest
import torch
from torch import nn

import linkconv
from linkconv_oracles import assert_near, assert_same_with_gradients, random_tensor

spconv = pytest.importorskip("spconv.pytorch")
bridge = pytest.importorskip("linkconv.spconv")

pytestmark = pytest.mark.parametrize("axes", ["xyz", "zyx", "yzx"])


@pytest.fixture(autouse=True)
def _one_thread():
    """spconv's CPU build returns wrong rows on more."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def spconv_tensor(x, axes):
    columns = ["xyz".index(axis) for axis in axes]
    indices = torch.cat([x.coords[:, :1], x.coords[:, 1:][:, columns]], dim=1).int().contiguous()
    return spconv.SparseConvTensor(x.features, indices, [x.shape[column] for column in columns], x.batch_size)


def test_tensors_go_both_ways(axes):
    x = random_tensor(100, 3, "cpu")
    theirs = spconv_tensor(x, axes)
    exported, imported = bridge.to_spconv(x, axes=axes), bridge.from_spconv(theirs, axes=axes)
    assert torch.equal(exported.indices, theirs.indices)
    assert (exported.spatial_shape, exported.batch_size) == (theirs.spatial_shape, 2)
    assert torch.equal(imported.coords, x.coords)
    assert imported.shape == x.shape
    assert exported.features is imported.features is x.features
    assert torch.equal(imported.to_dense().permute(0, 1, *(2 + "xyz".index(axis) for axis in axes)), theirs.dense())


@pytest.mark.parametrize(
    "build",
    [
        lambda: [spconv.SubMConv3d(3, 5, (3, 1, 5))],
        lambda: [spconv.SubMConv3d(3, 5, 3, dilation=(1, 2, 1), bias=False)],
        lambda: [spconv.SubMConv3d(3, 5, 1)],
        lambda: [spconv.SparseConv3d(3, 5, 1, 2)],
        lambda: [spconv.SparseConv3d(3, 5, (3, 2, 1), (2, 2, 1), (1, 0, 0))],
        lambda: [spconv.SparseConvTranspose3d(3, 5, (3, 2, 1), (2, 2, 1), (1, 0, 0))],
        lambda: [spconv.SparseConv3d(3, 4, 3, 2, indice_key="a"), spconv.SparseInverseConv3d(4, 5, 3, indice_key="a")],
    ],
)
def test_converted_layers_compute_the_same(axes, build):
    layers, x = build(), random_tensor(150, 3, "cpu")
    ours = nn.Sequential(*(bridge.layer_from_spconv(layer, axes=axes) for layer in layers))(x)
    theirs = bridge.from_spconv(spconv.SparseSequential(*layers)(spconv_tensor(x, axes)), axes=axes)
    assert len(ours.coords) == len(theirs.coords)
    assert_near(ours.to_dense(), theirs.to_dense())


def test_older_weight_layouts(axes):
    weight = torch.randn(5, 1, 2, 3, 4)
    expected = bridge.weight_from_spconv(weight, axes=axes)
    for layout, order in {"kernel-out-in": (1, 2, 3, 0, 4), "kernel-in-out": (1, 2, 3, 4, 0)}.items():
        assert torch.equal(bridge.weight_from_spconv(weight.permute(order), axes=axes, layout=layout), expected)


@pytest.mark.parametrize("name", ["LinKBlock", "LinKStage"])
def test_link_between_a_spconv_layer_and_its_inverse(axes, name):
    down = spconv.SparseConv3d(3, 16, 3, 2, 1, indice_key="down", bias=False)
    up = spconv.SparseInverseConv3d(16, 3, 3, indice_key="down", bias=False)
    link, x = getattr(bridge, name)(16, axes=axes, block_size=2), random_tensor(150, 3, "cpu")
    coarse = down(spconv_tensor(x, axes))
    mixed = spconv.SparseSequential(link, nn.Identity())(coarse)
    assert mixed.indices is coarse.indices
    assert mixed.indice_dict is coarse.indice_dict
    assert mixed.spatial_shape == coarse.spatial_shape

    ours = nn.Sequential(
        bridge.layer_from_spconv(down, axes=axes), link.module, bridge.layer_from_spconv(up, axes=axes)
    )
    assert_near(up(mixed).features, ours(x).features)
    y = link(spconv_tensor(wide := random_tensor(90, 16, "cpu"), axes)).features
    assert_same_with_gradients(y, link.module(wide).features, [wide.features, *link.parameters()])


def test_bad_input_is_refused(axes):
    x = linkconv.SparseTensor(torch.ones(1, 1), torch.tensor([[0, -1, 0, 0]]))
    with pytest.raises(ValueError, match="no negative cells"):
        bridge.to_spconv(x, axes=axes)
    with pytest.raises(ValueError, match="axes must give"):
        bridge.to_spconv(x, axes=axes[:2])


@pytest.mark.parametrize("stride", [1, 2])
def test_a_bare_pointwise_weight_computes_what_spconv_does(axes, stride):
    layer, x = spconv.SparseConv3d(3, 5, 1, stride, bias=False), random_tensor(150, 3, "cpu")
    weight = bridge.weight_from_spconv(layer.weight, axes=axes, **{"strided": True} if stride > 1 else {})
    theirs = bridge.from_spconv(layer(spconv_tensor(x, axes)), axes=axes)
    assert_near(linkconv.sparse_conv3d(x, weight, stride=stride).to_dense(), theirs.to_dense())


def test_frozen_weights_stay_frozen(axes):
    layer = spconv.SubMConv3d(3, 5, 3).eval()
    layer.weight.requires_grad_(False)
    ours = bridge.layer_from_spconv(layer, axes=axes)
    assert (ours.weight.requires_grad, ours.bias.requires_grad, ours.training) == (False, True, False)


def test_what_cannot_be_converted_is_refused_by_name(axes):
    with pytest.raises(ValueError, match="SubMConv2d is 2D"):
        bridge.layer_from_spconv(spconv.SubMConv2d(3, 5, 3), axes=axes)
    with pytest.raises(TypeError, match="SparseMaxPool3d is not one"):
        bridge.layer_from_spconv(spconv.SparseMaxPool3d(2), axes=axes)
    with pytest.raises(ValueError, match="this tensor is 2D"):
        bridge.from_spconv(spconv.SparseConvTensor(torch.ones(1, 1), torch.zeros(1, 3).int(), [2, 2], 1), axes=axes)
    down, up = spconv.SparseConv3d(3, 4, 3, 2, indice_key="a"), spconv.SparseInverseConv3d(4, 5, 3, indice_key="a")
    alone = bridge.Adapter(bridge.layer_from_spconv(up, axes=axes), axes=axes)
    with pytest.raises(ValueError, match="SparseInverseConv3d must be in the same Adapter"):
        alone(down(spconv_tensor(random_tensor(50, 3, "cpu"), axes)))
