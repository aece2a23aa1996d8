"""What stands along a street: the carriageway, side streets, the kerb side and the plots behind the sidewalk."""

import math
from collections.abc import Callable, Iterator
from random import Random

from . import bodies
from .block import Block, Placed, Span
from .bodies import Body, Mix
from .road import CYCLE_LANE, FURNITURE_BAND, REACH, SIDE_STREET, WALKING_BAND, Road

QUARTER_TURN = math.pi / 2
GRASS = 0.12  # free path
HEADROOM = 4.2  # over the lanes

PARKED = Mix(
    (bodies.car, bodies.van, bodies.truck, bodies.trailer, bodies.motorcycle, bodies.bicycle), (10, 1.5, 1, 1, 3, 0.7)
)
FURNITURE = Mix((bodies.lamp, bodies.sign, bodies.bicycle, bodies.motorcycle, bodies.person), (3, 4, 3.5, 1, 1.5))
GARDEN = Mix((bodies.bush, bodies.tree), (3, 2))
PARK = Mix((bodies.bush, bodies.tree, bodies.mound, bodies.person), (6, 4, 1, 0.5))
FORECOURT = Mix((bodies.person, bodies.bicycle, bodies.motorcycle, bodies.bush), (3, 2, 1.5, 1))
YARD = Mix(
    (bodies.excavator, bodies.truck, bodies.trailer, bodies.bus, bodies.barrier, bodies.cone), (3, 2, 2, 1, 1, 1)
)


def build_block(road: Road, rng: Random, index: int) -> list[Placed]:
    """Everything at rest in one block, on both sides."""
    placed = []
    for side in (-1, 1):
        start, end = index * road.block_length, (index + 1) * road.block_length
        block = Block(road, rng, (start, end), side)
        _carriageway(block)
        if side in road.crossing_sides and index % road.blocks_per_crossing == 0:
            _side_street(block, start)
            start += SIDE_STREET
        block.lay("sidewalk", (start, end), (road.kerb[side], road.frontage[side]), road.kerb_height)
        for span in _split(rng, (start, end), 13, 26):
            plots = (_house, _park, _terrace, _car_park, _yard)
            weights = (6 - 3 * road.urbanity, 4 - 3 * road.urbanity, 0.5 + 4 * road.urbanity, 1, 1)
            block.plot = span
            rng.choices(plots, weights)[0](block, span)
        block.plot = block.along
        if road.kerb[side] > road.edge:
            for span in _split(rng, (start, end), 12, 30):
                rng.choices((_bays, _verge, _island, _roadworks), (6, 2, 1.2, 0.8))[0](block, span)
        _furniture(block, (start, end))
        placed += block.placed
    return placed


def _split(rng: Random, span: Span, shortest: float, longest: float) -> Iterator[Span]:
    start, end = span
    while end - start > max(longest, 2 * shortest):
        cut = start + rng.uniform(shortest, min(longest, end - start - shortest))
        yield start, cut
        start = cut
    yield start, end


def _spots(block: Block, span: Span, spacing: float) -> Iterator[float]:
    """Irregular positions, about `spacing` apart in a street of average density."""
    along = span[0] + block.rng.uniform(0.5, spacing)
    while along < span[1] - 0.5:
        yield along
        along += spacing * block.rng.uniform(0.4, 1.6) / block.road.density


def _scatter(block: Block, draw: Callable[[Random], Body], span: Span, across: Span, z: float, spacing: float) -> None:
    for along in _spots(block, span, spacing):
        block.stand(draw(block.rng), along, block.rng.uniform(*across), z, block.rng.uniform(-math.pi, math.pi))


