"""Data augmentation of a cloud: random changes that keep its rows."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field, PositiveFloat
from torch import Tensor

from lidar_models.structures.boxes import Boxes
from lidar_models.support.settings import Settings
from lidar_models.transforms.channels import COLORS, INTENSITY, XYZ, Bounds, clipped, columns, moved, rotation

MAX_NOISE_CELLS = 2**26


class Augmentation(Settings):
    """The settings of a cloud's data augmentation, whose steps come in this order. Calling it applies them.

    Args:
        rotate: whether to rotate about z.
        max_turn: of that rotation, in degrees either way.
        rotate_probability: of that rotation, and of each tilt.
        tilt: the largest rotation about x and about y, in degrees.
        scale: the range of a uniform factor.
        flip: mirror x and y, or one alone, each with probability ½.
        shift: the standard deviation of a translation along each axis, in metres.
        intensity_gain: the intensities' factor is uniform within 1 ± this.
        jitter: the standard deviation of each coordinate's own noise, which is cut off at 4 times that.
        elastic: the grid pitch in metres, and the strength, of each elastic distortion.
        color: whether to add auto-contrast, a tint and noise to the colours.

    Example:
        >>> Augmentation(max_turn=45, flip="y")(torch.rand(100, 4), np.random.default_rng(0)).shape
        torch.Size([100, 4])
    """

    rotate: bool = True
    max_turn: float = Field(default=180.0, gt=0, le=180)
    rotate_probability: float = Field(default=1.0, ge=0, le=1)
    tilt: float = Field(default=0.0, ge=0)
    scale: tuple[PositiveFloat, PositiveFloat] = (0.95, 1.05)
    flip: bool | Literal["x", "y"] = True
    shift: float = Field(default=0.0, ge=0)
    intensity_gain: float = Field(default=0.0, ge=0, lt=1)
    jitter: float = Field(default=0.0, ge=0)
    elastic: tuple[tuple[PositiveFloat, PositiveFloat], ...] = ()
    color: bool = False

    def __call__(
        self, points: Tensor, random: np.random.Generator, channels: Sequence[str] = XYZ + INTENSITY,
        clip: Bounds | None = None,
    ) -> Tensor:  # fmt: skip
        return self.with_boxes(points, Boxes.concatenate([]), random, channels, clip)[0]

    def with_boxes(
        self, points: Tensor, objects: Boxes, random: np.random.Generator, channels: Sequence[str] = XYZ + INTENSITY,
        clip: Bounds | None = None,
    ) -> tuple[Tensor, Boxes]:  # fmt: skip
        """Boxes follow the turn, the scale, the mirrors and the shift. `clip` applies right after the turn."""
        turn = self._turn(random)
        if clip is not None:
            points, objects, turn = clipped(moved(points, channels, turn), clip), objects.moved(turn), np.eye(3)
        scale = random.uniform(min(self.scale), max(self.scale))
        if self.flip:
            signs = [*random.choice([-1, 1], 2), 1]
            turn = turn * np.where([self.flip != "y", self.flip != "x", False], signs, 1)
        gain, shift = random.uniform(1 - self.intensity_gain, 1 + self.intensity_gain), random.normal(0, self.shift, 3)
        points = moved(points, channels, turn, scale, shift)
        points[:, columns(channels, INTENSITY)] *= gain
        if self.jitter:
            points[:, :3] += _normal(random, len(points), 3).clamp_(-4, 4) * self.jitter
        if self.elastic and len(points) and random.random() < 0.95:
            for pitch, strength in self.elastic:
                points[:, :3] += _smooth_noise(points[:, :3], pitch, random) * strength
        if self.color and len(points) and COLORS[0] in channels:
            points[:, columns(channels, COLORS)] = _recolored(points[:, columns(channels, COLORS)], random)
        return points, objects.moved(turn, scale, shift)

    def _turn(self, random: np.random.Generator) -> np.ndarray:
        turn, tilt = np.eye(3), math.radians(self.tilt)
        yaw = math.radians(self.max_turn) * self.rotate
        yaws = (0, 2 * yaw) if yaw == math.pi else (-yaw, yaw)
        for axis, (low, high) in (2, yaws), (0, (-tilt, tilt)), (1, (-tilt, tilt)):
            if high and (self.rotate_probability == 1 or random.random() < self.rotate_probability):
                turn = turn @ rotation(axis, random.uniform(low, high))
        return turn


def _normal(random: np.random.Generator, *shape: int) -> Tensor:
    return torch.from_numpy(random.standard_normal(shape, np.float32))


def _smooth_noise(xyz: Tensor, pitch: float, random: np.random.Generator) -> Tensor:
    """(N, 3): normal noise on a grid, box-blurred twice and interpolated at the points."""
    places = (xyz - xyz.amin(0)) / pitch + 1
    size = places.amax(0).floor() + 2
    if size.prod() > MAX_NOISE_CELLS:
        raise ValueError(f"an elastic pitch of {pitch} m is too fine for a cloud {size.max() * pitch:.0f} m across")
    noise = _normal(random, 1, 3, *size.int().tolist()[::-1])
    for _ in range(2):
        noise = F.avg_pool3d(F.pad(noise, [1] * 6), 3, stride=1)
    return F.grid_sample(noise, (2 * places / (size - 1) - 1)[None, None, None], align_corners=True)[0, :, 0, 0].T


def _recolored(colors: Tensor, random: np.random.Generator) -> Tensor:
    """Auto-contrast, a tint and noise, each by chance, on colours from 0 to 1."""
    if random.random() < 0.2:
        low, high = colors.aminmax(dim=0)
        colors = colors.lerp(torch.where(high > low, (colors - low) / (high - low), colors), random.random())
    if random.random() < 0.95:
        colors = (colors + colors.new_tensor(random.uniform(-0.05, 0.05, 3))).clamp_(0, 1)
    if random.random() < 0.95:
        colors = (colors + 0.05 * _normal(random, *colors.shape)).clamp_(0, 1)
    return colors
