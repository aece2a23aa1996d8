"""From an image to a network's input, with the map from its pixels to the input's."""

from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from pydantic import Field, PositiveInt
from torch import Tensor

from lidar_models.support.settings import Settings


class Framed(NamedTuple):
    """A network's input image, and where the original's pixels went in it."""

    image: Tensor  # (3, height, width) from 0 to 1
    scale: np.ndarray  # (2,) a place (x, y) in the image is `place * scale + shift` in the input, as shares of it
    shift: np.ndarray

    def rectangles(self, boxes: np.ndarray) -> np.ndarray:
        """Left, top, right and bottom (M, 4) as shares of the input, and cut to it."""
        return np.sort(boxes.reshape(-1, 2, 2) * self.scale + self.shift, axis=1).clip(0, 1).reshape(-1, 4)


def framed(image: np.ndarray, size: tuple[int, int], zoom: float = 1, offset: tuple[float, float] = (0, 0)) -> Framed:
    """Crop and resize to `size` (height, width). The crop is 1 / `zoom` of each side, `offset` from the middle."""
    sides = np.array(image.shape[1::-1])
    low = np.rint(sides * (0.5 + np.array(offset) - 0.5 / zoom))
    extent = np.maximum(np.rint(sides / zoom), 1)
    window = Image.fromarray(image).crop((*low.tolist(), *(low + extent).tolist()))
    return Framed(resized(window, size), 1 / extent, -low / extent)


def resized(image: Image.Image, size: tuple[int, int]) -> Tensor:
    """(3, height, width) from 0 to 1."""
    return torch.from_numpy(np.array(image.resize(size[::-1], Image.Resampling.BILINEAR))).permute(2, 0, 1) / 255


class ImageAugmentation(Settings):
    """The settings of an image's data augmentation. Calling it applies them."""

    flip: bool = True  # left and right, with probability ½
    zoom: float = Field(default=0.0, ge=0, lt=1)  # the factor is uniform within 1 ± this
    shift: float = Field(default=0.0, ge=0, le=0.5)  # the largest, as a share of each side
    color: float = Field(default=0.0, ge=0, lt=1)  # each channel's gain is uniform within 1 ± this
    short_sides: tuple[PositiveInt, PositiveInt] | None = None  # DETR's input has any between these

    def __call__(self, image: np.ndarray, size: tuple[int, int], random: np.random.Generator) -> Framed:
        across, down = random.uniform(-self.shift, self.shift, 2)
        pixels, scale, shift = framed(image, size, random.uniform(1 - self.zoom, 1 + self.zoom), (across, down))
        gains = torch.from_numpy(random.uniform(1 - self.color, 1 + self.color, (3, 1, 1))).float()
        pixels = (pixels * gains).clamp_(max=1)
        if self.flip and random.random() < 0.5:
            return Framed(pixels.flip(2), scale * [-1, 1], shift * [-1, 1] + [1, 0])
        return Framed(pixels, scale, shift)