def _carriageway(block: Block) -> None:
    road, (start, end) = block.road, block.along
    block.lay("road", block.along, (0, road.edge), 0)
    for lane in range(block.side > 0, road.lanes + 1):
        line = min(lane * road.lane_width, road.edge - CYCLE_LANE)
        for dash in range(math.ceil(start / 9), math.ceil(end / 9)):
            block.lay("marking", (9 * dash, 9 * dash + 3), (line - 0.06, line + 0.06), 0.003)
    block.reserve(block.along, (0, road.edge - 0.25), HEADROOM)
    walkway = road.kerb[block.side] + FURNITURE_BAND
    block.reserve(block.along, (walkway, walkway + WALKING_BAND), 2.3)


def _side_street(block: Block, start: float) -> None:
    """Vehicles wait in it: none crosses the main street."""
    road, rng, end = block.road, block.rng, start + SIDE_STREET
    block.lay("road", (start + 2.5, end - 2.5), (road.edge, 2 * REACH), 0)
    for span in ((start, start + 2.5), (end - 2.5, end)):
        block.lay("sidewalk", span, (road.edge, 2 * REACH), road.kerb_height)
        block.stand(bodies.sign(rng), sum(span) / 2, road.edge + 0.8, road.kerb_height, QUARTER_TURN)
    for lane in (-1, 1):
        for across in _spots(block, (road.frontage[block.side] + 2, REACH), 14):
            block.stand(PARKED.draw(rng), (start + end) / 2 + lane * 2, across, 0, -lane * QUARTER_TURN)
    block.reserve((start, end), (road.frontage[block.side], 2 * REACH), HEADROOM)


def _furniture(block: Block, span: Span) -> None:
    road, rng = block.road, block.rng
    for along in _spots(block, span, 5):
        body = FURNITURE.draw(rng)
        is_sign = body.kind == "pole" and body.height < 4
        yaw = QUARTER_TURN * is_sign + rng.uniform(-0.1, 0.1) + (rng.uniform(-3, 3) if body.kind == "person" else 0)
        block.stand(body, along, road.kerb[block.side] + FURNITURE_BAND / 2 - 0.05, road.kerb_height, yaw)


# The strip between the carriageway and the sidewalk.


def _bays(block: Block, span: Span) -> None:
    road, rng, kerb = block.road, block.rng, block.road.kerb[block.side]
    block.lay("parking", span, (road.edge, kerb), 0.03)
    along = span[0] + 0.8
    while along + (body := PARKED.draw(rng)).length < span[1] - 0.8:
        if rng.random() < 0.55 * road.density:
            across = kerb - body.width / 2 - rng.uniform(0.1, 0.3)
            block.stand(body, along + body.length / 2, across, 0.03, rng.uniform(-0.03, 0.03))
        along += body.length * 1.12 + rng.uniform(0.5, 1.5)


def _verge(block: Block, span: Span) -> None:
    road, kerb = block.road, block.road.kerb[block.side]
    block.lay("terrain", span, (road.edge, kerb), road.kerb_height + 0.05, free_path=GRASS)
    for along in _spots(block, span, 7):
        block.stand(bodies.tree(block.rng, HEADROOM + 0.3), along, (road.edge + kerb) / 2, 0)
    _scatter(block, bodies.bush, span, (road.edge + 1, kerb - 1), road.kerb_height, 4)


def _island(block: Block, span: Span) -> None:
    road, kerb = block.road, block.road.kerb[block.side]
    block.lay("other-ground", span, (road.edge, kerb), road.kerb_height + 0.1)
    _scatter(block, FURNITURE.draw, span, (road.edge + 1, kerb - 1), road.kerb_height + 0.1, 6)


def _roadworks(block: Block, span: Span) -> None:
    road, rng = block.road, block.rng
    block.lay("road", span, (road.edge, road.kerb[block.side]), 0)
    for along in _spots(block, (span[0] + 1.5, span[1] - 1.5), 2.2):
        block.stand(rng.choice([bodies.barrier, bodies.cone])(rng), along, road.edge + 0.5, 0, QUARTER_TURN)


# The plots behind the sidewalk.


def _ground(block: Block, kind: str, span: Span, rise: float) -> tuple[float, float]:
    """Covers a plot; returns its front and its height."""
    front, z = block.road.frontage[block.side], block.road.kerb_height + rise
    is_grass = kind == "terrain"
    block.lay(kind, span, (front, REACH), z + 0.06 * is_grass, free_path=GRASS * is_grass)
    return front, z


