"""An endless street and its traffic, built piece by piece as the sensor comes near."""

import math
from itertools import chain, count
from random import Random
from typing import NamedTuple

import numpy as np

from . import bodies
from .block import Placed
from .bodies import Body, Mix
from .kinds import KIND_INDEX, KIND_TABLE
from .layout import build_block
from .road import CYCLE_LANE, FURNITURE_BAND, REACH, WALKING_BAND, Road

MAX_SWAY = math.radians(0.4)  # of the ego vehicle's pitch, and of its roll
EGO_ROOM = 3.0  # kept free ahead of and behind the sensor

VEHICLES = Mix((bodies.car, bodies.van, bodies.truck, bodies.bus, bodies.motorcyclist), (8, 1, 1.4, 1, 4))
CYCLISTS = Mix((bodies.bicyclist,), (1,))
WALKERS = Mix((bodies.person,), (1,))


class Lane(NamedTuple):
    """All in a lane move at one speed, and nothing else enters it, so nothing collides."""

    across: float
    speed: float
    mix: Mix
    gap: float  # the mean
    play: float  # how far its users stray sideways
    z: float = 0.0


class Piece(NamedTuple):
    """Bodies as arrays."""

    places: np.ndarray  # (B, 5): along at time 0, across, z, yaw, speed
    sizes: np.ndarray  # (B, 3)
    kinds: np.ndarray  # (B,)
    instances: np.ndarray  # (B,); 0 for bodies without a box
    part_counts: np.ndarray  # (B,)
    parts: np.ndarray  # (P, 12): see bodies.Part


class Street:
    def __init__(self, key: int, max_range: float) -> None:
        rng = Random(key)
        self.key, self.road = key, Road(rng)
        self.lanes = _lanes(self.road, rng)
        self.ego_lane = self.lanes[rng.randrange(self.road.lanes)]
        self.ego_start = rng.uniform(0, 3 * self.road.block_length)
        self.sway_phase = rng.uniform(0, math.tau)
        # On the inside of a bend, things are nearer than `along` says.
        self.view = max_range * (1 + self.road.curvature * REACH / 2) + 5
        self._instances = count(1)
        self._pieces: dict[tuple[int, int], Piece] = {}
        plain = Body("terrain", rng).add(2.1 * max_range, 2.1 * max_range, -1, -0.03)
        self._plain = self._pack([Placed(plain, self.ego_start, self.ego_lane.across, speed=self.ego_lane.speed)])

    def sensor_pose(self, time: float, height: float) -> np.ndarray:
        along = self.ego_start + self.ego_lane.speed * time
        position, heading = self.road.locate(np.array(along), np.array(self.ego_lane.across))
        pitch, roll = (MAX_SWAY * math.sin(rate * time + self.sway_phase * rate) for rate in (2, 3))
        pose = np.eye(4)
        pose[:3, :3] = rotation(2, heading) @ rotation(1, pitch) @ rotation(0, roll)
        pose[:3, 3] = position.real, position.imag, height
        return pose

    def around_sensor(self, time: float) -> Piece:
        """All bodies that may be in range. Times must not go back, since pieces left behind are dropped."""
        pieces = {}
        for track, speed in enumerate([0.0, *(lane.speed for lane in self.lanes)]):
            middle = self.ego_start + (self.ego_lane.speed - speed) * time
            first, last = (math.floor((middle + reach) / self.road.block_length) for reach in (-self.view, self.view))
            for index in range(first, last + 1):
                pieces[track, index] = self._pieces.get((track, index)) or self._build(track, index)
        self._pieces = pieces
        return Piece(*map(np.concatenate, zip(*pieces.values(), self._plain, strict=True)))

    def locate(self, places: np.ndarray, time: float) -> tuple[np.ndarray, np.ndarray]:
        """World positions (B, 3) and headings (B,) of the bodies' origins."""
        start, across, z, yaw, speed = places.T
        along = start + speed * time
        position, heading = self.road.locate(along, across)
        off_the_kerb = (speed != 0) & self.road.crosses_side_street(along, across)
        return np.column_stack([position.real, position.imag, np.where(off_the_kerb, 0, z)]), heading + yaw

    def _build(self, track: int, index: int) -> Piece:
        """Track 0 is all that stands still; the others are the lanes."""
        rng = Random(f"{self.key} {track} {index}")
        return self._pack(
            self._traffic(self.lanes[track - 1], rng, index) if track else build_block(self.road, rng, index)
        )

    def _traffic(self, lane: Lane, rng: Random, index: int) -> list[Placed]:
        placed: list[Placed] = []
        along, end = index * self.road.block_length, (index + 1) * self.road.block_length
        while True:
            body = lane.mix.draw(rng)
            reach, _ = self.road.footprint(body.length / 2 + 0.4 + 0.2 * abs(lane.speed), body.width / 2, lane.across)
            along += rng.expovariate(self.road.density / lane.gap) + reach
            if along + reach > end:
                return placed
            if lane is not self.ego_lane or abs(along - self.ego_start) > reach + EGO_ROOM:
                across = lane.across + rng.uniform(-1, 1) * lane.play * (body.width < 2.05)
                placed.append(Placed(body, along, across, lane.z, math.pi * (lane.speed < 0), lane.speed))
            along += reach

    def _pack(self, placed: list[Placed]) -> Piece:
        found = [item.body for item in placed]
        return Piece(
            np.array([item[1:] for item in placed]).reshape(-1, 5),
            np.array([(body.length, body.width, body.height) for body in found]).reshape(-1, 3),
            np.array([KIND_INDEX[body.kind] for body in found], np.int64),
            np.array([next(self._instances) if KIND_TABLE[body.kind].boxed else 0 for body in found], np.int64),
            np.array([len(body.parts) for body in found], np.int64),
            np.array(list(chain.from_iterable(body.parts for body in found))).reshape(-1, 12),
        )


def _lanes(road: Road, rng: Random) -> list[Lane]:
    """The right side's vehicle lanes come first."""
    lanes = []
    for side in (-1, 1):
        for lane in range(road.lanes):
            across = side * (lane + 0.5) * road.lane_width
            lanes.append(Lane(across, -side * rng.uniform(4, 13), VEHICLES, 16 * road.lanes, 0.35))
        lanes.append(Lane(side * (road.edge - CYCLE_LANE / 2 - 0.05), -side * rng.uniform(3, 6), CYCLISTS, 32, 0.04))
        walkway = side * (road.kerb[side] + FURNITURE_BAND + WALKING_BAND / 2)
        lanes.append(Lane(walkway, rng.choice([-1, 1]) * rng.uniform(0.9, 1.6), WALKERS, 20, 0.1, road.kerb_height))
    return lanes


def rotation(axis: int, angle: float | np.ndarray) -> np.ndarray:
    """(..., 3, 3): counter-clockwise about x (0), y (1) or z (2)."""
    first, second = (axis + 1) % 3, (axis + 2) % 3
    matrix = np.zeros((*np.shape(angle), 3, 3))
    matrix[..., axis, axis] = 1
    matrix[..., first, first] = matrix[..., second, second] = np.cos(angle)
    matrix[..., second, first] = np.sin(angle)
    matrix[..., first, second] = -matrix[..., second, first]
    return matrix
