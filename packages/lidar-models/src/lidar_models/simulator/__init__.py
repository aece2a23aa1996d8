"""A ray-casting simulator: LiDAR scans of streets and RGB-D views of rooms, in memory or in official layouts."""

from .formats import FORMATS, simulate
from .kinds import KINDS
from .rooms import View, simulate_room
from .sensors import SENSORS, Sensor
from .sequence import Frame, simulate_sequence

__all__ = ["FORMATS", "KINDS", "SENSORS", "Frame", "Sensor", "View", "simulate", "simulate_room", "simulate_sequence"]
