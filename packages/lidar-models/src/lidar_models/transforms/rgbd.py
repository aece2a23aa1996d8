"""From an RGB-D frame to tensors of fixed sizes. The projection follows every change to the points and the image."""

from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from lidar_models.structures.images import RGBD
from lidar_models.transforms.augmentation import Augmentation
from lidar_models.transforms.channels import XYZ
from lidar_models.transforms.images import resized
from mmae3d import resize_projection


class Pair(NamedTuple):
    """Points with their image, and the projection between them. A batch of them has one more axis in front."""

    points: Tensor  # (N, 3)
    image: Tensor  # (3, H, W) from 0 to 1
    projection: Tensor  # (3, 4)


def fitted(frame: RGBD, points: int, size: tuple[int, int], random: np.random.Generator, least_crop: float = 1) -> Pair:
    """Sample `points` points, and resize the image, or a random crop of it, to `size` (height, width)."""
    if not len(frame.xyz):
        raise ValueError("an RGB-D frame has no depth readings")
    rows = np.resize(random.choice(len(frame.xyz), min(points, len(frame.xyz)), replace=False), points)
    whole = np.array(frame.image.shape[:2])
    height, width = sides = np.ceil(whole * random.uniform(least_crop, 1)).astype(int).tolist()
    top, left = random.integers(whole - sides + 1).tolist()
    pixels = resized(Image.fromarray(frame.image[top : top + height, left : left + width]), size)
    shifted = torch.from_numpy(frame.projection - np.outer([left, top, 0], frame.projection[2])).float()
    return Pair(torch.from_numpy(frame.xyz[rows]).float(), pixels, resize_projection(shifted, (height, width), size))


def augmented(pair: Pair, augmentation: Augmentation, random: np.random.Generator) -> Pair:
    """The points move. With `color`, the image may be mirrored, and its channels change places and contrast."""
    moved = augmentation(torch.cat([torch.eye(4, 3), pair.points]), random, XYZ)  # the first four rows show the motion
    motion = torch.eye(4)
    motion[:3, :3], motion[:3, 3] = (moved[:3] - moved[3]).T, moved[3]
    image, projection = pair.image, pair.projection @ motion.inverse()
    if augmentation.color:
        ends = torch.from_numpy(random.uniform(0, 0.3, (2, 3, 1, 1))).float()
        image = ends[0] + image[random.permutation(3)] * (1 - ends[0] - ends[1])
        if random.random() < 0.5:
            image, projection[0] = image.flip(2), (image.shape[2] - 1) * projection[2] - projection[0]
    return Pair(moved[4:], image, projection)
