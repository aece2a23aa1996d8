"""Casts a LiDAR's or a camera's rays at solids. Each solid meets only the rays in its window of rings and columns."""

import math
from itertools import product
from typing import NamedTuple

import numpy as np

from lidar_models.support.compiling import compiled

# Each shape fills the cube [-1, 1]³ of its own axes. A cylinder stands along z, and a wheel turns about y.
BOX, CYLINDER, WHEEL, ELLIPSOID = range(4)
CUBE_CORNERS = np.array(list(product((-1.0, 1.0), repeat=3)))


class Solids(NamedTuple):
    """P solids in the sensor's frame. Those of one body are adjacent."""

    shapes: np.ndarray  # (P,)
    centers: np.ndarray  # (P, 3)
    rotations: np.ndarray  # (P, 3, 3), solid to sensor
    half_sizes: np.ndarray  # (P, 3)
    tapers: np.ndarray  # (P, 2): the share of a box's length and width that is gone at its top
    free_paths: np.ndarray  # (P,): how far a ray gets inside, on average. 0 is opaque; foliage and glass are not
    bodies: np.ndarray  # (P,)

    def corners(self) -> list[np.ndarray]:
        """The x, y and z of the corners of each solid's bounding box, as (8, P) each."""
        edges = self.rotations * self.half_sizes[:, None, :]
        return [self.centers[:, axis] + CUBE_CORNERS @ edges[:, axis].T for axis in range(3)]


class Hits(NamedTuple):
    ranges: np.ndarray  # (rings, columns); max_range where nothing is hit
    solids: np.ndarray  # (rings, columns); -1 where nothing is hit
    exposed: np.ndarray  # (P,): summed over a body's solids, the rays it would stop if it stood alone


def cast_rays(
    solids: Solids, elevations: np.ndarray, azimuths: np.ndarray, max_range: float, draws: np.ndarray
) -> Hits:
    """Cast a LiDAR's rays. `elevations` ascend, `azimuths` split a turn evenly, and `draws` are exponential."""
    rings, columns = (np.column_stack([np.cos(angles), np.sin(angles)]) for angles in (elevations, azimuths))
    return _cast(solids, _windows(solids, elevations, len(azimuths), max_range), rings, columns, max_range, draws)


def cast_pixels(solids: Solids, ups: np.ndarray, lefts: np.ndarray, max_depth: float) -> Hits:
    """Cast a pinhole camera's rays (1, left, up), so that ranges are depths. `ups` and `lefts` descend."""
    x, y, z = solids.corners()
    near, far, ends = x.min(0), x.max(0), []
    for offsets, slopes in ((z, ups), (y, lefts)):
        # A solid that reaches behind the camera may cover all the image on either side that it touches.
        behind = np.where(offsets > 0, np.inf, -np.inf)
        seen = np.concatenate([offsets / np.maximum(x, 1e-9), np.where(near > 0, np.nan, behind)])
        ends += [np.searchsorted(-slopes, -np.nanmax(seen, 0)), np.searchsorted(-slopes, -np.nanmin(seen, 0), "right")]
    windows = np.column_stack([*ends[:3], (ends[3] - ends[2]) * (far > 0)])
    rings, columns = (np.column_stack([np.ones_like(slopes), slopes]) for slopes in (ups, lefts))
    return _cast(solids, windows, rings, columns, max_depth, np.ones(1))


def _cast(
    solids: Solids, windows: np.ndarray, rings: np.ndarray, columns: np.ndarray, max_range: float, draws: np.ndarray
) -> Hits:
    """The ray of ring (a, b) and column (c, d) is (a c, a d, b)."""
    to_unit = np.ascontiguousarray(solids.rotations.transpose(0, 2, 1) / solids.half_sizes[:, :, None])
    origins = np.ascontiguousarray(-np.einsum("pij,pj->pi", to_unit, solids.centers))
    grid = (len(rings), len(columns))
    hits = Hits(np.full(grid, float(max_range)), np.full(grid, -1), np.zeros(len(origins), np.int64))
    shapes, bodies = (np.ascontiguousarray(column, np.int64) for column in (solids.shapes, solids.bodies))
    materials = np.column_stack([solids.tapers, solids.free_paths]).astype(np.float64, order="C")
    _trace(hits, shapes, to_unit, origins, materials, bodies, windows, rings, columns, float(max_range), draws)
    return hits


