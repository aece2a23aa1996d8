"""A caller's later edits give values that fit the tensor or an error, and never reach a kernel."""

import copy
import pickle

import pytest
import torch

import linkconv
from linkconv import SparseTensor
from linkconv_oracles import assert_near, pairwise_link, parameter, random_cells, random_tensor


def test_the_coordinates_given_are_copied(device):
    coords, frequencies = random_cells(40).to(device), parameter(2, 3, device=device)
    x = SparseTensor(parameter(40, 2, device=device), coords)
    linkconv.link_conv(x, frequencies)
    coords[:, 1:] *= 10**6
    assert torch.equal(x.coords.cpu(), random_cells(40))
    assert_near(linkconv.link_conv(x, frequencies).features, pairwise_link(x.features, x.coords, frequencies))


def test_the_batch_given_to_voxelize_is_copied(device):
    batch = torch.tensor([0, 1, 2], device=device)
    x, _ = linkconv.voxelize(torch.eye(3, device=device), 1, batch=batch, bounds=(0, 0, 0, 2, 2, 1))
    batch.zero_()
    assert x.to_dense().shape == (3, 3, 2, 2, 1)


@pytest.mark.parametrize("inference", [False, True])
def test_every_op_refuses_edited_coordinates(device, inference):
    weight = torch.ones(2, 1, 1, 2, 2, device=device)
    with torch.inference_mode(inference):
        other = random_tensor(20, 2, device)
        x = linkconv.sparse_conv3d(other, weight, stride=2)
        same = SparseTensor(x.features, x.coords)
        calls = [
            lambda: linkconv.link_conv(x, weight.new_ones(2, 3), block_range=1),
            lambda: linkconv.submanifold_conv3d(x, weight),
            lambda: linkconv.sparse_conv3d(x, weight),
            lambda: linkconv.sparse_inverse_conv3d(x, weight),
            lambda: linkconv.sparse_conv_transpose3d(other, weight, onto=x),
            lambda: linkconv.upsample(x, other),
            lambda: linkconv.upsample(x, other, stride=3),
            lambda: same + x,
            x.to_dense,
        ]
        for call in calls:
            call()
        x.coords[:, 1] += 10**6
        for call in calls:
            with pytest.raises(ValueError, match="edited in place"):
                call()
        assert linkconv.submanifold_conv3d(SparseTensor(x.features, x.coords), weight).coords[:, 1].min() >= 10**6


def test_an_edit_behind_torchs_back_does_not_reach_the_kernels():
    x, frequencies = random_tensor(40, 2, "cpu"), torch.randn(2, 3)
    expected = linkconv.link_conv(x, frequencies).features
    x.coords.numpy()[:] = 10**12
    assert torch.equal(linkconv.link_conv(x, frequencies).features, expected)


def test_a_copy_is_not_taken_for_an_edit():
    x = SparseTensor(torch.ones(9, 1), random_cells(9))
    coords = x.coords
    for twin in (copy.deepcopy(x), pickle.loads(pickle.dumps(x))):
        assert torch.equal(linkconv.submanifold_conv3d(twin, torch.ones(3, 3, 3, 1, 1)).coords, coords)


@pytest.mark.parametrize("name", ["convolution", "link", "norm"])
def test_features_shortened_in_place_are_refused_forward_and_backward(device, name):
    layer = {
        "convolution": linkconv.SubmanifoldConv3d(16, 16, (3, 1, 1)).to(device),
        "link": lambda x: linkconv.link_conv(x, x.features.new_ones(1, 3), block_range=1),
        "norm": linkconv.BatchNorm(16).to(device),
    }[name]
    x = random_tensor(40, 16, device)
    y = layer(x).features
    x.features.data = x.features.data[:2].clone()
    with pytest.raises(ValueError, match="resized in place"):
        layer(x)
    if name != "norm" or linkconv.backend_name(device) == "cpu":  # any other norm is torch's own
        with pytest.raises(ValueError, match=r"features must be \(40, 16\)"):
            y.sum().backward()


def test_batch_norm_refuses_pruned_statistics_that_do_not_fit():
    layer = linkconv.BatchNorm(32).eval()
    for name in ("weight", "bias", "running_mean", "running_var"):
        getattr(layer.norm, name).data = torch.ones(16)
    with pytest.raises(ValueError, match=r"running_mean must be \(32,\)"):
        layer(random_tensor(9, 32, "cpu"))
