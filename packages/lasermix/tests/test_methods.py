import functools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import forward_ad
from torch.testing import assert_close

from lasermix import laser_mix
from lasermix.training import CBST, CPS, CutMixSeg, LaserMix, MeanTeacher, Scans, Supervised

BANDS = functools.partial(laser_mix, areas=4, pitch_degrees=(-40, 40))
METHODS = [Supervised, MeanTeacher, LaserMix, CutMixSeg, CPS, functools.partial(CBST, classes=3)]


class Network(nn.Module):
    """Each point's logits depend on the rest of its scan."""

    def __init__(self, context=1.0):
        super().__init__()
        self.linear, self.context = nn.Linear(4, 3), context

    def forward(self, points, batch):
        together = (batch[:, None] == batch).to(points.dtype)
        return 4 * self.linear(points + self.context * together @ points.square() / together.sum(1, keepdim=True))


def alone(model, points):
    return model(points, points.new_zeros(len(points), dtype=torch.int64))


def data(sizes=(40, 50), other_sizes=(30, 60), device="cpu"):
    clouds, others = ([torch.randn(size, 4).to(device) for size in side] for side in (sizes, other_sizes))
    return clouds, [torch.randint(-1, 3, (size,)).to(device) for size in sizes], others


def test_lasermix_equals_its_steps_written_scan_by_scan(device):
    clouds, labels, others = data(device=device)
    method = LaserMix(Network(), mix=BANDS, threshold=0.8, mix_weight=2).to(device)
    student, teacher = method.student, method.teacher
    teacher.linear.weight += 0.2
    mixed_logits, mixed_labels = [], []
    for cloud, truth, other in zip(clouds, labels, others, strict=True):
        confidence, guess = alone(teacher, other).softmax(1).max(1)
        guess[confidence < 0.8] = -1
        assert 0 < (guess < 0).sum() < len(guess)
        mix = BANDS(cloud, other)
        mixed_logits += [alone(student, points) for points in mix(cloud, other)]
        mixed_labels += mix(truth, guess)
    ours, theirs = (torch.cat([alone(model, cloud) for cloud in clouds + others]) for model in (student, teacher))
    expected = {
        "supervised": F.cross_entropy(ours[:90], torch.cat(labels), ignore_index=-1),
        "consistency": 250 * F.mse_loss(ours.softmax(1), theirs.softmax(1)),
        "mix": 2 * F.cross_entropy(torch.cat(mixed_logits), torch.cat(mixed_labels), ignore_index=-1),
    }
    order = torch.randperm(90).to(device)
    losses = method([column[order] for column in Scans.of(clouds, labels)], Scans.of(others))
    assert_close(losses, expected, rtol=1e-4, atol=1e-4)
    gradients = (torch.autograd.grad(sum(terms.values()), student.parameters()) for terms in (losses, expected))
    assert_close(*gradients, rtol=1e-3, atol=1e-3)


def test_the_teacher_is_an_average_with_its_own_statistics():
    class Normed(nn.BatchNorm1d):
        def forward(self, points, batch):
            return super().forward(points)

    method, (clouds, labels, others) = MeanTeacher(Normed(4)), data()
    sum(method(Scans.of(clouds, labels), Scans.of([other + 5 for other in others])).values()).backward()
    assert all(value.grad is None for value in method.model.parameters())
    assert method.model.running_mean.min() > 0.2
    nn.init.constant_(method.student.weight, 3)
    method.update()
    method.update()
    assert_close(method.model.weight, torch.full((4,), 3 - 2 * 0.99**2))


@pytest.mark.parametrize("others", [(30,), (30, 60, 20)])
@pytest.mark.parametrize("context", [0, 1])
def test_cutmix_seg_costs_nothing_only_if_the_surroundings_do_not_matter(context, others):
    clouds, labels, others = data(other_sizes=others)
    losses = CutMixSeg(Network(context))(Scans.of(clouds, labels), Scans.of(others), generator=np.random.default_rng(0))
    assert (losses["consistency"] > 1e-4) == bool(context)


def test_cps_trains_each_network_on_the_others_labels():
    method, (clouds, labels, others) = CPS(Network()), data()
    ours, theirs = (
        torch.cat([alone(net, cloud) for cloud in clouds + others]) for net in (method.model, method.partner)
    )
    assert (ours.argmax(1) != theirs.argmax(1)).any()
    expected = 1.5 * (F.cross_entropy(ours, theirs.argmax(1)) + F.cross_entropy(theirs, ours.argmax(1)))
    assert_close(method(Scans.of(clouds, labels), Scans.of(others))["cross"], expected)


def test_cbst_passes_the_same_share_of_every_class():
    method, (clouds, labels, others) = CBST(Network(0), classes=3), data(other_sizes=[1000] * 3)
    batches = Scans.of(clouds, labels), Scans.of(others)
    assert list(method(*batches)) == ["supervised"]
    method.start_round([Scans.of([other]) for other in others], 0.3)
    guesses, passed = method.student(*batches[1][:2]).argmax(1), method.pseudo_labels(*batches[1][:2])
    assert (passed[passed >= 0].bincount() / guesses.bincount()).tolist() == pytest.approx([0.3] * 3, abs=0.02)
    restored = CBST(Network(0), classes=3)
    restored.load_state_dict(method.state_dict())
    nn.init.zeros_(restored.student.linear.weight)
    assert torch.equal(restored.pseudo_labels(*batches[1][:2]), passed)
    assert method(*batches)["self"] > 0


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("sizes", "other_sizes"), [((0,), (0,)), ((1,), (0,)), ((0,), (5,)), ((100, 0, 1), (7,))])
@pytest.mark.parametrize("autocast", [False, True])
def test_tiny_and_uneven_batches_train(device, method, sizes, other_sizes, autocast):
    method, (clouds, labels, others) = method(Network()).to(device), data(sizes, other_sizes, device)
    with torch.autocast(device.type, torch.bfloat16, enabled=autocast):
        sum(method(Scans.of(clouds, labels), Scans.of(others)).values()).backward()
    method.update()
    assert all(value.grad.isfinite().all() for value in method.parameters() if value.requires_grad)


@pytest.mark.parametrize(("dtype", "last"), [(torch.uint8, 255), (torch.int64, 10**12)])
def test_scans_may_have_any_numbers(dtype, last):
    points, labels, batch = torch.randn(20, 4), torch.randint(3, (20,)), torch.arange(20) % 2
    method, sparse = LaserMix(Network(), mix=BANDS), (batch * last).to(dtype)
    assert_close(method((points, sparse, labels), (-points, sparse)), method((points, batch, labels), (-points, batch)))


@pytest.mark.parametrize("make", METHODS)
def test_forward_mode_agrees_with_the_backward_pass(make):
    method, points, direction = make(Network()), torch.randn(30, 4), torch.randn(30, 4)
    batch, labels = torch.zeros(30).long(), torch.randint(3, (30,))

    def loss(points):
        losses = method((points, batch, labels), (points.flip(1), batch), generator=np.random.default_rng(0))
        return sum(losses.values())

    with forward_ad.dual_level():
        slope = forward_ad.unpack_dual(loss(forward_ad.make_dual(points, direction))).tangent
    (gradient,) = torch.autograd.grad(loss(points.requires_grad_()), points)
    assert_close(slope, (gradient * direction).sum(), rtol=1e-3, atol=1e-4, check_dtype=False)
