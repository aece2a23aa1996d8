"""Furniture and clutter, each a few solids of random proportions. An item faces +x and stands on z = 0."""

from colorsys import hsv_to_rgb
from itertools import product
from random import Random

from lidar_models.simulator.raycast import BOX, CYLINDER, ELLIPSOID

# Red, green and blue from 0 to 1; the texture's cells per metre along x, y and z; its contrast; its share of hue.
Finish = tuple[float, ...]
SIDES = (-1, 1)


def wood(rng: Random) -> Finish:
    return *hsv_to_rgb(rng.uniform(0.04, 0.11), rng.uniform(0.3, 0.7), rng.uniform(0.3, 0.85)), 12, 1.5, 12, 0.14, 0


def cloth(rng: Random) -> Finish:
    cells = rng.uniform(4, 20)
    color = hsv_to_rgb(rng.random(), rng.uniform(0.1, 0.7), rng.uniform(0.25, 0.9))
    return *color, cells, rng.choice([0, cells]), cells, rng.uniform(0.05, 0.25), 0.3


def paint(rng: Random, cells: float = 0) -> Finish:
    return *hsv_to_rgb(rng.random(), rng.uniform(0, 0.25), rng.uniform(0.7, 0.95)), cells, cells, cells, 0.08, 0


CHINA, METAL, BOOKS = (0.95, 0.95, 0.93, *[0] * 5), (0.2, 0.2, 0.22, *[0] * 5), (0.5, 0.42, 0.4, 0, 22, 0, 0.8, 0.7)


class Item:
    """Parts that fill a box of the given size. `kind` is a class of SUN RGB-D's, or None for what has no label."""

    def __init__(self, kind: str | None, length: float, width: float, height: float, finish: Finish) -> None:
        self.kind, self.size, self.finish = kind, (length, width, height), finish
        self.parts: list[tuple[float, ...]] = []  # centre (3), half size (3), shape and finish (8)

    def add(
        self,
        length: float,
        width: float,
        bottom: float,
        top: float,
        *,
        x: float = 0,
        y: float = 0,
        shape: int = BOX,
        finish: Finish | None = None,
    ) -> "Item":
        extent = (x, y, (top + bottom) / 2, length / 2, width / 2, (top - bottom) / 2)
        self.parts.append((*extent, shape, *(finish or self.finish)))
        return self

    def add_legs(self, thickness: float, top: float, finish: Finish | None = None) -> "Item":
        x, y = (side / 2 - thickness for side in self.size[:2])
        for front, left in product(SIDES, SIDES):
            self.add(thickness, thickness, 0, top, x=front * x, y=left * y, finish=finish)
        return self

    def add_back(self, thickness: float, bottom: float, finish: Finish | None = None) -> "Item":
        length, width, height = self.size
        return self.add(thickness, width, bottom, height, x=(thickness - length) / 2, finish=finish)

    def add_sides(self, thickness: float, bottom: float, top: float) -> "Item":
        for side in SIDES:
            self.add(self.size[0], thickness, bottom, top, y=side * (self.size[1] - thickness) / 2)
        return self


def _size(rng: Random, *typical: float, spread: float = 0.15) -> list[float]:
    return [side * rng.uniform(1 - spread, 1 + spread) for side in typical]


def bed(rng: Random) -> Item:
    length, width, top = rng.uniform(1.95, 2.25), rng.uniform(1.05, 1.95), rng.uniform(0.45, 0.65)
    item = Item("bed", length, width, top + rng.uniform(0.2, 0.6), wood(rng)).add_back(0.07, 0)
    item.add(length, width - 0.06, 0.08, 0.3).add(length - 0.06, width, 0.25, top, finish=cloth(rng))
    pillow = paint(rng)
    for y in (-width / 4, width / 4) if width > 1.35 else (0,):
        item.add(0.45, 0.64, top - 0.06, top + 0.18, x=0.32 - length / 2, y=y, shape=ELLIPSOID, finish=pillow)
    return item


def table(rng: Random) -> Item:
    length, width = _size(rng, 0.85, 1.4, spread=0.25)
    height = rng.uniform(0.7, 0.78)
    if rng.random() < 0.25:
        item = Item("table", length + 0.2, length + 0.2, height, wood(rng))
        item.add(length + 0.2, length + 0.2, height - 0.04, height, shape=CYLINDER)
        return item.add(0.12, 0.12, 0, height - 0.04, shape=CYLINDER).add(0.5, 0.5, 0, 0.04, shape=CYLINDER)
    item = Item("table", length, width, height, wood(rng))
    return item.add(length, width, height - 0.05, height).add_legs(0.06, height - 0.05)


def coffee_table(rng: Random) -> Item:
    length, width, height = _size(rng, 0.6, 1.05, 0.45)
    item = Item("table", length, width, height, wood(rng))
    return item.add(length, width, height - 0.05, height).add_legs(0.05, height - 0.05)


def sofa(rng: Random) -> Item:
    (length, height), width, seat = _size(rng, 0.92, 0.85, spread=0.1), rng.uniform(1.45, 2.3), rng.uniform(0.4, 0.48)
    item = Item("sofa", length, width, height, cloth(rng)).add_back(0.25, 0.04).add_sides(0.18, 0.04, seat + 0.18)
    item.add(length - 0.04, width - 0.1, 0.04, seat - 0.12)
    count = round(width / 0.75)
    for index in range(count):
        y = (index + 0.5 - count / 2) * (width - 0.36) / count
        item.add(length - 0.2, (width - 0.36) / count - 0.02, seat - 0.12, seat, x=0.1, y=y)
    return item


