import functools
import math

import numpy as np
import pytest
import shapely
import torch
from hypothesis import given
from hypothesis import strategies as st
from shapely import affinity

from rangeview import box_corners, box_giou_3d, box_iou_3d, box_iou_bev, count_points_in_boxes, points_in_boxes
from rangeview._reference import boxes as reference

# Values on a lattice make shared edges, corners and right angles common.
place = st.integers(-4, 4).map(lambda value: value / 2) | st.floats(-3, 3)
size = st.integers(1, 4).map(float) | st.floats(0.05, 6)
yaw = st.integers(-8, 8).map(lambda value: value * math.pi / 4) | st.floats(-7, 7)
box_lists = st.lists(st.tuples(place, place, place, size, size, size, yaw), min_size=1, max_size=5)


def footprint(box):
    x, y, _, length, width, _, angle = box
    upright = shapely.box(-length / 2, -width / 2, length / 2, width / 2)
    return affinity.translate(affinity.rotate(upright, angle, (0, 0), use_radians=True), x, y)


def by_shapely(a, b):
    one, other = footprint(a), footprint(b)
    area = shapely.intersection(one, other, grid_size=1e-10).area  # without a grid it can fail on near-equal edges
    bottoms, tops = (a[2] - a[5] / 2, b[2] - b[5] / 2), (a[2] + a[5] / 2, b[2] + b[5] / 2)
    volume = area * max(0, min(tops) - max(bottoms))
    union = one.area * a[5] + other.area * b[5] - volume
    both = shapely.MultiPoint(np.round(shapely.get_coordinates([one, other]), 10))
    gious = [
        volume / union - 1 + union / (s.area * (max(tops) - min(bottoms))) for s in (both.convex_hull, both.envelope)
    ]
    return area / (one.area + other.area - area), volume / union, *gious


def aligned_giou(a, b, **options):
    return box_giou_3d(a, b, enclosure="aligned", **options)


OVERLAPS = box_iou_bev, box_iou_3d, box_giou_3d, aligned_giou


def random_boxes(count, spread=3.0):
    low = torch.tensor([-spread, -spread, -0.5, 1, 1, 1, -4], dtype=torch.float64)
    return low + torch.rand(count, 7).double() * (torch.tensor([spread, spread, 0.5, 5, 3, 2, 4]) - low)


@given(box_lists, box_lists)
def test_overlaps_equal_shapely(device, a, b):
    expected = torch.tensor([[by_shapely(one, other) for other in b] for one in a], dtype=torch.float64)
    a, b = (torch.tensor(boxes, dtype=torch.float64, device=device) for boxes in (a, b))
    count = min(len(a), len(b))
    for overlap, values in zip(OVERLAPS, expected.unbind(2), strict=True):
        torch.testing.assert_close(overlap(a, b).cpu(), values, rtol=0, atol=1e-7)
        torch.testing.assert_close(overlap(a[:count], b[:count], paired=True).cpu(), values.diag(), rtol=0, atol=1e-7)


def test_many_float32_pairs_equal_shapely():
    a, b = random_boxes(3000).float(), random_boxes(3000).float()
    expected = torch.tensor([by_shapely(*pair) for pair in zip(a.tolist(), b.tolist(), strict=True)])
    found = torch.stack([overlap(a, b, paired=True) for overlap in OVERLAPS], dim=1)
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("offset", [0, 10_000])
def test_degenerate_pairs(device, dtype, offset):
    cases = [
        ([0, 0, 0, 4, 2, 1, math.pi / 8], [0, 0, 0, 4, 2, 1, math.pi / 8], 1),
        ([0, 0, 0, 180.64, 136.36, 1, 0.956], [0, 0, 0, 180.64, 136.36, 1, 0.956], 1),
        ([0, 0, 0, 4, 2, 1, 0.3], [0, 0, 0, 4, 2, 1, 0.3 + math.pi], 1),
        ([0, 0, 0, 4, 2, 1, 0], [0, 0, 0, 2, 4, 1, math.pi / 2], 1),
        ([0, 0, 0, 4, 2, 1, 0], [4, 0, 0, 4, 2, 1, 0], 0),
        ([0, 0, 0, 4, 2, 1, 0], [4, 2, 0, 4, 2, 1, 0], 0),
        ([0, 0, 0, 4, 2, 1, 0], [2, 0, 0, 4, 2, 1, 0], 1 / 3),
        ([0, 0, 0, 4, 2, 1, 0.3], [0, 0, 0, 0, 0, 0, 0.3], 0),
        ([0, 0, 0, 0, 2, 1, 0.3], [0, 0, 0, 0, 2, 1, 0.9], 0),
        ([0, 0, 0, 0, 0, 0, 0], [0, 0, 0, 0, 0, 0, 0], 0),
    ]
    a, b, expected = (torch.tensor(column, dtype=dtype, device=device) for column in zip(*cases, strict=True))
    a[:, :2] += offset
    b[:, :2] += offset
    a.requires_grad_()
    for overlap in (box_iou_bev, box_iou_3d):
        for found in (overlap(a, b, paired=True), overlap(b, a, paired=True)):
            torch.testing.assert_close(found, expected, rtol=0, atol=1e-6)
            assert not found[expected == 0].any()
    assert all(torch.autograd.grad(overlap(a, b).sum(), a)[0].abs().max() < 100 for overlap in OVERLAPS)


