"""A rectangular room, centred on the origin, and what stands in it."""

import math
from collections.abc import Callable
from random import Random
from typing import NamedTuple

from . import furniture
from .furniture import SIDES, Item

QUARTER_TURN = math.pi / 2
Maker = Callable[[Random], Item]


class Placed(NamedTuple):
    item: Item
    x: float
    y: float
    z: float
    yaw: float

    def beside(self, item: Item, ahead: float, left: float, turn: float = 0, z: float = 0) -> "Placed":
        cos, sin = math.cos(self.yaw), math.sin(self.yaw)
        return Placed(item, self.x + cos * ahead - sin * left, self.y + sin * ahead + cos * left, z, self.yaw + turn)

    def reach(self, direction: float) -> float:
        """How far the footprint extends from its centre in that direction."""
        length, width, _ = self.item.size
        return (length * abs(math.cos(direction - self.yaw)) + width * abs(math.sin(direction - self.yaw))) / 2

    def touches(self, other: "Placed") -> bool:
        if self.z >= other.z + other.item.size[2] or other.z >= self.z + self.item.size[2]:
            return False
        x, y = other.x - self.x, other.y - self.y
        axes = (self.yaw, self.yaw + QUARTER_TURN, other.yaw, other.yaw + QUARTER_TURN)
        return all(abs(x * math.cos(a) + y * math.sin(a)) < self.reach(a) + other.reach(a) for a in axes)


class Room:
    def __init__(self, rng: Random) -> None:
        furnish, shortest, longest = rng.choices(*zip(*_KINDS.items(), strict=True))[0]
        self.rng, self.height = rng, rng.uniform(2.5, 3)
        self.half_sizes = rng.uniform(shortest, longest) / 2, rng.uniform(shortest, longest) / 2
        self.placed: list[Placed] = []
        furnish(self)
        self._clutter()

    def shell(self) -> Placed:
        """The floor, the ceiling and the walls."""
        rng, (x, y), height = self.rng, self.half_sizes, self.height
        item = Item(None, 2 * x, 2 * y, height, furniture.paint(rng, rng.choice([0, 0, 3])))
        floor = rng.choice([furniture.wood(rng), furniture.cloth(rng), furniture.paint(rng, 2.5)])
        item.add(2 * x + 1, 2 * y + 1, -0.1, 0, finish=floor)
        item.add(2 * x + 1, 2 * y + 1, height, height + 0.1, finish=furniture.CHINA)
        for side in SIDES:
            item.add(0.1, 2 * y + 1, 0, height, x=side * (x + 0.05))
            item.add(2 * x + 1, 0.1, 0, height, y=side * (y + 0.05))
        return Placed(item, 0, 0, 0, 0)

    def is_free(self, new: Placed) -> bool:
        x, y = self.half_sizes
        inside = abs(new.x) + new.reach(0) <= x and abs(new.y) + new.reach(QUARTER_TURN) <= y
        return inside and not any(map(new.touches, self.placed))

    def stand(self, new: Placed) -> bool:
        """Adds it, unless it would touch a wall or another item."""
        if free := self.is_free(new):
            self.placed.append(new)
        return free

    def at_wall(self, make: Maker, z: float = 0) -> list[Placed]:
        """One item with its back to a wall, or none if no place is found."""
        item, rng = make(self.rng), self.rng
        for _ in range(12):
            wall = rng.randrange(4)
            back, along = self.half_sizes[wall % 2], self.half_sizes[1 - wall % 2] - item.size[1] / 2
            ahead = item.size[0] / 2 - back + rng.uniform(0.001, 0.08 if item.kind else 0.002)
            new = Placed(item, 0, 0, 0, wall * QUARTER_TURN).beside(item, ahead, rng.uniform(-along, along), z=z)
            if self.stand(new):
                return [new]
        return []

    def on_floor(self, make: Maker) -> list[Placed]:
        item, rng = make(self.rng), self.rng
        for _ in range(12):
            x, y = (rng.uniform(-1, 1) * (half - 1) for half in self.half_sizes)
            yaw = rng.randrange(4) * QUARTER_TURN if rng.random() < 0.6 else rng.uniform(0, math.tau)
            if self.stand(new := Placed(item, x, y, 0, yaw)):
                return [new]
        return []

    def seat(self, at: Placed, chair: Item, side: int, left: float) -> None:
        """A chair that faces the front (1) or the back (-1) of a table."""
        ahead = side * ((at.item.size[0] + chair.size[0]) / 2 + self.rng.uniform(0.04, 0.25))
        self.stand(at.beside(chair, ahead, left, math.pi * (side > 0) + self.rng.gauss(0, 0.25)))

    def sometimes(self, chances: dict[Maker, float]) -> None:
        for make, chance in chances.items():
            if self.rng.random() < chance:
                self.at_wall(make)

    def _clutter(self) -> None:
        rng = self.rng
        for top in [place for place in self.placed if place.item.kind in ("table", "desk", "dresser", "night_stand")]:
            length, width, height = top.item.size
            for _ in range(rng.randrange(4)):
                ahead, left = length * rng.uniform(-0.3, 0.3), width * rng.uniform(-0.3, 0.3)
                self.stand(top.beside(furniture.trinket(rng), ahead, left, rng.uniform(0, math.pi), height))
        self.sometimes({furniture.door: 1, furniture.lamp: 0.4})
        for _ in range(rng.randrange(1, 4)):
            self.at_wall(furniture.picture, rng.uniform(1.1, 1.6))
            rng.choice([self.at_wall, self.on_floor])(furniture.baggage)


