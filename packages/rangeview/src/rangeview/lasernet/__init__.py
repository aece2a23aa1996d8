"""LaserNet: a detector that predicts a distribution over boxes at every point of a range image."""

from rangeview.lasernet.laplace import calibration_values, laplace_kl, laplace_nll
from rangeview.lasernet.model import Detections, LaserNet, LaserNetOutput
from rangeview.lasernet.network import AggregationNetwork

__all__ = [
    "AggregationNetwork",
    "Detections",
    "LaserNet",
    "LaserNetOutput",
    "calibration_values",
    "laplace_kl",
    "laplace_nll",
]