@pytest.mark.parametrize("overlap", OVERLAPS)
def test_gradients(device, overlap):
    a, b = random_boxes(4).to(device), random_boxes(4).to(device)
    assert torch.autograd.gradcheck(overlap, (a.requires_grad_(), b.requires_grad_()), fast_mode=True)


@pytest.mark.parametrize("overlap", OVERLAPS[:3])
@pytest.mark.parametrize("turn", [0, math.pi / 2, math.pi])
def test_gradients_of_parallel_boxes(overlap, turn):
    a, b = random_boxes(8, spread=1), random_boxes(8, spread=1)
    b[:, 6] = a[:, 6] + turn
    assert torch.autograd.gradcheck(lambda a: overlap(a, b, paired=True), a.requires_grad_(), atol=1e-4)


@pytest.mark.parametrize("overlap", OVERLAPS)
@pytest.mark.parametrize("paired", [False, True])
def test_derivatives_in_batches_of_pairs_equal_finite_differences(overlap, paired, monkeypatch):
    monkeypatch.setattr(reference, "CPU_PAIRS_AT_ONCE", 8)
    monkeypatch.setattr(reference, "TESTS_AT_ONCE", 6)
    inputs = [random_boxes(9 if paired else 4).requires_grad_() for _ in range(2)]
    function = functools.partial(overlap, paired=paired)
    assert torch.autograd.gradcheck(function, inputs, fast_mode=True, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True)


def test_the_jvp_of_a_sliding_box(device):
    a, b, along_x = torch.tensor([[[0.0, 0, 0, 3, 2, 1, 0]], [[1, 0, 0, 3, 2, 1, 0]], [[1, 0, 0, 0, 0, 0, 0]]]).to(
        device
    )
    slope = torch.func.jvp(lambda b: box_iou_bev(a, b), (b,), (along_x,))[1]
    assert slope.item() == pytest.approx(-6 / 4**2)  # of (3 − x) / (3 + x)
    with pytest.raises(ValueError, match="NaN"):
        torch.func.jvp(lambda b: box_iou_bev(a, b), (b * math.nan,), (along_x,))


@pytest.fixture
def pair_counts(monkeypatch):
    """The size of each batch of pairs that the formula is run on."""
    counts, overlap_of = [], reference.overlap_of

    def counted(a, b, kind):
        values = overlap_of(a, b, kind)
        counts.append(values.numel())
        return values

    monkeypatch.setattr(reference, "overlap_of", counted)
    return counts


@pytest.mark.parametrize("create_graph", [False, True])
def test_the_backward_pass_follows_the_overlapping_pairs(pair_counts, create_graph):
    a = random_boxes(3000, spread=0.1)
    a[:, 0] += 20 * torch.arange(3000)
    b = (a + 0.1).requires_grad_()
    (found,) = torch.autograd.grad(box_iou_3d(a, b).sum(), b, create_graph=create_graph)
    assert sum(pair_counts) == 3000
    torch.testing.assert_close(found, torch.autograd.grad(box_iou_3d(a, b, paired=True).sum(), b)[0])


def test_the_backward_pass_of_a_pile_of_boxes_holds_a_bounded_number_of_pairs(pair_counts):
    boxes = random_boxes(230, spread=0.1).requires_grad_()
    box_iou_3d(boxes, boxes).sum().backward()
    assert max(pair_counts) <= reference.CPU_PAIRS_AT_ONCE < sum(pair_counts) == 230**2


