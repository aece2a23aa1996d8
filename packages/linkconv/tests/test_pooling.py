import pytest
import torch
import torch.nn.functional as F

import linkconv
from linkconv_oracles import assert_near, assert_same_with_gradients, densify, random_tensor, rows_at


@pytest.mark.parametrize(
    ("kernel", "options"),
    [(2, {}), (3, {"stride": 2, "padding": 1}), ((3, 1, 2), {"stride": (1, 2, 1), "dilation": (2, 1, 1)})],
)
def test_pooling_equals_dense_pooling_of_the_occupied_cells(device, kernel, options):
    x = random_tensor(120, 3, device)
    dense, occupied = densify(x.features, x), densify(torch.ones_like(x.features), x)
    largest, mean = linkconv.sparse_max_pool3d(x, kernel, **options), linkconv.sparse_avg_pool3d(x, kernel, **options)
    ones = dense.new_ones(3, 1, *torch.tensor(kernel).expand(3).tolist())
    sums, counts = (F.conv3d(item, ones, groups=3, **{"stride": kernel} | options) for item in (dense, occupied))
    assert torch.equal(mean.coords, counts[:, 0].nonzero())
    assert_same_with_gradients(mean.features, rows_at(sums / counts.clamp(min=1), mean.coords), [x.features])
    expected = F.max_pool3d(densify(x.features, x).masked_fill(occupied == 0, -99), kernel, **options)
    assert_same_with_gradients(largest.features, rows_at(expected, largest.coords), [x.features])
    back = linkconv.sparse_inverse_conv3d(largest, x.features.new_ones(*ones.shape[2:], 3, 1))
    assert torch.equal(back.coords, x.coords)


def test_global_pooling_gives_zeros_for_an_empty_cloud(device):
    x = random_tensor(40, 3, device)
    x = linkconv.SparseTensor(x.features, x.coords * x.coords.new_tensor([2, 1, 1, 1]), x.shape, 4)
    for pool, reduce in (linkconv.global_max_pool, torch.amax), (linkconv.global_avg_pool, torch.mean):
        first, third = (reduce(x.features[x.coords[:, 0] == cloud], 0) for cloud in (0, 2))
        assert_same_with_gradients(pool(x), torch.stack([first, 0 * first, third, 0 * first]), [x.features])


def test_the_sparse_sum_equals_the_dense_one(device):
    tensors = [random_tensor(count, 3, device, shape=(4, 4, 4), seed=count) for count in (60, 70, 0, 50)]
    total, expected = linkconv.sparse_add(tensors), sum(densify(x.features, x) for x in tensors)
    assert torch.equal(total.coords, expected[:, 0].nonzero())
    assert_same_with_gradients(total.features, rows_at(expected, total.coords), [x.features for x in tensors])
    with pytest.raises(ValueError, match="one shape and one number of channels"):
        linkconv.sparse_add([tensors[0], random_tensor(5, 3, device)])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("count", [0, 1])
def test_no_voxels_or_one(device, count, dtype):
    x = random_tensor(count, 3, device, shape=(4, 4, 4), dtype=dtype)
    sparse = linkconv.sparse_max_pool3d(x, 2), linkconv.sparse_avg_pool3d(x, 2), linkconv.sparse_add([x])
    for out in *(y.features for y in sparse), linkconv.global_max_pool(x), linkconv.global_avg_pool(x):
        assert out.dtype == dtype
        assert_near(out.sum(0), x.features.sum(0))
        assert_near(torch.autograd.grad(out.sum(), x.features)[0], torch.ones(count, 3))
