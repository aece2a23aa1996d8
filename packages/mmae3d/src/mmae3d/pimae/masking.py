"""Chooses what to hide. A mask is True where a token is hidden, and hides equally many in every sample."""

import math

import torch
from torch import Tensor

STRATEGIES = ("complement", "uniform", "random")


def masked_groups(groups: int, ratio: float) -> int:
    return math.floor(round(groups * ratio, 9))


def masked_patches(patches: int, ratio: float, strategy: str) -> int:
    """The authors round the two ways."""
    return (math.ceil if strategy == "random" else math.floor)(round(patches * ratio, 9))


def mask_groups(centers: Tensor, count: int, block: bool, generator: torch.Generator | None) -> Tensor:
    """Hides `count` groups: any, or with `block` those nearest to a random one."""
    rank = noise(centers.shape[:2], centers.device, generator)
    if block:
        seed = centers.gather(1, rank.argmin(1)[:, None, None].expand(-1, 1, 3))
        rank = (centers - seed).square().sum(2)
    return lowest(rank, count)


def patch_hits(center_patches: Tensor, point_mask: Tensor, patches: int) -> Tensor:
    """`(B, patches)`: 1 under a hidden centre, −1 under visible centres alone, and otherwise 0."""
    hits = center_patches.new_zeros(len(point_mask), patches + 1)  # column 0 takes the centres outside the image
    return hits.scatter_reduce(1, center_patches + 1, point_mask * 2 - 1, "amax", include_self=False)[:, 1:]


def noise(shape: tuple[int, ...], device: torch.device, generator: torch.Generator | None) -> Tensor:
    """From 0 to 0.5: enough to break ties between whole numbers, too little to reorder them."""
    return torch.rand(shape, generator=generator, device=generator.device if generator else device).to(device) / 2


def lowest(rank: Tensor, count: int) -> Tensor:
    return torch.zeros_like(rank, dtype=torch.bool).scatter(1, rank.argsort(dim=1, stable=True)[:, :count], True)


def split(mask: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The places of the visible tokens and of the `count` hidden ones, each rising."""
    if (mask.sum(1) != count).any():
        raise ValueError(f"a mask of {mask.shape[1]} tokens must hide {count}, not {mask.sum(1).tolist()}")
    order = mask.byte().argsort(dim=1, stable=True)
    return order[:, : mask.shape[1] - count], order[:, mask.shape[1] - count :]
