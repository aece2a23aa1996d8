"""Small things that several test files use."""

import numpy as np
from torch import nn

from lidar_models.simulator import Sensor

TINY_SENSOR = Sensor(elevations=tuple(np.linspace(-22, 3, 16)), columns=240, max_range=40)
TINY = {"model.channels": 16, "model.voxel_size": 0.5, "steps": 4, "validations": 2, "optimizer.warmup_steps": 2}


class PointNetwork(nn.Module):
    """A user's own segmenter."""

    def __init__(self, classes=19, dropout=0.0):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Dropout(dropout), nn.Linear(16, classes))

    def forward(self, points, batch):
        return self.layers(points)


def first_scan(streets):
    return streets / "sequences/08/velodyne/000000.bin"
