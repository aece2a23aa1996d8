"""The simulator's streets with the three classes of LaserNet's paper."""

from collections.abc import Sequence
from typing import ClassVar

from lidar_models.datasets.kitti.dataset import KITTI
from lidar_models.structures.boxes import Boxes


class SimulatedStreets(KITTI):
    """Simulated streets in KITTI's layout. Buses, trailers and the like are `Misc` there, and so are ignored.

    Args:
        root: the folder that `simulate --format kitti` wrote.

    Example:
        >>> SimulatedStreets.classes
        ('vehicle', 'pedestrian', 'bike')
    """

    classes = ("vehicle", "pedestrian", "bike")
    type_labels: ClassVar[dict[str, int]] = {"Car": 0, "Van": 0, "Truck": 0, "Pedestrian": 1, "Cyclist": 2}
    headline = None

    def score(self, split: str, detections: Sequence[Boxes]) -> dict[str, float]:
        return {}
