import pytest
import torch
import torch.nn.functional as F
from hypothesis import assume, given
from hypothesis import strategies as st

import linkconv
from linkconv import (
    SparseTensor,
    sparse_conv3d,
    sparse_conv_transpose3d,
    sparse_inverse_conv3d,
    submanifold_conv3d,
    upsample,
)
from linkconv_oracles import assert_near, assert_same_with_gradients, densify, parameter, random_tensor, rows_at


def triples(low, high):
    return st.tuples(*[st.integers(low, high)] * 3)


CHANNELS = st.sampled_from([1, 5, 16, 33])
CLOUD = {"count": st.integers(0, 120), "seed": st.integers(0, 99), "c_in": CHANNELS, "c_out": CHANNELS}
WINDOW = {"kernel": triples(1, 3), "stride": triples(1, 4), "padding": triples(0, 2), "dilation": triples(1, 3)}


def dense_submanifold(x, weight, bias=None, dilation=1):
    dense = densify(x.features, x)
    bias = None if bias is None else bias.double()
    return rows_at(F.conv3d(dense, weight.double().permute(4, 3, 0, 1, 2), bias, 1, "same", dilation), x.coords)


def reached_cells(convolve, x, kernel, **options):
    ones = torch.ones(1, 1, *kernel, dtype=torch.float64, device=x.coords.device)
    return convolve(densify(torch.ones_like(x.features[:, :1]), x), ones, **options)[:, 0].nonzero()


def fits(x, kernel, padding, dilation):
    return all(n + 2 * p > d * (k - 1) for n, k, p, d in zip(x.shape, kernel, padding, dilation, strict=True))


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@given(kernel=triples(1, 4), dilation=triples(1, 3), **CLOUD)
def test_submanifold_equals_dense(device, count, seed, c_in, c_out, kernel, dilation):
    x = random_tensor(count, c_in, device, seed=seed)
    weight, bias = parameter(*kernel, c_in, c_out, device=device), parameter(c_out, device=device)
    y = submanifold_conv3d(x, weight, bias, dilation=dilation)
    assert y.coords is x.coords
    assert_same_with_gradients(y.features, dense_submanifold(x, weight, bias, dilation), [x.features, weight, bias])


@pytest.mark.parametrize(("count", "c_in", "c_out"), [(2500, 32, 48), (700, 70, 130)])
def test_submanifold_over_many_tiles_and_panels(device, count, c_in, c_out):
    x, weight = random_tensor(count, c_in, device, shape=(16, 16, 12)), parameter(3, 3, 3, c_in, c_out, device=device)
    y = submanifold_conv3d(x, weight)
    assert_same_with_gradients(y.features, dense_submanifold(x, weight), [x.features, weight])


@given(**CLOUD, **WINDOW)
def test_strided_equals_dense(device, count, seed, c_in, c_out, kernel, **options):
    x, weight = random_tensor(count, c_in, device, seed=seed), parameter(*kernel, c_in, c_out, device=device)
    assume(fits(x, kernel, options["padding"], options["dilation"]))
    y = sparse_conv3d(x, weight, **options)
    dense = F.conv3d(densify(x.features, x), weight.double().permute(4, 3, 0, 1, 2), **options)
    assert y.shape == dense.shape[2:]
    assert torch.equal(y.coords, reached_cells(F.conv3d, x, kernel, **options))
    assert_same_with_gradients(y.features, rows_at(dense, y.coords), [x.features, weight])


