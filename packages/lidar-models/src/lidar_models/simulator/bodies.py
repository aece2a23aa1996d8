"""Street objects, each a few solids of random proportions. A body faces +x and stands on z = 0."""

from collections.abc import Callable
from random import Random
from typing import NamedTuple

from .kinds import KIND_INDEX, KIND_TABLE
from .raycast import BOX, CYLINDER, ELLIPSOID, WHEEL

GLASS, SPOKES = 0.35, 0.1  # free paths

# One solid: centre (3), half size (3), taper (2), free path, shape, kind and reflectivity.
Part = tuple[float, ...]


class Body:
    """Collects parts, and the length, width and height of the box about the origin that holds them."""

    def __init__(self, kind: str, rng: Random) -> None:
        self.kind = kind
        self.tint = rng.uniform(-0.15, 0.15)
        self.parts: list[Part] = []
        self.length = self.width = self.height = 0.0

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
        taper: tuple[float, float] = (0, 0),
        free_path: float = 0,
        kind: str | None = None,
        shade: float = 1,
    ) -> "Body":
        kind = kind or self.kind
        reflectivity = (KIND_TABLE[kind].reflectivity + self.tint) * shade
        extent = (x, y, (top + bottom) / 2, length / 2, width / 2, (top - bottom) / 2)
        self.parts.append((*extent, *taper, free_path, shape, KIND_INDEX[kind], reflectivity))
        self.length = max(self.length, 2 * abs(x) + length)
        self.width = max(self.width, 2 * abs(y) + width)
        self.height = max(self.height, top)
        return self

    def add_axles(self, width: float, diameter: float, *positions: float) -> "Body":
        for x in positions:
            for y in (0.12 - width / 2, width / 2 - 0.12):
                self.add(diameter, 0.24, 0, diameter, x=x, y=y, shape=WHEEL, shade=0.3)
        return self


class Mix(NamedTuple):
    """Makers of bodies, and how often each is drawn."""

    makers: tuple[Callable[[Random], Body], ...]
    weights: tuple[float, ...]

    def draw(self, rng: Random) -> Body:
        return rng.choices(self.makers, self.weights)[0](rng)


def car(rng: Random) -> Body:
    length, width, height = rng.uniform(3.4, 4.8), rng.uniform(1.55, 1.85), rng.uniform(1.35, 1.7)
    waist, cabin = height * rng.uniform(0.56, 0.64), length * rng.uniform(0.55, 0.74)
    cabin_x = max(cabin / 2 - length * 0.49, length * rng.uniform(-0.16, -0.04))
    body = Body("car", rng).add(length, width, 0.2, waist, taper=(0.05, 0.04))
    body.add(cabin, width * 0.94, waist, height, x=cabin_x, taper=(0.4, 0.18), free_path=GLASS, shade=0.4)
    body.add(cabin * 0.62, width * 0.78, height - 0.06, height, x=cabin_x)
    return body.add_axles(width, rng.uniform(0.58, 0.7), -0.3 * length, 0.31 * length)


def van(rng: Random) -> Body:
    length, width, height = rng.uniform(4.6, 5.6), rng.uniform(1.8, 2), rng.uniform(1.85, 2.3)
    body = Body("van", rng).add(length, width, 0.25, 1.1, taper=(0.03, 0))
    body.add(length * 0.82, width, 1.1, height, x=-0.08 * length, taper=(0.14, 0.12))
    return body.add_axles(width, 0.7, -0.29 * length, 0.32 * length)


def truck(rng: Random) -> Body:
    length, width, cab = rng.uniform(5.8, 9.5), rng.uniform(2.1, 2.45), rng.uniform(1.5, 2)
    body = Body("truck", rng).add(length * 0.95, 1, 0.5, 1, shade=0.4)
    body.add(cab, width * 0.94, 0.45, rng.uniform(2.3, 2.9), x=(length - cab) / 2, taper=(0.15, 0.06))
    cargo_top = rng.uniform(2.8, 3.7) if rng.random() < 0.7 else rng.uniform(1.5, 2)
    body.add(length - cab - 0.35, width, 1, cargo_top, x=-(cab + 0.35) / 2)
    return body.add_axles(width, 0.95, -0.28 * length, (length - cab) / 2)


