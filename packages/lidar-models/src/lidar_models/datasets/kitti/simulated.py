"""The simulator's streets with the three classes of LaserNet's paper."""

from collections.abc import Sequence
from typing import ClassVar

from lidar_models.datasets.kitti.dataset import KITTI
from lidar_models.structures.boxes import Boxes


class SimulatedStreets(KITTI):
    """What `simulate --format kitti` writes. Buses, trailers and the like are `Misc` there, and so are ignored."""

    classes = ("vehicle", "pedestrian", "bike")
    type_labels: ClassVar[dict[str, int]] = {"Car": 0, "Van": 0, "Truck": 0, "Pedestrian": 1, "Cyclist": 2}
    headline = None

    def score(self, split: str, detections: Sequence[Boxes]) -> dict[str, float]:
        return {}
