import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from linkconv import SparseTensor, cat, to_dense, voxelize, voxelize_cells
from linkconv_oracles import assert_near, assert_same_with_gradients, densify, random_tensor

REDUCE = {"mean": lambda rows: rows.mean(0), "max": lambda rows: rows.amax(0), "first": lambda rows: rows[0]}


@given(
    count=st.integers(0, 150),
    size=st.tuples(*[st.sampled_from([0.3, 1.0, 2.5])] * 3),
    reduce=st.sampled_from(list(REDUCE)),
    bounds=st.sampled_from([None, (-1, -2, 0, 1.5, 2, 1)]),
)
def test_equals_a_dictionary_of_cells(device, count, size, reduce, bounds):
    points, batch = torch.randn(count, 5).to(device).requires_grad_(), torch.randint(3, (count,)).to(device)
    x, inverse = voxelize(points, size, batch=batch, bounds=bounds, reduce=reduce)

    members, low = {}, (0, 0, 0) if bounds is None else bounds[:3]
    for row, (cloud, point) in enumerate(zip(batch.tolist(), points.tolist(), strict=True)):
        if bounds is None or all(bounds[axis] <= point[axis] < bounds[axis + 3] for axis in range(3)):
            cell = (math.floor((point[axis] - low[axis]) / size[axis]) for axis in range(3))
            members.setdefault((cloud, *cell), []).append(row)
    cells = sorted(members)
    rows = {row: place for place, cell in enumerate(cells) for row in members[cell]}
    assert x.coords.tolist() == [list(cell) for cell in cells]
    assert inverse.tolist() == [rows.get(row, -1) for row in range(count)]
    if cells:
        expected = torch.stack([REDUCE[reduce](points[members[cell]]) for cell in cells])
        assert_same_with_gradients(x.features, expected, [points])


@pytest.mark.parametrize("reduce", list(REDUCE))
@pytest.mark.parametrize("count", [0, 3])
def test_no_points_in_range(device, reduce, count):
    points = torch.full((count, 4), 9.0, device=device, requires_grad=True)
    x, inverse = voxelize(points, 0.5, bounds=((0, 0, 0), (1, 2, 3)), reduce=reduce)
    assert (x.features.shape, inverse.tolist()) == ((0, 4), [-1] * count)
    assert x.to_dense().shape == (1, 4, 2, 4, 6)
    x.features.sum().backward()
    assert not points.grad.any()


def test_bounds_give_the_published_grid_and_count_dropped_clouds(device):
    points = torch.tensor([[-54, -54, -5], [54 - 1e-14, 0, 0], [54, 0, 0]], dtype=torch.float64, device=device)
    batch = torch.tensor([0, 0, 2], device=device)
    x, inverse = voxelize(points, (0.075, 0.075, 0.2), batch=batch, bounds=(-54, -54, -5, 54, 54, 3))
    assert (x.shape, x.batch_size, inverse.tolist()) == ((1440, 1440, 40), 3, [0, 1, -1])
    assert x.coords[:, 1].tolist() == [0, 1439]


@pytest.mark.parametrize("array", [np.array, torch.tensor])
def test_sizes_may_be_arrays(array):
    x, _ = voxelize(torch.ones(1, 3), array([0.5, 1, 2]), bounds=array([0, 0, 0, 4, 4, 4]))
    assert x.coords.tolist() == [[0, 2, 1, 0]]
    assert SparseTensor(x.features, x.coords, array([8, 4, 2])).shape == x.shape


def test_utm_coordinates_keep_centimetres(device):
    origin = torch.tensor([500_000.005, 4_000_000.005, 0.005], dtype=torch.float64)
    points = origin + torch.tensor([[700.0, 700, 700], [0, 0.01, 0], [0, 0, 0]], dtype=torch.float64)
    x, inverse = voxelize(points.to(device), 0.01)
    assert (x.coords - x.coords[0]).tolist() == [[0, 0, 0, 0], [0, 0, 1, 0], [0, 70_000, 70_000, 70_000]]
    assert inverse.tolist() == [2, 1, 0]


def test_float32_and_float64_points_fall_in_the_same_cells(device):
    points = (torch.randint(-9000, 9000, (500, 3)) / 100).to(device)
    assert torch.equal(voxelize(points, 0.05)[0].coords, voxelize(points.double(), 0.05)[0].coords)


def test_first_holds_when_keys_leave_no_room_for_row_numbers(device):
    cells = torch.randint(2, (300, 3), device=device) * 900_000
    x, inverse = voxelize_cells(cells, torch.arange(300, device=device)[:, None], reduce="first")
    assert x.features[:, 0].tolist() == [inverse.tolist().index(row) for row in range(8)]


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("bounds", [None, (0, 0, 0, 1, 1, 1)])
def test_non_finite_points_are_refused(device, value, bounds):
    with pytest.raises(ValueError, match="1 points have NaN or infinite"):
        voxelize(torch.tensor([[0, 0, 0], [0, value, 0]], device=device), 0.1, bounds=bounds)


def test_bad_arguments_are_refused():
    points = torch.zeros(2, 3)
    for call, message in [
        (lambda: voxelize(points[:, :2], 1), r"points must be \(N, 3 \+ F\)"),
        (lambda: voxelize(points, 0), "voxel_size must be"),
        (lambda: voxelize(points, 1, reduce="sum"), "reduce must be"),
        (lambda: voxelize(points, 1, bounds=(0, 1, 0, 1, 0, 1)), "each low below its high"),
        (lambda: voxelize(points, 1, batch=torch.zeros(3).long()), "each of 2 rows"),
        (lambda: voxelize(points + 1e30, 1), "move each cloud to its own origin"),
        (lambda: SparseTensor(points, torch.zeros(2, 3).long()), "batch, x, y, z"),
        (lambda: SparseTensor(points, torch.zeros(3, 4).long()), r"features must be \(3, C\)"),
        (lambda: SparseTensor(points, -torch.eye(4).long()[2:]).to_dense(), "no negative cells"),
        (lambda: SparseTensor(points, torch.zeros(2, 4).long()).to_dense(), "voxelize"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(TypeError, match="coords must hold integers"):
        SparseTensor(points, torch.zeros(2, 4))


def test_to_dense(device):
    x = random_tensor(300, 3, device)
    assert_same_with_gradients(to_dense(x), densify(x.features, x), [x.features])
    assert_near(SparseTensor(x.features, x.coords).to_dense(), densify(x.features, x))


def test_sums_and_joins_need_the_same_cells(device):
    x, same, other = (random_tensor(20, 3, device, seed=seed) for seed in (0, 0, 1))
    assert torch.equal((x + same).features, 2 * x.features)
    assert torch.equal(cat([x, same]).features, x.features.repeat(1, 2))
    for call in (lambda: x + other, lambda: cat([x, other])):
        with pytest.raises(ValueError, match="same cells"):
            call()


def test_the_mean_of_many_equal_points_is_that_point(device):
    point = torch.tensor([[50.3, -7.1, 1.9]], device=device)
    assert torch.equal(voxelize(point.expand(60_000, 3), 0.05)[0].features, point)