def test_giou_pulls_distant_boxes_together():
    target = torch.tensor([[6.0, 3, 1, 4, 2, 1.5, 0.4]])
    box = torch.tensor([[0.0, 0, 0, 3, 2, 1, 0]], requires_grad=True)
    optimizer = torch.optim.Adam([box])
    for step in range(150):
        optimizer.param_groups[0]["lr"] = 0.15 * (1 - step / 150)
        optimizer.zero_grad()
        (-box_giou_3d(box, target, paired=True)).sum().backward()
        optimizer.step()
    assert box_iou_3d(box, target) > 0.9


@given(box_lists, st.integers(0, 80))
def test_points_in_boxes_equal_shapely(device, boxes, count):
    points, batch = torch.rand(count, 4).double() * 6 - 3, torch.randint(2, (count,))
    box_batch = torch.arange(len(boxes)) % 2
    x, y, z, _ = points.numpy().T
    inside = np.stack([shapely.contains_xy(footprint(b), x, y) & (abs(z - b[2]) < b[5] / 2) for b in boxes], axis=1)
    arguments = points.to(device), torch.tensor(boxes, dtype=torch.float64, device=device)
    batched = {"batch": batch.to(device), "box_batch": box_batch.to(device)}
    for options, mask in [({}, inside), (batched, inside & (batch[:, None] == box_batch).numpy())]:
        assert points_in_boxes(*arguments, **options).tolist() == np.where(mask.any(1), mask.argmax(1), -1).tolist()
        assert count_points_in_boxes(*arguments, **options).tolist() == mask.sum(0).tolist()


def test_the_same_points_lie_inside_after_a_flip_a_turn_and_a_move_to_utm():
    points, box = torch.rand(20_000, 3).double() * 6 - 3, torch.tensor([[0.5, 0.2, 0, 4, 2, 1.5, 0.3]]).double()
    flip_and_turn = torch.tensor([[math.cos(1), math.sin(1), 0], [math.sin(1), -math.cos(1), 0], [0, 0, 1]]).double()
    moved = torch.cat([box[:, :3] @ flip_and_turn + 4e6, box[:, 3:6], 1 - box[:, 6:]], dim=1)
    assert torch.equal(points_in_boxes(points @ flip_and_turn + 4e6, moved), points_in_boxes(points, box))
    assert count_points_in_boxes(points, box).item() == pytest.approx(20_000 * 12 / 216, rel=0.1)


def test_corners():
    corners = box_corners(torch.tensor([[1.0, 2, 3, 4, 2, 1, math.pi / 2]]))
    expected = [[x, y, z] for z in (2.5, 3.5) for x, y in [(0, 4), (2, 4), (2, 0), (0, 0)]]
    torch.testing.assert_close(corners[0], torch.tensor(expected))


@pytest.mark.parametrize(("n", "m"), [(0, 0), (0, 2), (2, 0)])
def test_empty_inputs(device, n, m):
    a, b = random_boxes(n).to(device).requires_grad_(), random_boxes(m).to(device)
    for overlap in OVERLAPS:
        assert overlap(a, b).shape == (n, m)
        assert not torch.autograd.grad(overlap(a, b).sum(), a)[0].any()
    assert points_in_boxes(a, b).tolist() == [-1] * n
    assert count_points_in_boxes(a, b).tolist() == [0] * m


@pytest.mark.parametrize("dtype", [torch.int64, torch.float16, torch.bfloat16, torch.float64])
def test_any_type_and_layout(device, dtype):
    boxes = random_boxes(5).round().float().to(device)
    other = boxes.to(dtype).T.contiguous().T
    torch.testing.assert_close(box_iou_3d(other, boxes).float(), box_iou_3d(boxes, boxes))
    assert torch.equal(points_in_boxes(other, other), points_in_boxes(boxes, boxes))


def test_bad_input_is_named():
    boxes = random_boxes(3)
    for arguments, error, message in [
        ((boxes, boxes[:, :5]), ValueError, r"boxes_b must have shape \(M, 7\)"),
        ((boxes.numpy(), boxes), TypeError, "torch tensor"),
        ((boxes, boxes.to("meta")), ValueError, "one device"),
        ((boxes, boxes * math.nan), ValueError, "NaN"),
        ((boxes, -boxes), ValueError, "negative size"),
    ]:
        with pytest.raises(error, match=message):
            box_iou_bev(*arguments)
    with pytest.raises(ValueError, match=r"\(3, 7\)"):
        box_iou_bev(boxes, boxes[:2], paired=True)
    with pytest.raises(ValueError, match="points must be finite, but row 1"):
        points_in_boxes(torch.tensor([[0, 0, 0], [0, math.inf, 0]]), boxes)
