import copy
import gc
import weakref

import pytest
import torch
from torch import nn

import linkconv
from linkconv import BatchNorm, LinKBlock, SparseTensor
from linkconv_oracles import assert_near, random_cells, random_tensor


def small_network(channels=16):
    return nn.Sequential(
        linkconv.SubmanifoldConv3d(4, channels),
        BatchNorm(channels, relu=True),
        linkconv.SparseConv3d(channels, channels, 3, stride=2, padding=1, bias=True),
        linkconv.LayerNorm(channels),
        linkconv.GELU(),
        linkconv.LinKStage(channels, kernel="cos_x", block_size=3, block_range=2),
        linkconv.SparseInverseConv3d(channels, channels, 3),
        linkconv.LeakyReLU(),
        linkconv.ResidualBlock(channels, 8),
        linkconv.ReLU(),
        linkconv.Pointwise(nn.Linear(8, 3)),
    )


@pytest.mark.parametrize("channels", [5, 32])
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(
    ("relu", "residual", "momentum"), [(False, False, 0.1), (True, True, None), (True, False, 0.3)]
)
def test_batch_norm_equals_torch(device, channels, training, relu, residual, momentum):
    ours = BatchNorm(channels, relu=relu, momentum=momentum).to(device).train(training)
    for value in (ours.norm.weight, ours.norm.bias, ours.norm.running_mean, ours.norm.running_var):
        nn.init.uniform_(value, 0.5, 2)
    theirs, x = copy.deepcopy(ours.norm).double(), random_tensor(900, channels, device)
    extra = torch.randn_like(x.features, requires_grad=True)
    shifted = x.features + 30 * training

    y = ours(x.with_features(shifted), x.with_features(extra) if residual else None).features
    expected = theirs(shifted.double()) + extra * residual
    expected = expected.relu() if relu else expected
    assert_near(y, expected)
    cotangent, inputs = torch.randn_like(y), [shifted, extra][: 1 + residual]
    gradients = torch.autograd.grad(y, [*inputs, *ours.parameters()], cotangent)
    wanted = torch.autograd.grad(expected, [*inputs, *theirs.parameters()], cotangent.double())
    for got, value in zip([*gradients, *ours.buffers()], [*wanted, *theirs.buffers()], strict=True):
        assert_near(got, value)


def test_batch_norm_converts_to_the_synchronised_kind():
    network, x = small_network().eval(), random_tensor(100, 4, "cpu")
    converted = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(network))
    assert isinstance(converted[1].norm, nn.SyncBatchNorm)
    assert_near(converted(x).features, network(x).features)


@pytest.mark.parametrize(("kernel", "groups", "count"), [("cos", 2, 28 * 64**2 + 6 * 64 + 96), ("cos_x", 1, 115_328)])
def test_block_has_the_published_parameter_count(kernel, groups, count):
    assert sum(value.numel() for value in LinKBlock(64, kernel=kernel, groups=groups).parameters()) == count


@pytest.mark.parametrize("sizes", [(0,), (1,), (100, 0, 1)])
def test_training_goes_on_with_tiny_batches(device, sizes):
    network = small_network().to(device)
    coords = torch.cat(
        [random_cells(size, clouds=1) + torch.tensor([cloud, 0, 0, 0]) for cloud, size in enumerate(sizes)]
    )
    y = network(SparseTensor(torch.randn(len(coords), 4), coords).to(device)).features
    assert y.shape == (sum(sizes), 3)
    y.sum().backward()
    assert all(value.grad.isfinite().all() for value in network.parameters())
    assert all(value.isfinite().all() for value in network.buffers())


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("autocast", [True, False])
def test_low_precision_stays_near_float32(device, training, dtype, autocast):
    network, x = small_network().to(device).train(training), random_tensor(100, 4, device)
    expected = copy.deepcopy(network)(x).features
    with torch.autocast(device.type, dtype, enabled=autocast):
        y = network(x) if autocast else network.to(dtype)(x.to(dtype))
    assert_near(y.features, expected, 0.1)
    y.features.float().mean().backward()
    assert all(value.grad.isfinite().all() for value in network.parameters())


def test_evaluation_is_repeatable_and_ignores_batch_mates(device):
    network, x = small_network().to(device).eval(), random_tensor(200, 4, device, bounded=False)
    first = x.coords[:, 0] == 0
    y = network(x).features
    assert torch.equal(y, network(SparseTensor(x.features, x.coords)).features)
    assert_near(network(SparseTensor(x.features[first], x.coords[first])).features, y[first])


def test_maps_are_freed_without_the_garbage_collector():
    network, x = small_network(), random_tensor(100, 4, "cpu")
    gc.disable()
    try:
        network(x).features.sum().backward()
        grid = weakref.ref(x._grid)
        del x
        assert grid() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("shape", [(2000, 33), (5, 33), (2, 1000, 33)])
def test_row_linear_equals_torchs(device, shape):
    ours, theirs = linkconv.RowLinear(33, 70).to(device), torch.nn.Linear(33, 70).to(device)
    theirs.load_state_dict(ours.state_dict())
    rows, grad = torch.randn(shape).to(device).requires_grad_(), torch.randn(*shape[:-1], 70).to(device)
    results = [
        (out := layer(rows), *torch.autograd.grad(out, [rows, *layer.parameters()], grad)) for layer in (ours, theirs)
    ]
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("count", [0, 1])
def test_forward_mode_with_no_voxels_or_one(count):
    network, x = small_network().eval(), random_tensor(count, 4, "cpu")
    features = x.features.detach()
    value, tangent = torch.func.jvp(lambda rows: network(x.with_features(rows)).features, (features,), (features,))
    assert_near(value, network(x).features)
    assert tangent.shape == (count, 3)
