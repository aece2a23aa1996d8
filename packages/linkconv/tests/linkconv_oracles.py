"""Inputs for the tests, and the slow, obvious forms that the ops must equal."""

import torch
from torch.testing import assert_close

from linkconv import SparseTensor


def random_cells(count, shape=(9, 8, 7), clouds=2, seed=0):
    """Unique cells in random order."""
    places = torch.randperm(clouds * shape[0] * shape[1] * shape[2], generator=torch.Generator().manual_seed(seed))
    return torch.stack(torch.unravel_index(places[:count], (clouds, *shape)), dim=1)


def random_tensor(count, channels, device, *, shape=(9, 8, 7), bounded=True, seed=0, dtype=torch.float32):
    features = torch.randn(count, channels, generator=torch.Generator().manual_seed(seed), dtype=dtype)
    coords = random_cells(count, shape, seed=seed).to(device)
    return SparseTensor(features.to(device).requires_grad_(), coords, shape if bounded else None, 2)


def parameter(*shape, device, scale=1.0, dtype=torch.float32):
    return (scale * torch.randn(*shape, dtype=dtype)).to(device).requires_grad_()


def densify(features, x):
    """(B, C, X, Y, Z) in float64, without the package's own `to_dense`."""
    dense = features.new_zeros(x.batch_size, *x.shape, features.shape[1], dtype=torch.float64)
    return dense.index_put(tuple(x.coords.T), features.double()).movedim(4, 1)


def rows_at(dense, coords):
    return dense.movedim(1, 4)[tuple(coords.T)]


def pairwise_link(features, coords, frequencies, block_size=7, block_range=3, kernel="cos"):
    """LinK's definition, over all pairs, in float64."""
    f, cells = features.double(), coords[:, 1:]
    w = frequencies.double().repeat(f.shape[1] // len(frequencies), 1)
    hops = (cells // block_size)[None] - (cells // block_size)[:, None]
    near = ((hops >= -((block_range - 1) // 2)) & (hops <= block_range // 2)).all(2)
    near &= coords[None, :, 0] == coords[:, None, 0]
    share = near.double() / near.sum(1, keepdim=True)
    angles = (cells[None] - cells[:, None]).double() @ w.T
    out = (share[:, :, None] * f * (angles.sin() if kernel == "sin" else angles.cos())).sum(1)
    if kernel == "cos_x":
        moments = f * (cells.double() @ w.T)
        out = out + share @ moments - moments
    return out


def assert_near(actual, expected, tolerance=2e-5):
    """Equal to within `tolerance` of the largest expected value, or of 1."""
    scale = max(1.0, expected.abs().max().item()) if expected.numel() else 1.0
    assert_close(actual.double().cpu(), expected.double().cpu(), rtol=0, atol=tolerance * scale)


def assert_same_with_gradients(actual, expected, inputs, tolerance=2e-5):
    assert_near(actual, expected, tolerance)
    cotangent = torch.randn(actual.shape).to(actual)
    ours = torch.autograd.grad(actual, inputs, cotangent)
    for got, wanted in zip(ours, torch.autograd.grad(expected, inputs, cotangent.to(expected)), strict=True):
        assert_near(got, wanted, tolerance)
