import math
from collections import defaultdict

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rangeview import fuse, mean_shift


def by_dictionary(centers, groups, size, iterations):
    def pool(entries):
        bins = defaultdict(list)
        for group, mean, members in entries:
            bins[(group, *np.floor(mean / size))].append((mean, members))
        return {
            key: (np.average([m for m, _ in parts], 0, [len(s) for _, s in parts]), [i for _, s in parts for i in s])
            for key, parts in bins.items()
        }

    bins = pool((group, center, [i]) for i, (group, center) in enumerate(zip(groups, centers, strict=True)))
    for _ in range(iterations):
        moved = []
        for (group, x, y), (mean, members) in bins.items():
            near = [bins[key] for key in bins if key[0] == group and max(abs(key[1] - x), abs(key[2] - y)) <= 1]
            weights = [len(s) * math.exp(-np.square(m - mean).sum() / (2 * size**2)) for m, s in near]
            moved.append((group, np.average([m for m, _ in near], 0, weights), members))
        bins = pool(moved)
    return sorted(sorted(members) for _, members in bins.values())


@given(st.integers(0, 120), st.sampled_from([0.3, 0.5, 2]), st.integers(0, 4), st.sampled_from([0, -4e6]))
def test_mean_shift_equals_the_paper_written_out(device, count, size, iterations, offset):
    centers, groups = torch.randn(count, 2).double() + torch.tensor([offset, 0]), torch.randint(-1, 1, (count,)) * 7
    cluster = mean_shift(centers.to(device), bin_size=size, iterations=iterations, groups=groups.to(device)).cpu()
    found = [(cluster == k).nonzero()[:, 0].tolist() for k in range(len(cluster.unique()))]
    assert found == by_dictionary(centers.numpy(), groups.tolist(), size, iterations)


def test_mean_shift_finds_objects(device):
    objects = torch.tensor([[0.25, 0.25], [3.2, 0.2], [700.3, -0.3]]).repeat(100, 1)
    assert mean_shift((objects + 0.15 * torch.randn(300, 2)).to(device)).tolist() == [0, 1, 2] * 100


@given(st.integers(0, 30), st.integers(1, 9))
def test_fusion_is_the_product_of_gaussians(device, count, columns):
    values, sigmas = torch.randn(count, columns), torch.rand(count) + 0.01
    cluster = torch.randint(6, (count,)).unique(return_inverse=True)[1]
    means, fused = fuse(values.to(device), sigmas.to(device), cluster.to(device))
    assert means.shape == (len(cluster.unique()), columns)
    for k in range(len(means)):
        mean, variance = 0, 1e12
        for value, sigma in zip(values[cluster == k].double(), sigmas[cluster == k].tolist(), strict=True):
            gain = variance / (variance + sigma**2)  # a Kalman update
            mean, variance = mean + gain * (value - mean), gain * sigma**2
        torch.testing.assert_close(means[k].cpu(), mean.float())
        assert fused[k].item() == pytest.approx(math.sqrt(variance), rel=1e-5)


@pytest.mark.parametrize("count", [0, 7])
def test_fusion_gradients(device, count):
    values, sigmas = torch.randn(count, 5).double().to(device), torch.rand(count).double().to(device) + 0.3
    cluster = torch.arange(count, device=device) % 3
    assert torch.autograd.gradcheck(fuse, (values.requires_grad_(), sigmas.requires_grad_(), cluster))


def test_a_cluster_without_members(device):
    means, sigmas = fuse(torch.ones(4, 1).to(device), torch.ones(4).to(device), torch.ones(4).long().to(device))
    assert (means.tolist(), sigmas.tolist()) == ([[0], [1]], [math.inf, 0.5])


def test_bad_input_is_named():
    ones, zeros = torch.ones(2, 2), torch.zeros(2).long()
    for call, message in [
        (lambda: mean_shift(torch.ones(2, 3)), r"\(N, 2\)"),
        (lambda: mean_shift(torch.tensor([[0, 0], [math.nan, 0]])), "row 1 has a NaN"),
        (lambda: mean_shift(torch.tensor([[0, 0], [1e15, 0]])), "too many bins"),
        (lambda: mean_shift(ones, bin_size=0), "bin_size"),
        (lambda: fuse(ones, zeros, zeros), "sigmas must be positive"),
        (lambda: fuse(ones * math.nan, ones[0], zeros), "values must be finite"),
        (lambda: fuse(ones, ones[0], zeros - 1), "numbered from 0"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
