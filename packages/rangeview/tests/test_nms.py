import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rangeview import adaptive_nms, box_iou_bev, nms_rotated, soft_nms_rotated
from rangeview._cpu import nms as kernels

scales = st.sampled_from([[1], [0, 0.3, 1, 3], [0.01, 1, 1, 1, 10, 500]])
scenes = st.tuples(st.integers(0, 30), st.sampled_from([2, 8, 30]), st.sampled_from([0, -10_000]), scales)
limits = st.none() | st.integers(0, 4)


def scene(count, spread, offset, scales):
    boxes = torch.rand(count, 7).double() * torch.tensor([spread, spread, 9, 4, 2, 1, 7])
    boxes += torch.tensor([offset, -spread / 2, 0, 0.5, 0.5, 0, 0])
    boxes[:, 3:5] *= torch.tensor(scales)[torch.randint(len(scales), (count, 1))]
    return boxes, torch.randint(-1, 1, (count,)) * 10**12


def capped(keep, groups, most):
    return [i for n, i in enumerate(keep) if most is None or (groups[keep[:n]] == groups[i]).sum() < most]


@given(scenes, st.sampled_from([0, 0.1, 0.5, 1]), limits)
def test_fixed_nms_equals_the_greedy_loop(device, shape, threshold, most):
    boxes, groups = scene(*shape)
    scores, keep = torch.randint(-3, 4, groups.shape).float(), []
    iou = box_iou_bev(boxes, boxes) * (groups[:, None] == groups)
    for i in np.argsort(-scores.numpy(), kind="stable").tolist():
        if (iou[i, keep] <= threshold).all():
            keep.append(i)
    boxes, scores = boxes.to(device), scores.to(device)
    found = nms_rotated(boxes, scores, iou_threshold=threshold, groups=groups.to(device), max_kept=most)
    assert found.tolist() == capped(keep, groups, most)


@given(scenes, st.sampled_from([0, 0.2]), st.sampled_from([0.001, 0.3]), limits)
def test_soft_nms_equals_the_greedy_loop(device, shape, threshold, floor, most):
    boxes, groups = scene(*shape)
    scores = torch.rand(len(boxes)).double()
    options = {"iou_threshold": threshold, "groups": groups.to(device), "min_score": floor, "max_kept": most}
    found = soft_nms_rotated(boxes.to(device), scores.to(device), **options)

    iou, waiting, keep = box_iou_bev(boxes, boxes) * (groups[:, None] == groups), list(range(len(boxes))), []
    while waiting:
        keep.append(best := max(waiting, key=scores.__getitem__))
        waiting.remove(best)
        scores[waiting] *= 1 - iou[best, waiting] * (iou[best, waiting] > threshold)
    keep = capped([i for i in keep if scores[i] >= floor], groups, most)
    assert found[0].tolist() == keep
    assert found[1].tolist() == pytest.approx(scores[keep].tolist())


def test_soft_nms_meets_each_rival_once(device):
    pair = torch.tensor([[0.0, 0, 0, 3, 2, 1, 0], [1.0, 0, 0, 3, 2, 1, 0]])
    for shift in range(0, 200, 7):  # wherever they fall in the grid
        boxes = pair + torch.eye(7)[0] * shift
        scores = soft_nms_rotated(boxes.to(device), torch.tensor([0.9, 0.8], device=device))[1]
        assert scores.tolist() == pytest.approx([0.9, 0.4])


@given(scenes, st.booleans(), st.sampled_from([0, 0.4]), limits)
def test_adaptive_nms_equals_the_paper_written_out(device, shape, soft, floor, most):
    boxes, groups = scene(*shape)
    sigmas, weights, widths = torch.rand(3, len(boxes)).double() * torch.tensor([[0.6], [1], [3]]) + 0.01
    options = {"weights": weights.to(device), "typical_width": widths.to(device), "groups": groups.to(device)}
    found = adaptive_nms(boxes.to(device), sigmas.to(device), soft=soft, min_score=floor, max_kept=most, **options)

    iou, sigma = (box_iou_bev(boxes, boxes) * (groups[:, None] == groups)).tolist(), sigmas.tolist()
    waiting, keep = list(range(len(boxes))), []
    while waiting:
        best = max(waiting, key=lambda i: weights[i] / sigma[i])
        waiting.remove(best)
        keep.append(best)
        for i in list(waiting):
            both, width = sigma[best] + sigma[i], widths[i].item()
            if iou[best][i] > (both / (2 * width - both) if both < width else 1):
                sigma[i] = 2 * width * iou[best][i] / (1 + iou[best][i]) - sigma[best]
                if not soft:
                    waiting.remove(i)
    keep = capped([i for i in keep if weights[i] / (2 * sigma[i]) >= floor], groups, most)
    assert found[0].tolist() == keep
    assert found[1].tolist() == pytest.approx([sigma[i] for i in keep])
    assert found[2].tolist() == pytest.approx([weights[i].item() / (2 * sigma[i]) for i in keep])


@pytest.mark.parametrize(("iou", "kept"), [(0.0525, 2), (0.0527, 1)])
def test_the_threshold_of_two_cars_side_by_side(device, iou, kept):
    boxes = torch.tensor([[0, 0, 0, 4, 2, 1, 0], [0, 2 - 4 * iou / (1 + iou), 0, 4, 2, 1, 0]], device=device)
    assert len(adaptive_nms(boxes, torch.full((2,), 0.1, device=device), soft=False)[0]) == kept


