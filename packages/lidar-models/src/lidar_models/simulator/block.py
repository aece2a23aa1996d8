"""A stretch of street under construction: lays ground, and stands bodies where nothing else is."""

import math
from random import Random
from typing import NamedTuple

from .bodies import Body
from .road import Road

CLEARANCE = 0.1  # kept free around every body
TILE_LENGTH, TILE_WIDTH = 5.0, 14.0  # straight tiles of this size follow a bend closely enough

Span = tuple[float, float]
Volume = tuple[float, float, float, float, float, float]  # from and to: along, across, up


class Placed(NamedTuple):
    body: Body
    along: float  # at time 0
    across: float
    z: float = 0.0
    yaw: float = 0.0  # from the road's heading
    speed: float = 0.0  # along the road


class Block:
    """One side of the street between two values of `along`. Here `across` is the distance from the centre line."""

    def __init__(self, road: Road, rng: Random, along: Span, side: int) -> None:
        self.road, self.rng, self.along, self.side = road, rng, along, side
        self.plot = along  # new bodies must lie within this part of the block
        self.placed: list[Placed] = []
        self._taken: list[Volume] = []

    def reserve(self, along: Span, across: Span, top: float) -> None:
        self._taken.append((*along, *across, -1, top))

    def lay(self, kind: str, along: Span, across: Span, top: float, *, free_path: float = 0, tint: float = 0) -> None:
        """A slab that follows the road: ground, or with some height a fence or a hedge."""
        rows, columns = _cut(along, TILE_LENGTH), _cut(across, TILE_WIDTH)
        tint += self.road.ground_tint + self.rng.uniform(-0.02, 0.02)
        for middle, length in rows:
            for offset, width in columns:
                stretch = max(self.road.stretch(middle, self.side * (offset + edge * width)) for edge in (-0.5, 0.5))
                tile = Body(kind, self.rng)
                tile.tint = tint
                tile.add(length * stretch + 0.02, width + 0.02, -0.05, top, free_path=free_path)
                self.placed.append(Placed(tile, middle, self.side * offset))

    def stand(self, body: Body, along: float, across: float, z: float, yaw: float = 0) -> None:
        """Adds the body, unless it would touch another or leave the plot. Yaw 0 is with the traffic on this side."""
        cos, sin = abs(math.cos(yaw)), abs(math.sin(yaw))
        volumes = []
        for half_length, half_width, bottom, top in _tiers(body):
            reach, spread = self.road.footprint(
                cos * half_length + sin * half_width + CLEARANCE,
                sin * half_length + cos * half_width + CLEARANCE,
                across,
            )
            volumes.append((along - reach, along + reach, across - spread, across + spread, z + bottom, z + top))
        if all(map(self._is_free, volumes)):
            self._taken += volumes
            self.placed.append(Placed(body, along, self.side * across, z, yaw + math.pi * (self.side > 0)))

    def _is_free(self, volume: Volume) -> bool:
        start, end, near, far, bottom, top = volume
        if start < self.plot[0] or end > self.plot[1]:
            return False
        rivals = (other for other in self._taken if start < other[1] and other[0] < end)
        return not any(near < other[3] and other[2] < far and bottom < other[5] and other[4] < top for other in rivals)


def _cut(span: Span, longest: float) -> list[tuple[float, float]]:
    """The middles and lengths of equal pieces."""
    count = math.ceil((span[1] - span[0]) / longest)
    length = (span[1] - span[0]) / max(count, 1)
    return [(span[0] + (index + 0.5) * length, length) for index in range(count)]


def _tiers(body: Body) -> list[tuple[float, float, float, float]]:
    """Half length, half width, bottom and top of the room a body needs. Crowns and lamps may overhang others."""
    if body.kind not in ("trunk", "pole"):
        return [(body.length / 2, body.width / 2, 0, body.height)]
    stem, head = body.parts[0], body.parts[1:]
    underside = min(part[2] - part[5] for part in head) - 2 * CLEARANCE
    return [(stem[3], stem[4], 0, underside), (body.length / 2, body.width / 2, underside, body.height)]
