"""A folder of the user's own clouds, with labels or boxes."""

from lidar_models.datasets.own.scans import OwnScans
from lidar_models.datasets.own.scenes import OwnScenes
from lidar_models.datasets.own.settings import OwnData

__all__ = ["OwnData", "OwnScans", "OwnScenes"]