def bus(rng: Random) -> Body:
    length, width, height = rng.uniform(9, 12), rng.uniform(2.35, 2.5), rng.uniform(2.9, 3.3)
    body = Body("bus", rng).add(length, width, 0.28, 1.3).add(length, width, 2.35, height, taper=(0.02, 0.08))
    body.add(length - 0.06, width - 0.06, 1.3, 2.35, free_path=GLASS, shade=0.4)
    return body.add_axles(width, 0.95, -0.25 * length, 0.3 * length)


def trailer(rng: Random) -> Body:
    length, width = rng.uniform(4, 6.5), rng.uniform(1.9, 2.3)
    body = Body("trailer", rng).add(length - 1.2, width, 0.45, rng.uniform(2, 2.7), x=-0.6, taper=(0.12, 0.05))
    return body.add(1.2, 0.2, 0.4, 0.55, x=length / 2 - 0.6).add_axles(width, 0.65, -0.6)


def excavator(rng: Random) -> Body:
    length, width, height = rng.uniform(4.5, 6.5), rng.uniform(1.9, 2.4), rng.uniform(2.7, 3.4)
    body = Body("excavator", rng).add(length * 0.55, width, 0, 0.7, x=-0.225 * length, shade=0.4)
    body.add(length * 0.5, width * 0.9, 0.8, 1.6, x=-0.24 * length).add(1.2, 1, 1.6, 2.6, x=-0.15 * length, y=0.4)
    body.add(length * 0.55, 0.35, height - 0.5, height, x=0.17 * length).add(0.35, 0.35, 0.7, height, x=0.42 * length)
    return body.add(0.9, 0.9, 0, 0.7, x=length / 2 - 0.45, taper=(0.5, 0))


def _add_torso(body: Body, rng: Random, hip: float, height: float, lean: float) -> Body:
    shoulders, depth = rng.uniform(0.36, 0.46), rng.uniform(0.26, 0.36)
    body.add(depth + lean, shoulders, hip - 0.15, height - 0.18, shape=ELLIPSOID)
    body.add(0.21, 0.18, height - 0.25, height, x=lean, shape=ELLIPSOID)
    for side in (-1, 1):
        arm_x = lean + side * rng.uniform(0, 0.1)
        body.add(0.11 + lean, 0.1, hip, height - 0.3, x=arm_x, y=side * shoulders / 2, shape=CYLINDER)
    return body


def person(rng: Random) -> Body:
    height, stride = rng.uniform(1.5, 1.92), rng.uniform(0, 0.28)
    body = Body("person", rng)
    for side in (-1, 1):
        body.add(0.18, 0.16, 0, height / 2, x=side * stride, y=side * 0.09, shape=CYLINDER, shade=0.7)
    return _add_torso(body, rng, height / 2, height, 0)


def _add_rider(body: Body, rng: Random, seat: float) -> Body:
    for side in (-1, 1):
        body.add(0.24, 0.14, rng.uniform(0.15, 0.45), seat, x=0.05, y=side * 0.18, shape=CYLINDER)
    return _add_torso(body, rng, seat, seat + rng.uniform(0.7, 0.85), rng.uniform(0.08, 0.25))


def bicycle(rng: Random, kind: str = "bicycle") -> Body:
    wheel, reach, height = rng.uniform(0.62, 0.72), rng.uniform(0.48, 0.56), rng.uniform(0.95, 1.1)
    body = Body(kind, rng).add(reach * 1.3, 0.07, 0.35, 0.8, free_path=SPOKES / 2)
    for x in (-reach, reach):
        body.add(wheel, 0.07, 0, wheel, x=x, shape=WHEEL, free_path=SPOKES)
    body.add(0.05, 0.05, 0.35, height, x=reach * 0.8).add(0.06, 0.56, height - 0.05, height, x=reach * 0.8)
    return body.add(0.28, 0.16, height - 0.22, height - 0.1, x=-0.25)


def bicyclist(rng: Random) -> Body:
    return _add_rider(bicycle(rng, "bicyclist"), rng, rng.uniform(0.9, 1.05))


def motorcycle(rng: Random, kind: str = "motorcycle") -> Body:
    wheel, reach, height = rng.uniform(0.5, 0.66), rng.uniform(0.64, 0.8), rng.uniform(1.05, 1.3)
    body = Body(kind, rng).add(reach * 2.2, rng.uniform(0.45, 0.62), 0.2, 0.92, shape=ELLIPSOID)
    for x in (-reach, reach):
        body.add(wheel, 0.16, 0, wheel, x=x, shape=WHEEL, shade=0.3)
    body.add(0.4, 0.45, 0.6, height, x=reach * 0.75, shape=ELLIPSOID).add(0.08, 0.74, 0.98, 1.04, x=reach * 0.55)
    return body.add(0.5, 0.4, 0.65, rng.uniform(0.85, 1.15), x=-reach * 0.9)