def _windows(solids: Solids, elevations: np.ndarray, columns: int, max_range: float) -> np.ndarray:
    """(P, 4): first ring, end ring, first column and column count that cover each solid's bounding box."""
    x, y, z = solids.corners()
    bearing = np.arctan2(solids.centers[:, 1], solids.centers[:, 0])
    ahead, aside = x * np.cos(bearing) + y * np.sin(bearing), y * np.cos(bearing) - x * np.sin(bearing)
    near, far = np.maximum(ahead.min(0), 0), np.sqrt((x * x + y * y).max(0))
    bottom, top = z.min(0), z.max(0)
    first_ring = np.searchsorted(elevations, np.arctan2(bottom, np.where(bottom < 0, near, far)))
    end_ring = np.searchsorted(elevations, np.arctan2(top, np.where(top < 0, far, near)), side="right")

    spread = (bearing + np.arctan2(aside, ahead)) * columns / math.tau
    first_column = np.ceil(spread.min(0))
    count = np.where(near > 0, np.floor(spread.max(0)) - first_column + 1, columns) * (near < max_range)
    return np.column_stack([first_ring, end_ring, first_column % columns, count]).astype(np.int64)


@compiled
def _trace(
    hits: Hits,
    shapes: np.ndarray,
    to_unit: np.ndarray,
    origins: np.ndarray,
    materials: np.ndarray,
    bodies: np.ndarray,
    windows: np.ndarray,
    rings: np.ndarray,
    columns: np.ndarray,
    max_range: float,
    draws: np.ndarray,
) -> None:
    """Fill in `hits`, with each ray moved into the frame where a solid is its unit shape."""
    ranges, nearest, exposed = hits
    last_body = np.full(ranges.shape, -1)
    width = len(columns)
    for solid in range(len(shapes)):
        shape, body, m = shapes[solid], bodies[solid], to_unit[solid]
        ox, oy, oz = origins[solid, 0], origins[solid, 1], origins[solid, 2]
        slope_x, slope_y, free_path = materials[solid, 0] / 2, materials[solid, 1] / 2, materials[solid, 2]
        for ring in range(windows[solid, 0], windows[solid, 1]):
            for step in range(windows[solid, 2], windows[solid, 2] + windows[solid, 3]):
                column = step if step < width else step - width
                x, y, z = rings[ring, 0] * columns[column, 0], rings[ring, 0] * columns[column, 1], rings[ring, 1]
                dx = m[0, 0] * x + m[0, 1] * y + m[0, 2] * z
                dy = m[1, 0] * x + m[1, 1] * y + m[1, 2] * z
                dz = m[2, 0] * x + m[2, 1] * y + m[2, 2] * z

                # The stretch of the ray that lies inside the solid.
                span = (0.0, max_range)
                if shape == BOX:
                    room_x, room_y = 1 - slope_x * (1 + oz), 1 - slope_y * (1 + oz)
                    span = _below(_below(span, dz, 1 - oz), -dz, 1 + oz)
                    span = _below(_below(span, slope_x * dz + dx, room_x - ox), slope_x * dz - dx, room_x + ox)
                    span = _below(_below(span, slope_y * dz + dy, room_y - oy), slope_y * dz - dy, room_y + oy)
                elif shape == CYLINDER:
                    span = _in_ball(_below(_below(span, dz, 1 - oz), -dz, 1 + oz), ox, oy, 0.0, dx, dy, 0.0)
                elif shape == WHEEL:
                    span = _in_ball(_below(_below(span, dy, 1 - oy), -dy, 1 + oy), ox, 0.0, oz, dx, 0.0, dz)
                else:
                    span = _in_ball(span, ox, oy, oz, dx, dy, dz)

                distance, leave = span
                if free_path > 0 and distance < leave:
                    distance += free_path * draws[(ring * width + column + 7919 * solid) % len(draws)]
                if distance >= leave:
                    continue
                if last_body[ring, column] != body:
                    last_body[ring, column] = body
                    exposed[solid] += 1
                if distance < ranges[ring, column]:
                    ranges[ring, column] = distance
                    nearest[ring, column] = solid


@compiled
def _below(span: tuple[float, float], rate: float, limit: float) -> tuple[float, float]:
    """The part of `span` where t · rate ≤ limit."""
    enter, leave = span
    if rate > 0:
        return enter, min(leave, limit / rate)
    if rate < 0:
        return max(enter, limit / rate), leave
    return enter, leave if limit >= 0 else -1.0


@compiled
def _in_ball(
    span: tuple[float, float], ox: float, oy: float, oz: float, dx: float, dy: float, dz: float
) -> tuple[float, float]:
    """The part of `span` where |o + t · d| ≤ 1."""
    a, b, c = dx * dx + dy * dy + dz * dz, ox * dx + oy * dy + oz * dz, ox * ox + oy * oy + oz * oz - 1
    if a == 0:
        return _below(span, 0.0, -c)
    if b * b < a * c:
        return 0.0, -1.0
    root = math.sqrt(b * b - a * c)
    return max(span[0], (-b - root) / a), min(span[1], (root - b) / a)