@given(**CLOUD, **WINDOW)
def test_transposed_equals_dense(device, count, seed, c_in, c_out, kernel, **options):
    x = random_tensor(count // 4, c_in, device, shape=(5, 6, 5), seed=seed)
    weight = parameter(*kernel, c_in, c_out, device=device)
    options["output_padding"] = tuple(seed % stride for stride in options["stride"])
    y = sparse_conv_transpose3d(x, weight, **options)
    dense = F.conv_transpose3d(densify(x.features, x), weight.double().permute(3, 4, 0, 1, 2), **options)
    assert y.shape == dense.shape[2:]
    assert torch.equal(y.coords, reached_cells(F.conv_transpose3d, x, kernel, **options))

    onto = random_tensor(min(count, y.shape[0] * y.shape[1]), 1, device, shape=y.shape, seed=seed + 1)
    assert_near(sparse_conv_transpose3d(x, weight, onto=onto, **options).features, rows_at(dense, onto.coords))
    assert_same_with_gradients(y.features, rows_at(dense, y.coords), [x.features, weight])


@given(**CLOUD, **WINDOW)
def test_inverse_is_the_adjoint_of_the_dense_convolution(device, count, seed, c_in, c_out, kernel, **options):
    fine, weight = random_tensor(count, c_out, device, seed=seed), parameter(*kernel, c_in, c_out, device=device)
    assume(fits(fine, kernel, options["padding"], options["dilation"]))
    x = sparse_conv3d(fine, weight.mT, **options)
    x = x.with_features(parameter(*x.features.shape, device=device))
    y = sparse_inverse_conv3d(x, weight)
    assert y.coords is fine.coords
    size, dense_weight = (2, c_out, *fine.shape), weight.double().permute(3, 4, 0, 1, 2)
    dense = torch.nn.grad.conv3d_input(size, dense_weight, densify(x.features, x), **options)
    assert_same_with_gradients(y.features, rows_at(dense, y.coords), [x.features, weight])


@given(seed=st.integers(0, 99), steps=triples(-(10**6), 10**6), **WINDOW)
def test_unbounded_grids_keep_every_output_and_shift_with_the_input(device, seed, steps, kernel, **options):
    x, weight = random_tensor(30, 2, device, bounded=False, seed=seed), parameter(*kernel, 2, 3, device=device)
    stride, steps, margin = (x.coords.new_tensor([0, *row]) for row in (options["stride"], steps, (8, 8, 8)))
    moved = sparse_conv3d(SparseTensor(x.features, x.coords + steps * stride), weight, **options)
    roomy = sparse_conv3d(SparseTensor(x.features, x.coords + margin * stride, (99, 99, 99)), weight, **options)
    assert torch.equal(moved.coords - steps, roomy.coords - margin)
    assert_near(moved.features, roomy.features)


def test_stride_floors_negative_cells(device):
    coords = torch.tensor([[0, -1, 0, 0], [0, 0, 0, 0], [0, 1, 0, 0]], device=device)
    x = SparseTensor(torch.tensor([[1.0], [10.0], [100.0]], device=device), coords)
    y = sparse_conv3d(x, torch.ones(2, 2, 2, 1, 1, device=device), stride=2)
    assert (y.coords[:, 1].tolist(), y.features[:, 0].tolist()) == ([-1, 0], [1, 110])
    assert upsample(y, x).features[:, 0].tolist() == [1, 110, 110]


def test_upsample_gives_zeros_without_a_parent(device):
    coarse, fine = random_tensor(40, 3, device, shape=(3, 4, 7)), random_tensor(200, 1, device)
    dense = densify(coarse.features, coarse).repeat_interleave(3, 2).repeat_interleave(2, 3)
    y = upsample(coarse, fine, stride=(3, 2, 1))
    assert_same_with_gradients(y.features, rows_at(dense, fine.coords), [coarse.features])


def test_one_hot_kernel_reads_the_cell_it_names(device):
    x = SparseTensor(torch.tensor([[1.0], [2.0]]), torch.tensor([[0, 5, 5, 5], [0, 6, 5, 4]])).to(device)
    weight = torch.zeros(3, 3, 3, 1, 1, device=device)
    weight[2, 1, 0] = 1
    assert submanifold_conv3d(x, weight).features[:, 0].tolist() == [2, 0]


def test_cached_maps_are_never_stale(device):
    x = random_tensor(150, 2, device)
    calls = [(submanifold_conv3d, kernel, {}) for kernel in [(3, 1, 3), (1, 3, 3)]]
    calls += [(submanifold_conv3d, (3, 1, 3), {"dilation": 2})]
    calls += [(sparse_conv3d, (3, 3, 3), {"stride": s, "padding": p}) for s, p in [(2, 0), (2, 1), (3, 1)]]
    calls += [(sparse_conv_transpose3d, (3, 3, 3), {"stride": 2, "output_padding": extra}) for extra in (0, 1)]
    for convolve, kernel, options in calls:
        weight = parameter(*kernel, 2, 2, device=device)
        reused, fresh = (convolve(t, weight, **options) for t in (x, SparseTensor(x.features, x.coords, x.shape)))
        assert torch.equal(reused.features, fresh.features)
        assert reused.shape == fresh.shape


@pytest.mark.parametrize(("clouds", "distance"), [(16, 2048), (1, 70_000), (2, 700_000)])
def test_distant_voxels_neither_overflow_nor_meet(device, clouds, distance):
    corners = torch.cartesian_prod(torch.arange(clouds), *[torch.tensor([0, distance])] * 3)
    coords = torch.cat([corners, corners + torch.tensor([0, 1, 1, 1])]).to(device)
    x, ones = SparseTensor(torch.ones(len(coords), 1, device=device), coords), torch.ones(3, 3, 3, 1, 1, device=device)
    assert submanifold_conv3d(x, ones).features.unique().tolist() == [2]
    assert sparse_conv3d(x, ones[:2, :2, :2], stride=2).features[:, 0].tolist() == [2] * len(corners)


def test_the_widest_window_does_not_wrap_into_other_rows(device):
    x = random_tensor(300, 1, device, shape=(2, 3, 511))
    weight = parameter(1, 2, 2, 1, 1, device=device)
    dense = F.conv3d(
        F.pad(densify(x.features, x), (255, 256, 0, 1)), weight.double().permute(4, 3, 0, 1, 2), dilation=(1, 1, 511)
    )
    assert_near(submanifold_conv3d(x, weight, dilation=(1, 1, 511)).features, rows_at(dense, x.coords))


@pytest.mark.parametrize("kernel", [(3, 1, 3), (2, 1, 2)])
def test_second_derivatives(device, kernel):
    x = random_tensor(8, 2, device, shape=(2, 2, 2), dtype=torch.float64)
    weight = parameter(*kernel, 2, 1, device=device, dtype=torch.float64)
    assert torch.autograd.gradgradcheck(
        lambda f, w: submanifold_conv3d(x.with_features(f), w).features, (x.features, weight), fast_mode=True
    )


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float64, 1e-12), (torch.float16, 2e-3), (torch.bfloat16, 2e-2)]
)
def test_other_float_types(device, dtype, tolerance):
    x, weight = random_tensor(200, 20, device, dtype=dtype), parameter(3, 3, 3, 20, 24, device=device, dtype=dtype)
    y = submanifold_conv3d(x, weight).features
    assert y.dtype == dtype
    assert_same_with_gradients(y, dense_submanifold(x, weight), [x.features, weight], tolerance)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_lowers_the_output_and_keeps_float32_gradients(device, dtype):
    x, weight = random_tensor(100, 8, device), parameter(3, 3, 3, 8, 8, device=device)
    with torch.autocast(device.type, dtype):
        y = submanifold_conv3d(x, weight).features
    assert y.dtype == dtype
    assert_same_with_gradients(y, dense_submanifold(x, weight), [x.features, weight], 3e-2)