def motorcyclist(rng: Random) -> Body:
    return _add_rider(motorcycle(rng, "motorcyclist"), rng, rng.uniform(0.78, 0.88))


def barrier(rng: Random) -> Body:
    """Its long side is its width, as in nuScenes."""
    return Body("barrier", rng).add(rng.uniform(0.4, 0.6), rng.uniform(1.8, 2.5), 0, 0.95, taper=(0.7, 0))


def cone(rng: Random) -> Body:
    return Body("cone", rng).add(0.34, 0.34, 0, rng.uniform(0.6, 0.95), taper=(0.85, 0.85))


def tree(rng: Random, clearance: float | None = None) -> Body:
    """The crown starts `clearance` above the ground."""
    trunk, crown, base = rng.uniform(0.25, 0.7), rng.uniform(2.5, 6), clearance or rng.uniform(1.5, 3.2)
    body = Body("trunk", rng).add(trunk, trunk, 0, base + 1, shape=CYLINDER)
    for _ in range(3):
        size, bottom = crown * rng.uniform(0.6, 0.9), base + rng.uniform(0, 0.8)
        x, y = (crown * rng.uniform(-0.18, 0.18) for _ in "xy")
        body.add(size, size, bottom, bottom + size, x=x, y=y, shape=ELLIPSOID, free_path=0.6, kind="vegetation")
    return body


def bush(rng: Random) -> Body:
    size, body = rng.uniform(0.9, 3), Body("vegetation", rng)
    for _ in range(2):
        top, x, y = size * rng.uniform(0.6, 1.2), size * rng.uniform(-0.3, 0.3), size * rng.uniform(-0.15, 0.15)
        body.add(size, size * 0.8, -top / 3, top, x=x, y=y, shape=ELLIPSOID, free_path=0.25)
    return body


def mound(rng: Random) -> Body:
    top = rng.uniform(0.3, 1)
    return Body("terrain", rng).add(rng.uniform(5, 10), rng.uniform(4, 8), -top, top, shape=ELLIPSOID, free_path=0.1)


def lamp(rng: Random) -> Body:
    thickness, height = rng.uniform(0.13, 0.26), rng.uniform(4.8, 8.5)
    body = Body("pole", rng).add(thickness, thickness, 0, height, shape=CYLINDER)
    return body.add(0.2, 1.6, height - 0.15, height, y=-0.7)


def sign(rng: Random) -> Body:
    """The plate faces -y or +y."""
    size, bottom = rng.uniform(0.55, 0.85), rng.uniform(1.1, 2.1)
    shape, taper = rng.choice([(WHEEL, 0.0), (BOX, 0.0), (BOX, 0.95)])
    body = Body("pole", rng).add(0.09, 0.09, 0, bottom + size / 2, shape=CYLINDER)
    shade = rng.uniform(0.5, 1.6)
    body.add(size, 0.12, bottom, bottom + size, shape=shape, taper=(taper, 0), kind="traffic-sign", shade=shade)
    return body


def building(rng: Random, length: float, depth: float, floors: int) -> Body:
    """A plinth, piers and floor bands stand out from the walls, which leaves the windows recessed."""
    eaves, bays = floors * 3 + rng.uniform(0, 1), max(2, round(length / rng.uniform(2.5, 4.5)))
    body = Body("building", rng).add(length - 0.4, depth - 0.4, 0, eaves, shade=rng.uniform(0.3, 1))
    body.add(length, depth, 0, rng.uniform(0.4, 1.1))
    pier = rng.uniform(0.6, 1.8)
    for bay in range(bays + 1):
        body.add(pier, depth, 0, eaves, x=(bay / bays - 0.5) * (length - pier))
    for floor in range(floors):
        body.add(length, depth, floor * 3 + 2.3, min(floor * 3 + 3.8, eaves))
    if rng.random() < 0.6:
        body.add(length, depth, eaves, eaves + rng.uniform(1.5, 3.5), taper=(rng.choice([0, 0.5]), 0.98))
    return body
