"""Attention and pooling in plain torch. `_ops` describes the arguments."""

import math
from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

LOG2_E = 1 / math.log(2)
CHANNELS = 16  # the CPU's attention kernel takes heads whose width is a multiple of this


def attend(qkv: Tensor, order: Tensor, spans: Tensor, size: int, scale: float) -> tuple[Tensor, Tensor]:
    outputs, log_sums = [], []
    with torch.autocast(qkv.device.type, enabled=False):
        for origin, first, end in _patches(spans, size):
            query, key, value = qkv[order[origin:end]].permute(1, 2, 0, 3)
            scores = query[:, first - origin :] @ key.mT * scale
            outputs.append((scores.softmax(2) @ value).transpose(0, 1))
            log_sums.append(scores.detach().logsumexp(2) * LOG2_E)
    return torch.cat(outputs)[order.argsort()], torch.cat(log_sums, dim=1)


def attend_backward(
    grad: Tensor, out: Tensor, log_sums: Tensor, qkv: Tensor, order: Tensor, spans: Tensor, size: int, scale: float
) -> Tensor:
    grad_qkv = qkv.new_zeros(qkv.shape)
    for origin, first, end in _patches(spans, size):
        rows, own_rows = order[origin:end], order[first:end]
        query, key, value = qkv[rows].permute(1, 2, 0, 3)
        query, grad_out = query[:, first - origin :], grad[own_rows].transpose(0, 1)
        weights, grad_weights = (query @ key.mT * scale).softmax(2), grad_out @ value.mT
        grad_scores = weights * (grad_weights - (weights * grad_weights).sum(2, keepdim=True)) * scale
        grad_qkv[own_rows, 0] += (grad_scores @ key).transpose(0, 1)
        grad_qkv[rows, 1] += (grad_scores.mT @ query).transpose(0, 1)
        grad_qkv[rows, 2] += (weights.mT @ grad_out).transpose(0, 1)
    return grad_qkv


def _patches(spans: Tensor, size: int) -> Iterator[tuple[int, int, int]]:
    """For each patch, where along the curve its keys start, where its queries start and where both end."""
    for span in spans:
        start, stop = int(span[0]), int(span[1])
        for first in range(start, stop, size):
            end = min(first + size, stop)
            yield max(start, end - size), first, end


def group_maxima(rows: Tensor, order: Tensor, starts: Tensor) -> Tensor:
    return F.embedding_bag(order, rows, starts, mode="max")


def group_argmax(rows: Tensor, order: Tensor, starts: Tensor) -> Tensor:
    return torch._embedding_bag(rows.contiguous(), order, starts, mode=2)[3]  # mode 2 is "max"
