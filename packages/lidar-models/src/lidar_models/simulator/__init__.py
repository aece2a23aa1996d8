"""A ray-casting LiDAR simulator: labelled street scenes, in memory or in the official data set layouts."""

from .formats import FORMATS, simulate
from .kinds import KINDS
from .sensors import SENSORS, Sensor
from .sequence import Frame, simulate_sequence

__all__ = ["FORMATS", "KINDS", "SENSORS", "Frame", "Sensor", "simulate", "simulate_sequence"]
