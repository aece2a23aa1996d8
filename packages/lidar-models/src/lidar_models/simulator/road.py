"""A street's course and cross-section.

Road coordinates are `along` the street and `across` it, positive to the left. Traffic keeps right.
"""

import math
from random import Random

import numpy as np

CYCLE_LANE = 1.4
FURNITURE_BAND = 1.25  # the sidewalk's kerb side, for poles, signs and bicycles
WALKING_BAND = 1.0
SIDE_STREET = 13.0  # with both of its sidewalks
REACH = 38.0  # how far from the centre line things stand


class Road:
    """The centre line is a sine wave, so a street can be of any length and never meets itself."""

    def __init__(self, rng: Random) -> None:
        self.curvature = rng.choice([0, 1, 1]) / rng.uniform(110, 300)  # the greatest
        self.bend_length, self.phase, self.bearing = rng.uniform(35, 70), *(rng.uniform(0, math.tau) for _ in range(2))

        self.lanes, self.lane_width = rng.choice([1, 1, 1, 2]), rng.uniform(3.2, 3.7)  # in each direction
        self.edge = self.lanes * self.lane_width + CYCLE_LANE
        self.kerb_height = rng.uniform(0.1, 0.18)
        # By side (1 left, -1 right): where the sidewalk starts, past any strip of bays and verges, and where it ends.
        bare_side = rng.choice([-1, 0, 1])
        self.kerb = {side: self.edge + (side != bare_side) * rng.uniform(2.3, 2.8) for side in (-1, 1)}
        self.frontage = {side: kerb + rng.uniform(2.4, 4) for side, kerb in self.kerb.items()}

        self.block_length = rng.uniform(50, 75)
        self.blocks_per_crossing = rng.choice([1, 2, 3])
        self.crossing_sides = rng.choice([(), (-1,), (1,), (-1, 1), (-1, 1)])

        self.density = rng.uniform(0.6, 1.4)
        self.urbanity = rng.random()  # 0: gardens and parks; 1: terraces and yards
        self.ground_tint = rng.uniform(-0.07, 0.05)

    def locate(self, along: np.ndarray, across: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """World positions, as x + iy, and the road's heading there."""
        angle, steepest = along / self.bend_length + self.phase, self.curvature * self.bend_length
        heading = np.arctan(steepest * np.cos(angle)) + self.bearing
        center = (along + 1j * steepest * self.bend_length * np.sin(angle)) * np.exp(1j * self.bearing)
        return center + 1j * across * np.exp(1j * heading), heading

    def stretch(self, along: float, across: float) -> float:
        """Metres on the ground per unit of `along`."""
        angle = along / self.bend_length + self.phase
        squared = 1 + (self.curvature * self.bend_length * math.cos(angle)) ** 2
        return math.sqrt(squared) + across * self.curvature * math.sin(angle) / squared

    def footprint(self, half_length: float, half_width: float, across: float) -> tuple[float, float]:
        """Half extents in road coordinates that hold a straight rectangle, wherever the road bends."""
        scale = 1 / (1 - self.curvature * (abs(across) + half_width))
        return half_length * scale, half_width + half_length**2 * self.curvature * scale / 2

    def crosses_side_street(self, along: np.ndarray, across: np.ndarray) -> np.ndarray:
        offset = along % (self.block_length * self.blocks_per_crossing)
        return np.isin(np.sign(across), self.crossing_sides) & (offset > 2.5) & (offset < SIDE_STREET - 2.5)