def chair(rng: Random) -> Item:
    (length, width, height), seat = _size(rng, 0.56, 0.53, 0.86, spread=0.12), rng.uniform(0.42, 0.48)
    item = Item("chair", length, width, height, rng.choice([wood, cloth])(rng)).add(length, width, seat - 0.06, seat)
    item.add_back(0.06, seat)
    if rng.random() < 0.3:
        item.add_sides(0.05, seat + 0.16, seat + 0.2).add(0.07, 0.07, 0, seat - 0.06, shape=CYLINDER, finish=METAL)
        return item.add(length, 0.06, 0, 0.08, finish=METAL).add(0.06, width, 0, 0.08, finish=METAL)
    return item.add_legs(0.04, seat - 0.06, rng.choice([None, METAL]))


def toilet(rng: Random) -> Item:
    length, width, height = _size(rng, 0.7, 0.45, 0.77, spread=0.1)
    item = Item("toilet", length, width, height, CHINA).add_back(0.2, 0.36)
    item.add(length * 0.7, width * 0.5, 0, 0.36, x=-0.05, shape=CYLINDER)
    item.add(length - 0.2, width * 0.84, 0.14, 0.42, x=0.1, shape=ELLIPSOID)
    return item.add(length - 0.2, width * 0.86, 0.33, 0.43, x=0.1, shape=CYLINDER)


def desk(rng: Random) -> Item:
    (length, width), height = _size(rng, 0.68, 1.35), rng.uniform(0.72, 0.78)
    item = Item("desk", length, width, height, rng.choice([wood, paint])(rng)).add(length, width, height - 0.04, height)
    item.add_sides(0.03, 0, height - 0.04).add_back(0.02, 0.3)
    return item.add(length - 0.04, 0.4, 0.05, height - 0.04, y=rng.choice(SIDES) * (width / 2 - 0.22))


def _chest(rng: Random, kind: str, length: float, width: float, height: float) -> Item:
    item = Item(kind, length, width, height, rng.choice([wood, wood, paint])(rng))
    item.add(length - 0.05, width - 0.03, 0, height - 0.03, x=-0.025).add(length, width, height - 0.03, height)
    drawers = round(height / 0.26)
    pitch = (height - 0.1) / drawers
    for bottom in (0.07 + drawer * pitch for drawer in range(drawers)):
        item.add(0.03, width - 0.1, bottom, bottom + pitch - 0.03, x=length / 2 - 0.035)
        item.add(0.02, 0.14, bottom + 0.09, bottom + 0.12, x=length / 2 - 0.01, finish=METAL)
    return item


def dresser(rng: Random) -> Item:
    return _chest(rng, "dresser", *_size(rng, 0.52, 1.1, 1.08, spread=0.22))


def night_stand(rng: Random) -> Item:
    return _chest(rng, "night_stand", *_size(rng, 0.47, 0.55, 0.63))


def bookshelf(rng: Random) -> Item:
    length, width, height = _size(rng, 0.37, 1.05, 1.72, spread=0.2)
    item = Item("bookshelf", length, width, height, wood(rng)).add_back(0.02, 0).add_sides(0.03, 0, height)
    shelves = round(height / 0.37)
    for z in (shelf * (height - 0.03) / shelves for shelf in range(shelves)):
        row = (width - 0.06) * rng.uniform(0.3, 1)
        item.add(length, width, z, z + 0.03)
        item.add(length * 0.6, row, z, z + rng.uniform(0.2, 0.3), y=(width - 0.06 - row) / 2, finish=BOOKS)
    return item.add(length, width, height - 0.03, height)


def bathtub(rng: Random) -> Item:
    length, width, height = _size(rng, 0.77, 1.5, 0.5, spread=0.12)
    item = Item("bathtub", length, width, height, CHINA).add_back(0.08, 0).add_sides(0.1, 0, height)
    return item.add(0.08, width, 0, height, x=length / 2 - 0.04).add(length, width, 0, 0.1)


def trinket(rng: Random) -> Item:
    """Something small, for a table's top."""
    length, width, height = _size(rng, 0.16, 0.2, 0.18, spread=0.7)
    shape = rng.choice([BOX, BOX, CYLINDER, ELLIPSOID])
    return Item(None, length, width, height, cloth(rng)).add(length, width, 0, height, shape=shape)


def baggage(rng: Random) -> Item:
    """A carton, a bin or a bag."""
    length, width, height = _size(rng, 0.32, 0.34, 0.32, spread=0.4)
    shape = rng.choice([BOX, CYLINDER, ELLIPSOID])
    return Item(None, length, width, height, cloth(rng)).add(length, width, 0, height, shape=shape)


def lamp(rng: Random) -> Item:
    width, height = _size(rng, 0.36, 1.55)
    item = Item(None, width, width, height, METAL).add(0.04, 0.04, 0, height, shape=CYLINDER)
    return item.add(width, width, height - 0.28, height + 0.01, shape=CYLINDER, finish=paint(rng))


def sink(rng: Random) -> Item:
    length, width, height = _size(rng, 0.45, 0.55, 0.85, spread=0.1)
    item = Item(None, length, width, height, CHINA).add(length, width, height - 0.16, height)
    return item.add(0.18, 0.18, 0, height - 0.16, x=-0.08, shape=CYLINDER)


def door(rng: Random) -> Item:
    return Item(None, 0.05, 0.9, 2.05, rng.choice([wood, paint])(rng)).add(0.05, 0.9, 0, 2.05)


def picture(rng: Random) -> Item:
    width, height = _size(rng, 0.7, 0.55, spread=0.45)
    item = Item(None, 0.04, width, height, wood(rng)).add(0.03, width, 0, height, x=-0.005)
    return item.add(0.04, width - 0.08, 0.04, height - 0.04, finish=(*cloth(rng)[:3], 0, 6, 6, 0.5, 0.8))
