"""A picture with the cloud that the same camera measured."""

from typing import NamedTuple

import numpy as np


class RGBD(NamedTuple):
    xyz: np.ndarray  # (N, 3) float32 and finite, in metres from the camera: x right, y forward, z up
    image: np.ndarray  # (H, W, 3) uint8 red, green and blue
    projection: np.ndarray  # (3, 4) from (x, y, z, 1) to depth × (column, row, 1); pixels' centres are whole, from 0