def _boundary(block: Block, span: Span, styles: tuple[str, ...]) -> None:
    rng, front = block.rng, block.road.frontage[block.side] + 0.1
    kind, thickness, top, free_path = {
        "wall": ("fence", 0.2, rng.uniform(0.7, 1.6), 0),
        "pickets": ("fence", 0.05, rng.uniform(1, 1.7), 0.04),
        "mesh": ("fence", 0.04, rng.uniform(1.6, 2.2), 0.09),
        "hedge": ("vegetation", rng.uniform(0.7, 1.4), rng.uniform(1, 2.4), 0.18),
    }[rng.choice(styles)]
    span = (span[0] + 0.3, span[1] - rng.choice([0.3, 3.5]))  # some leave a gate
    block.lay(kind, span, (front, front + thickness), top, free_path=free_path, tint=rng.uniform(-0.1, 0.12))
    block.reserve(span, (front, front + thickness), top)


def _building(block: Block, span: Span, front: float, gap: float, floors: int) -> None:
    depth = block.rng.uniform(7, 12)
    scale, _ = block.road.footprint(1, depth / 2 + 0.1, front + depth / 2 + 1.5)
    length = (span[1] - span[0]) / scale - gap
    _, spread = block.road.footprint(length / 2 + 0.1, depth / 2 + 0.1, front + depth / 2 + 1.5)
    block.stand(bodies.building(block.rng, length, depth, floors), sum(span) / 2, front + spread, 0)


def _house(block: Block, span: Span) -> None:
    rng = block.rng
    front, z = _ground(block, "terrain", span, 0)
    setback = rng.uniform(4, 10)
    if rng.random() < 0.85:
        _boundary(block, span, ("wall", "pickets", "hedge", "hedge"))
    _building(block, span, front + setback, rng.uniform(2, 5), rng.choice([1, 2]))
    _scatter(block, GARDEN.draw, span, (front + 1.5, front + setback), z, 1.2)
    _scatter(block, bodies.tree, span, (REACH - 8, REACH), z, 8)


def _park(block: Block, span: Span) -> None:
    front, z = _ground(block, "terrain", span, 0)
    if block.rng.random() < 0.3:
        _boundary(block, span, ("mesh", "hedge"))
    _scatter(block, PARK.draw, span, (front + 1, front + 10), z, 1)
    _scatter(block, PARK.draw, span, (front + 10, REACH), z, 2)


def _terrace(block: Block, span: Span) -> None:
    rng, front = block.rng, block.road.frontage[block.side]
    setback = rng.choice([0.1, rng.uniform(2, 7)])
    _, z = _ground(block, "other-ground", span, 0.1)
    _building(block, span, front + setback, 0.3, rng.choice([2, 3, 4]))
    if setback > 1:
        _scatter(block, FORECOURT.draw, span, (front + 1, front + setback - 0.5), z, 4)


def _car_park(block: Block, span: Span) -> None:
    rng = block.rng
    front, z = _ground(block, "parking", span, -0.07)
    _building(block, span, front + 17, 2, rng.choice([1, 2, 3]))
    for row in (3.5, 13):
        for along in _spots(block, (span[0] + 1, span[1] - 1), 3.5):
            yaw = rng.choice([-1, 1]) * QUARTER_TURN + rng.uniform(-0.08, 0.08)
            block.stand(rng.choice([bodies.car] * 5 + [bodies.van])(rng), along, front + row, z, yaw)


def _yard(block: Block, span: Span) -> None:
    front, z = _ground(block, "other-ground", span, 0.1)
    _boundary(block, span, ("mesh", "mesh", "wall"))
    _building(block, span, front + 15, 2, 2)
    _scatter(block, YARD.draw, (span[0] + 3, span[1] - 3), (front + 3, front + 11), z, 2.5)
