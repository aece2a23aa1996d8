"""The ops beside brute force in NumPy."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from mmae3d import ball_query, chamfer_distance, farthest_point_sample, gather_points, knn
from mmae3d._cpu import tree


def distances(queries, points):
    x, y, z = np.moveaxis(queries[:, None] - points, 2, 0)
    return x * x + y * y + z * z


def padded(rows, k):
    return [*rows[:k].tolist(), *[-1] * k][:k]


def check_all(queries, points, k, radius, device="cpu"):
    a, b = torch.tensor(queries, device=device), torch.tensor(points, device=device)
    found = farthest_point_sample(b, k).tolist(), knn(a, b, k).tolist(), ball_query(a, b, radius, k).tolist()
    for asked, cloud, samples, nearest, in_ball in zip(queries, points, *found, strict=True):
        chosen, gap = [0], np.inf
        while len(chosen) < k:
            gap = np.minimum(gap, distances(cloud[chosen[-1:]], cloud)[0])
            chosen.append(gap.argmax())
        table = distances(asked, cloud)
        assert samples == chosen
        assert nearest == [padded(row.argsort(kind="stable"), k) for row in table]
        assert in_ball == [padded(np.flatnonzero(row < cloud.dtype.type(radius) ** 2), k) for row in table]


@settings(max_examples=25)
@given(st.integers(0, 999), st.integers(1, 3), st.integers(1, 170), st.integers(1, 12), st.sampled_from([1, 3, 200]))
def test_on_a_lattice_full_of_ties(device, seed, batch, count, k, side):
    cloud = np.random.default_rng(seed).integers(0, side, (batch, count + 4, 3)).astype(np.float32)
    check_all(cloud[:, :4], cloud[:, 4:], k, float(side // 2 + 1), device)


@settings(max_examples=80)
@given(
    st.integers(0, 999),
    st.sampled_from([31, 32, 33, 128, 129, 512, 513, 4097, 9000]),
    st.sampled_from([1, 2, 16, 33, 150]),
    st.sampled_from(["ball", "plane", "lattice", "copies", "outliers", "far", "nested", "repeated"]),
    st.sampled_from([0, 0.3, 2, np.inf]),
)
def test_through_every_level_of_the_tree(seed, count, k, kind, radius):
    random = np.random.default_rng(seed)
    cloud = random.normal(size=(2, count + 20, 3))
    cloud = {
        "ball": cloud,
        "plane": cloud * [1, 1, 0],
        "lattice": cloud.round(),
        "copies": cloud * (random.random((2, count + 20, 1)) < 0.05),
        "outliers": cloud**15,
        "far": np.where(np.arange(count + 20)[:, None] == 20, 1e9, cloud),
        "nested": cloud * 1e-4 ** random.integers(4, size=(2, count + 20, 1)),
        "repeated": cloud[:, random.integers(40, size=count + 20)],
    }[kind].astype(np.float32)
    check_all(cloud[:, :20], cloud[:, 20:], k, radius)


def leaves_around(cloud, copies):
    """The most leaves whose boxes hold one point of the cloud. A search from that point visits them all."""
    boxes = tree.build(cloud[None], copies).leaves[0]
    points = cloud[::101, :, None].numpy()
    return ((boxes[:3] <= points) & (points <= boxes[3:])).all(1).sum(1).max()


@pytest.mark.parametrize("kind", ["half equal", "one far", "origin and UTM", "repeated"])
def test_degenerate_clouds_do_not_crowd_the_tree(kind):
    cloud = torch.rand(20_000, 3, dtype=torch.float64)
    usual = leaves_around(cloud, 16)
    if kind == "one far":
        cloud[0] = 1e9
    elif kind == "repeated":
        cloud = cloud[:20].repeat(1000, 1)
    else:
        cloud += 4e6 * (kind == "origin and UTM")
        cloud[1::2] = 0
    assert leaves_around(cloud, 16) <= 2 * usual < 50


def test_the_tree_keeps_as_many_equal_points_as_a_search_can_return():
    assert tree.build(torch.rand(1, 10, 3).repeat(1, 50, 1), copies=4).sizes.tolist() == [40]


def test_points_whose_distances_overflow():
    cloud = torch.randn(1, 300, 3, dtype=torch.float64)
    cloud[0, :2] = torch.tensor([[1e308], [-1e308]], dtype=torch.float64)
    with np.errstate(over="ignore"):
        check_all(cloud[:, :4].numpy(), cloud.numpy(), 5, 1.0)


def test_on_a_real_cloud(samples):
    cloud = np.load(samples / "data/sunrgbd/sunrgbd_pc_bbox_votes_50k_v1_val/000001_pc.npz")["pc"]
    cloud = cloud[None, :20_000, :3].astype(np.float32)
    check_all(cloud[:, :50], cloud, 64, 0.2)


def test_float64_keeps_millimetres_at_map_coordinates(device):
    cloud = np.random.default_rng(0).random((1, 200, 3)) * 0.01 + 4e6
    check_all(cloud[:, :5], cloud, 6, 0.003, device)


def test_empty_inputs(device):
    some, none = torch.rand(2, 3, 3, device=device), torch.rand(2, 0, 3, device=device)
    assert knn(some, none, 2).tolist() == ball_query(some, none, 1, 2).tolist() == [[[-1, -1]] * 3] * 2
    assert knn(none, some, 2).shape == (2, 0, 2)
    assert farthest_point_sample(some[:0], 2).shape == (0, 2)
    assert gather_points(none, knn(some, none, 2)).equal(some.new_zeros(2, 3, 2, 3))


def test_strided_inputs_of_any_type_are_read_and_not_changed(device):
    cloud = torch.randint(9, (2, 3, 30), device=device).mT
    before, plain = cloud.clone(), cloud.float().contiguous()
    for other in (cloud, cloud.float(), cloud.half(), cloud.bfloat16()):
        assert knn(other[:, ::5], other, 3).equal(knn(plain[:, ::5], plain, 3))
        assert farthest_point_sample(other, 5).equal(farthest_point_sample(plain, 5))
        assert other.long().equal(before)


def test_chamfer_distance_and_its_gradients(device):
    a, b = (torch.rand(2, count, 3, device=device, requires_grad=True) for count in (7, 40))
    table = (a[:, :, None] - b[:, None]).square().sum(3)
    found, expected = chamfer_distance(a, b), table.amin(2).mean(1) + table.amin(1).mean(1)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(loss.sum(), (a, b)) for loss in (found, expected)))


def test_gathering_and_its_gradient():
    values = torch.arange(1.0, 7).view(2, 3, 1).requires_grad_()
    gathered = gather_points(values, torch.tensor([[[2, -1], [2, 0]], [[-1, 1], [0, 0]]]))
    assert gathered[..., 0].tolist() == [[[3, 0], [3, 1]], [[0, 5], [4, 4]]]
    assert torch.autograd.grad(gathered.sum(), values)[0][..., 0].tolist() == [[1, 0, 2], [2, 1, 0]]


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int16, torch.uint16, torch.int32])
def test_gathering_by_the_largest_index_of_a_type(dtype):
    last = min(torch.iinfo(dtype).max, 70_000)
    values = torch.randn(2, last + 1, 1, requires_grad=True)
    index = torch.tensor([[last, -1 if dtype.is_signed else 0]] * 2)
    found, expected = gather_points(values, index.to(dtype)), values[:, index[0]] * (index >= 0)[..., None]
    assert found.equal(expected)
    torch.testing.assert_close(*(torch.autograd.grad(result.sum(), values) for result in (found, expected)))


def test_the_jvp_of_gathering():
    values, tangent, index = torch.randn(2, 3, 1), torch.arange(1.0, 7).view(2, 3, 1), torch.tensor([[2, -1], [0, 1]])
    found = torch.func.jvp(lambda values: gather_points(values, index), (values,), (tangent,))[1]
    assert found[..., 0].tolist() == [[3, 0], [4, 5]]
    with pytest.raises(RuntimeError, match="out of bounds"):
        torch.func.jvp(lambda values: gather_points(values, index + 1), (values,), (tangent,))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: farthest_point_sample(p / 0, 2), "points must be finite"),
        (lambda p: knn(p * torch.nan, p, 2), "queries must be finite"),
        (lambda p: farthest_point_sample(p[0], 2), r"shape \(B, N, 3\)"),
        (lambda p: farthest_point_sample(p[:, :0], 2), "have none"),
        (lambda p: knn(p[:1], p, 2), r"shape \(2, Q, 3\)"),
        (lambda p: knn(p.to("meta"), p, 2), "one device"),
        (lambda p: ball_query(p, p, -1, 2), "radius must be at least 0"),
        (lambda p: chamfer_distance(p, p[:, :0]), "at least one point"),
        (lambda p: gather_points(p, torch.tensor([[4], [0]])), "from -1 to 3"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((ValueError, IndexError), match=message):
        call(torch.ones(2, 4, 3))