def _desk(room: Room) -> None:
    for desk in room.at_wall(furniture.desk):
        room.seat(desk, furniture.chair(room.rng), 1, room.rng.uniform(-0.25, 0.25))


def _table(room: Room) -> None:
    chair = furniture.chair(room.rng)
    for table in room.on_floor(furniture.table):
        for side in SIDES:
            for left in (-0.36, 0.36) if table.item.size[1] > 1.3 else (0,):
                if room.rng.random() < 0.8:
                    room.seat(table, chair, side, left)


def _bedroom(room: Room) -> None:
    stand = furniture.night_stand(room.rng)
    for bed in room.at_wall(furniture.bed):
        for side in SIDES:
            left = side * ((bed.item.size[1] + stand.size[1]) / 2 + room.rng.uniform(0.02, 0.15))
            room.stand(bed.beside(stand, (stand.size[0] - bed.item.size[0]) / 2, left))
    if room.rng.random() < 0.35:
        _desk(room)
    room.sometimes({furniture.dresser: 0.95, furniture.bookshelf: 0.3, furniture.chair: 0.2, furniture.sofa: 0.15})


def _lounge(room: Room) -> None:
    for sofa in room.at_wall(furniture.sofa):
        room.stand(sofa.beside(furniture.coffee_table(room.rng), room.rng.uniform(1.15, 1.45), 0))
    room.sometimes({furniture.sofa: 0.6, furniture.bookshelf: 0.7, furniture.dresser: 0.4, furniture.chair: 0.6})


def _office(room: Room) -> None:
    for _ in range(room.rng.randrange(2, 4)):
        _desk(room)
    room.sometimes({furniture.bookshelf: 0.9, furniture.sofa: 0.25})


def _dining_room(room: Room) -> None:
    _table(room)
    room.sometimes({furniture.bookshelf: 0.5, furniture.dresser: 0.4, furniture.sofa: 0.3})


def _bathroom(room: Room) -> None:
    room.sometimes({furniture.bathtub: 0.9, furniture.toilet: 1, furniture.sink: 0.8})


# How a room is furnished and the limits of its sides in metres, and how often it is drawn.
_KINDS = {
    (_bedroom, 3.6, 5.2): 3,
    (_lounge, 3.8, 5.6): 2,
    (_office, 3.4, 5.2): 2,
    (_dining_room, 4.0, 5.8): 1.5,
    (_bathroom, 2.4, 3.3): 2,
}
