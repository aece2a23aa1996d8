"""Cuts clouds into groups and images into patches. Nothing here is learned."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from mmae3d._checks import check_finite, check_shape
from mmae3d.points import farthest_point_sample, gather_points, knn

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # ImageNet's, for red, green and blue


class Tokens(NamedTuple):
    """A batch cut into point groups and image patches, by `PiMAE.tokenize`. A missing modality's fields are None.

    Args:
        centers: (B, G, 3) the groups' centres, in metres.
        groups: (B, G, K, 3) offsets from the centres, nearest first.
        image: (B, 3, height, width) resized, from 0 to 1.
        patches: (B, P, patch_size² × 3) standardised, each flattened by row, column and channel.
        projection: (B, 3, 4) projection matrices for the resized image.

    Example:
        >>> centers, groups = group_points(torch.rand(1, 20, 3), groups=5, group_size=4)
        >>> Tokens(centers, groups, None, None, None).groups.shape
        torch.Size([1, 5, 4, 3])
    """

    centers: Tensor | None
    groups: Tensor | None
    image: Tensor | None
    patches: Tensor | None
    projection: Tensor | None


def group_points(
    points: Tensor, *, samples: int = 2048, groups: int = 128, group_size: int = 32
) -> tuple[Tensor, Tensor]:
    """Cut clouds into local groups by farthest point sampling and kNN, as PiMAE and Point-MAE do.

    A cloud with too few points repeats its point 0 as a centre, and the centre as a neighbour.

    Args:
        points: (B, N, 3).
        samples: how many points to sample first. Centres and neighbours are taken from these.
        groups: the number of centres.
        group_size: the number of neighbours of each centre, itself included.

    Returns:
        The centres (B, groups, 3), and their neighbours' offsets (B, groups, group_size, 3), nearest first.

    Example:
        >>> centers, offsets = group_points(torch.rand(2, 100, 3), groups=8, group_size=4)
        >>> centers.shape, offsets.shape
        (torch.Size([2, 8, 3]), torch.Size([2, 8, 4, 3]))
    """
    check_shape("points", points, "B", "N", 3)
    sampled = gather_points(points, farthest_point_sample(points, max(groups, min(samples, points.shape[1]))))
    centers = sampled[:, :groups]  # sampling the samples again would pick these very ones
    index = knn(centers, sampled[:, : points.shape[1]], group_size)
    return centers, gather_points(sampled, index.where(index >= 0, index[..., :1])) - centers[:, :, None]


def resize(images: Tensor, size: tuple[int, int]) -> Tensor:
    check_shape("images", images, "B", 3, "H", "W")
    if not images.is_floating_point():
        raise TypeError(f"images must be floats from 0 to 1, not {images.dtype}; divide by 255")
    images = images.float()
    if images.shape[2:] != size:
        images = F.interpolate(images, size, mode="bilinear", antialias=True)
    check_finite("images", images)
    if images.numel() and images.max() > 2:  # leaves room for the overshoot of augmentations
        raise ValueError(f"images must run from 0 to 1, but reach {images.max():.3g}; divide by 255")
    return images


def to_patches(images: Tensor, patch_size: int) -> Tensor:
    mean, std = images.new_tensor([MEAN, STD])[..., None, None]
    tiles = torch.addcmul(-mean / std, images, 1 / std).unflatten(3, (-1, patch_size)).unflatten(2, (-1, patch_size))
    return tiles.permute(0, 2, 4, 3, 5, 1).flatten(3).flatten(1, 2)


def to_image(patches: Tensor, size: tuple[int, int], patch_size: int) -> Tensor:
    """Undoes `to_patches`."""
    mean, std = patches.new_tensor([MEAN, STD])[..., None, None]
    tiles = patches.unflatten(2, (patch_size, patch_size, 3)).unflatten(1, (size[0] // patch_size, -1))
    return torch.addcmul(mean, tiles.permute(0, 5, 1, 3, 2, 4).reshape(len(patches), 3, *size), std)