def test_strided_views_and_narrow_indices_give_the_same_result_and_stay_unchanged(device):
    x, weight = random_tensor(100, 6, device), parameter(3, 3, 3, 6, 4, device=device)
    features, coords = x.features.detach().T.contiguous().T, x.coords.short().T.contiguous().T
    y = submanifold_conv3d(SparseTensor(features, coords), weight.mT.contiguous().mT)
    assert_near(y.features, submanifold_conv3d(x, weight).features)
    assert torch.equal(features, x.features)
    assert torch.equal(coords.long(), x.coords)


def test_a_nan_feature_reaches_only_its_neighbours(device):
    x = SparseTensor(torch.tensor([[torch.nan], [1.0]]), torch.tensor([[0, 0, 0, 0], [0, 5, 0, 0]])).to(device)
    assert submanifold_conv3d(x, torch.ones(3, 3, 3, 1, 1, device=device)).features.isnan().tolist() == [
        [True],
        [False],
    ]


@pytest.mark.parametrize(
    ("coords", "options", "message"),
    [
        ([[0, 1, 2, 3], [0, 1, 2, 3]], {}, r"duplicate rows, such as \(0, 1, 2, 3\).*voxelize"),
        ([[0, 0, 0, 0], [0, 4, 0, 0]], {"shape": (4, 4, 4)}, "outside the shape"),
        ([[0, 0, 0, 0], [-1, 0, 0, 0]], {}, "batch indices run from -1"),
        ([[0, 0, 0, 0], [2, 0, 0, 0]], {"batch_size": 2}, "below batch_size"),
        ([[0, 0, 0, 0], [0, 10**7, 10**7, 10**7]], {}, "span 10000001 x 10000001 x 10000001 cells.*larger voxels"),
    ],
)
def test_bad_cells_are_refused(device, coords, options, message):
    x = SparseTensor(torch.ones(2, 1), torch.tensor(coords), **options).to(device)
    with pytest.raises(ValueError, match=message):
        submanifold_conv3d(x, torch.ones(3, 3, 3, 1, 1, device=device))