def test_copies_and_boxes_of_no_size(device):
    boxes = torch.tensor([[1, 2, 0, 4, 2, 1, math.pi / 8]] * 3 + [[0.0] * 7] * 2, device=device)
    assert nms_rotated(boxes, torch.ones(5, device=device), iou_threshold=0.999).tolist() == [0, 3, 4]
    assert nms_rotated(boxes[3:].half(), torch.arange(2, device=device)).tolist() == [1, 0]


def test_a_hundred_thousand_separate_objects():
    boxes = torch.tensor([0, 0, 0, 4, 2, 1, 0.3]).repeat(100_000, 1)
    boxes[:, :2] = torch.cartesian_prod(torch.arange(400.0), torch.arange(250.0)) * 5
    scores = torch.rand(100_000)
    keep = nms_rotated(torch.cat([boxes, boxes + 0.1]), torch.cat([scores, scores - 1]))
    assert torch.equal(keep, scores.argsort(descending=True, stable=True))


@pytest.fixture
def longest_chain(monkeypatch):
    """Gives the most kept boxes that the last call chained in one slot of its grid, which a box meets one by one."""
    grids, sweep = [], kernels._sweep
    monkeypatch.setattr(kernels, "_sweep", lambda *arguments: grids.append(arguments[3]) or sweep(*arguments))

    def measure():
        _, latest, earlier = grids[-1]
        longest = 0
        for level, tables in enumerate(latest):
            places, length = tables[kernels.RESIDENTS], 0
            while len(places := places[places >= 0]):
                places, length = earlier[level, places], length + 1
            longest = max(longest, length)
        return longest

    return measure


@pytest.mark.parametrize(
    "strays",
    [[[0, 0, 0, 2000, 2000, 1, 0]], [[1e30, 0, 0, 4, 2, 1, 0]], [[0.0] * 7] * 500],
    ids=["huge", "far", "padding"],
)
def test_stray_boxes_do_not_crowd_the_grid(longest_chain, strays):
    boxes = torch.tensor([0, 0, 0, 4, 2, 1, 0.3]).repeat(2500, 1)
    boxes[:, :2] = torch.cartesian_prod(torch.arange(50.0), torch.arange(50.0)) * 5
    boxes = torch.cat([boxes, torch.tensor(strays)])
    assert len(nms_rotated(boxes, torch.rand(len(boxes)))) == len(boxes)
    assert longest_chain() < 30


def test_a_pile_of_boxes_that_are_all_kept_does_not_crowd_the_grid(longest_chain):
    boxes = torch.tensor([0, 0, 0, 4, 2, 1, 0.3]).repeat(500, 1)
    sigmas = adaptive_nms(boxes, torch.full((500,), 0.1))[1]
    assert sigmas.tolist() == pytest.approx([0.1] + [1.9] * 499)
    assert longest_chain() == 1


def test_more_sizes_than_the_grid_has_levels(device):
    boxes = torch.zeros(40, 7, device=device)
    boxes[:, 3:6] = 5.0 ** (torch.arange(40, device=device)[:, None] // 2 - 10)
    assert nms_rotated(boxes, torch.ones(40, device=device)).tolist() == list(range(0, 40, 2))


def test_derivatives_are_right_or_raise(device):
    boxes = torch.tensor([[0.0, 0, 0, 3, 2, 1, 0], [1.0, 0, 0, 3, 2, 1, 0]], device=device)
    scores = torch.tensor([0.9, 0.8], device=device, requires_grad=True)
    assert torch.autograd.grad(soft_nms_rotated(boxes, scores)[1].sum(), scores)[0].tolist() == pytest.approx([1, 0.5])
    boxes.requires_grad_()
    assert nms_rotated(boxes, scores).tolist() == [0]
    for result in (soft_nms_rotated(boxes, scores)[1], adaptive_nms(boxes.detach(), scores)[1]):
        with pytest.raises(NotImplementedError, match="no derivative"):
            result.sum().backward()
    with pytest.raises(NotImplementedError, match="no derivative"):
        torch.func.jacfwd(lambda boxes: soft_nms_rotated(boxes, scores.detach())[1])(boxes.detach())


def test_bad_input_is_named():
    boxes, ones = torch.ones(2, 7), torch.ones(2)
    for call, message in [
        (lambda: nms_rotated(boxes, ones[:1]), r"scores must have shape \(2\)"),
        (lambda: nms_rotated(boxes, ones * math.nan), "scores must be finite"),
        (lambda: nms_rotated(boxes * math.inf, ones), "boxes must be finite"),
        (lambda: nms_rotated(boxes, ones, iou_threshold=50), "iou_threshold"),
        (lambda: nms_rotated(boxes, ones, max_kept=-1), "cannot be -1"),
        (lambda: adaptive_nms(boxes, 0 * ones), "sigmas must be positive"),
        (lambda: adaptive_nms(boxes, ones, typical_width=0), "typical_width"),
        (lambda: adaptive_nms(boxes, ones, weights=-ones), "negative"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
