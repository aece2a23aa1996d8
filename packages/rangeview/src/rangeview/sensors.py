"""Beam tables: the elevation of each row of a range image, in degrees, from the top."""

from collections.abc import Sequence
from itertools import pairwise


def uniform_beams(rows: int, up_degrees: float, down_degrees: float) -> tuple[float, ...]:
    """A beam table that cuts a vertical field of view into equal rows, as RangeNet++ does.

    Args:
        rows: the height of the range image.
        up_degrees: the elevation of the upper edge.
        down_degrees: the elevation of the lower edge; negative below the horizon.

    Returns:
        The elevation of each row's centre, in degrees, from the top. Pass it as `sensor`.

    Example:
        >>> uniform_beams(4, 3, -25)
        (-0.5, -7.5, -14.5, -21.5)
    """
    return tuple(up_degrees + (down_degrees - up_degrees) * (row + 0.5) / rows for row in range(rows))


def _spread(beams: int, top: float, bottom: float) -> tuple[float, ...]:
    return tuple(top + (bottom - top) * beam / (beams - 1) for beam in range(beams))


SENSORS = {
    "hdl64e": _spread(32, 2, -8.33) + _spread(32, -8.83, -24.33),
    "hdl32e": _spread(32, 10.67, -30.67),
    "vlp16": _spread(16, 15, -15),
    "os1-64-gen1": _spread(64, 16.6, -16.6),
    "os1-64": _spread(64, 22.5, -22.5),
    "os1-128": _spread(128, 22.5, -22.5),
}


def beam_table(sensor: str | Sequence[float]) -> tuple[float, ...]:
    """A preset's table, or a custom one once it is checked."""
    if isinstance(sensor, str):
        if sensor.lower() not in SENSORS:
            raise ValueError(f"unknown sensor {sensor!r}; give a beam table or one of {', '.join(SENSORS)}")
        return SENSORS[sensor.lower()]
    table = tuple(map(float, sensor))
    if not table or not all(upper > lower for upper, lower in pairwise((90, *table, -90))):
        raise ValueError("a beam table lists elevations from the top: they must fall, between 90 and -90 degrees")
    return table
