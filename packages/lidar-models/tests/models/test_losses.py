"""The segmentation losses, against their definitions."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lidar_models.models.losses import cross_entropy, lovasz_softmax

LABELS = st.integers(-1, 3)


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