def test_bad_arguments_are_refused():
    x, weight = random_tensor(10, 2, "cpu"), torch.ones(3, 3, 3, 2, 2)
    for call, message in [
        (lambda: submanifold_conv3d(x, torch.ones(3, 3, 3, 4, 2)), r"weight must be \(kx, ky, kz, 2, C_out\)"),
        (lambda: submanifold_conv3d(x, weight, torch.ones(3)), r"bias must be \(2,\)"),
        (lambda: submanifold_conv3d(x, weight.to("meta")), "features on cpu, weight on meta"),
        (lambda: submanifold_conv3d(x, weight, dilation=300), "the limit is 512"),
        (lambda: sparse_conv3d(x, weight, stride=0), "stride must be"),
        (lambda: sparse_conv3d(x, weight, stride=1.5), "stride must be"),
        (lambda: sparse_conv3d(x, weight, dilation=5), "too small"),
        (lambda: sparse_inverse_conv3d(x, weight), "through none"),
        (lambda: sparse_inverse_conv3d(sparse_conv3d(x, weight), weight[:2]), "has kernel size"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize("stride", [3, (500, 400, 1)])
def test_upsampling_by_a_large_stride_needs_no_table_of_taps(device, stride):
    steps = torch.tensor([1, *([stride] * 3 if isinstance(stride, int) else stride)], device=device)
    coarse = random_tensor(20, 2, device, shape=(3, 3, 3), bounded=False)
    cells = random_tensor(40, 1, device, shape=(4, 4, 4), seed=1).coords * steps + steps // 2
    fine = SparseTensor(cells.float(), cells)
    is_parent = ((cells // steps)[:, None] == coarse.coords).all(2)
    assert_near(linkconv.upsample(coarse, fine, stride=stride).features, is_parent.float() @ coarse.features)
    assert list(fine._grid.cache) == ["index"]


def test_a_stride_that_could_overflow_is_refused():
    with pytest.raises(ValueError, match="at most 16384"):
        sparse_conv3d(random_tensor(5, 1, "cpu"), torch.ones(1, 1, 1, 1, 1), stride=2**62)
