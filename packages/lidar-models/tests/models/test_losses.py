"""The metric, the losses, the schedule and the augmentation, against their definitions."""

import copy
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lidar_models import load_recipe
from lidar_models.core.muon import Muon
from lidar_models.metrics.segmentation import confusion_matrix, segmentation_scores
from lidar_models.models.link import MinkUNet
from lidar_models.models.losses import cross_entropy, lovasz_softmax
from lidar_models.transforms import Augmentation, VoxelSampling

LABELS = st.integers(-1, 3)


@given(scans=st.lists(st.lists(st.tuples(LABELS, LABELS), max_size=20), max_size=3))
def test_scores_follow_the_official_rules(scans):
    results = [np.array(scan, int).reshape(-1, 2).T for scan in scans]
    scores = segmentation_scores(confusion_matrix(results, 5), "abcde")
    pairs = [pair for scan in scans for pair in scan if pair[1] >= 0]
    ious = [100 * pairs.count((c, c)) / max(1, sum(c in pair for pair in pairs)) for c in range(5)]
    assert list(scores["iou"].values()) == pytest.approx(ious)
    assert scores["miou"] == pytest.approx(sum(ious) / 5)  # the absent class counts, as 0
    answered = [predicted == truth for predicted, truth in pairs if predicted >= 0]
    assert scores["accuracy"] == pytest.approx(100 * sum(answered) / max(1, len(answered)))


def lovasz_by_definition(logits, labels):
    """The Lovász extension of the Jaccard loss, from the sets of mistakes."""
    probabilities, labels, losses = logits[labels >= 0].softmax(1), labels[labels >= 0], []
    for label in labels.unique():
        members = set((labels == label).nonzero()[:, 0].tolist())
        errors, order = ((labels == label).float() - probabilities[:, label]).abs().sort(descending=True)
        mistakes = [set(order[:count].tolist()) for count in range(len(order) + 1)]
        losses.append(errors @ torch.tensor([len(wrong) / len(wrong | members) for wrong in mistakes]).diff())
    return torch.stack(losses).mean()


@given(labels=st.lists(LABELS, min_size=1, max_size=25).filter(lambda labels: max(labels) >= 0))
def test_losses_equal_their_definitions(labels):
    labels, logits = torch.tensor(labels), (2 * torch.randn(len(labels), 5)).requires_grad_()
    ours, expected = lovasz_softmax(logits, labels), lovasz_by_definition(logits, labels)
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(torch.autograd.grad(ours, logits), torch.autograd.grad(expected, logits))
    torch.testing.assert_close(
        cross_entropy(logits, labels), torch.nn.CrossEntropyLoss(ignore_index=-1)(logits, labels)
    )


@pytest.mark.parametrize("loss", [cross_entropy, lovasz_softmax])
@pytest.mark.parametrize("count", [0, 3])
def test_without_labels_a_loss_is_zero(loss, count):
    logits = torch.randn(count, 4, requires_grad=True)
    value = loss(logits, torch.full((count,), -1))
    value.backward()
    assert value == 0
    assert not logits.grad.any()


def test_the_published_schedule():
    recipe, steps = load_recipe("link-semantickitti"), 25 * math.ceil(19132 / 8)
    assert recipe.epochs * math.ceil(19130 / recipe.batch_size) == steps
    factors = [recipe.optimizer.rate_factor(step, steps) for step in (0, 249, 250, 250 + steps // 2)]
    assert factors == pytest.approx([1 / 250, 1, 1, 0.5])
    group = recipe.optimizer.build(torch.nn.Linear(1, 1)).param_groups[0]
    assert [group[name] for name in ("lr", "momentum", "nesterov", "weight_decay")] == [0.24, 0.9, True, 1e-4]


def test_the_published_augmentation_turns_scales_and_mirrors():
    random = np.random.default_rng(0)
    moved = torch.stack([Augmentation()(torch.eye(4), random) for _ in range(400)])
    scales = moved[:, 2, 2]
    assert 0.95 <= scales.min() < 0.96
    assert 1.04 < scales.max() <= 1.05
    torch.testing.assert_close(moved[:, :3] @ moved[:, :3].mT, scales[:, None, None] ** 2 * torch.eye(3))
    assert (moved[:, 3] == torch.tensor([0, 0, 0, 1])).all()
    assert 160 < (moved.det() < 0).sum() < 240
    assert torch.atan2(moved[:, 0, 1], moved[:, 0, 0]).histc(4, -math.pi, math.pi).min() > 70


def test_sampling_keeps_each_voxels_first_point_up_to_a_limit():
    points, random = torch.rand(500, 4), np.random.default_rng(0)
    firsts = np.unique(np.round(points[:, :3].numpy() / 0.2), axis=0, return_index=True)[1].tolist()
    assert sorted(VoxelSampling().rows(points, MinkUNet(voxel_size=0.2).voxelization, random).tolist()) == sorted(
        firsts
    )
    assert sorted(
        VoxelSampling(voxel_size=0.5).rows(points, MinkUNet(voxel_size=0.2).voxelization, random).tolist()
    ) == sorted(firsts)
    few = set(VoxelSampling(max_points=50).rows(points, MinkUNet(voxel_size=0.2).voxelization, random).tolist())
    assert len(few) == 50
    assert few < set(firsts)


def test_muon_equals_torchs_on_matrices_and_adamw_on_the_rest():
    ours = torch.nn.Sequential(torch.nn.Linear(24, 40), torch.nn.Linear(40, 3))
    theirs, start = copy.deepcopy(ours), ours[0].weight.detach().clone()
    matrix, *rest = theirs.parameters()
    options = {"lr": 0.01, "weight_decay": 0.1}
    optimizers = [
        Muon(ours.parameters(), **options),
        torch.optim.Muon([matrix], momentum=0.9, adjust_lr_fn="match_rms_adamw", **options),
        torch.optim.AdamW(rest, **options),
    ]
    for _ in range(3):
        for mine, other in zip(ours.parameters(), theirs.parameters(), strict=True):
            mine.grad = (grad := torch.randn_like(mine)).clone()
            other.grad = grad
        for optimizer in optimizers:
            optimizer.step()
    assert (ours[0].weight - matrix).norm() < 0.03 * (matrix - start).norm()  # torch's iterates in bfloat16
    torch.testing.assert_close(list(ours.parameters())[1:], rest)
