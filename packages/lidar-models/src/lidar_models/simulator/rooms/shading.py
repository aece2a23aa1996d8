"""Colours the pixels whose rays hit solids: a texture fixed to each solid, lit by one lamp."""

import math

import numpy as np

from lidar_models.simulator.raycast import BOX, ELLIPSOID, Hits, Solids
from lidar_models.support.compiling import compiled

AMBIENT, DIFFUSE = 0.45, 0.7
_GRAIN = np.random.default_rng(0).uniform(-1, 1, (1024, 4))  # of each texture cell: red, green, blue and brightness


def shade(
    solids: Solids, finishes: np.ndarray, hits: Hits, ups: np.ndarray, lefts: np.ndarray, lamp: np.ndarray
) -> np.ndarray:
    """(H, W, 3) uint8, for the hits of `cast_pixels`. `lamp` (3,) is in the camera's frame."""
    to_solid = np.ascontiguousarray(solids.rotations.transpose(0, 2, 1))
    cameras, lamps = (np.einsum("pij,pj->pi", to_solid, place - solids.centers) for place in (0, lamp))
    image = np.zeros((*hits.ranges.shape, 3), np.uint8)
    tables = tuple(np.ascontiguousarray(table) for table in (solids.half_sizes, cameras, lamps, finishes, _GRAIN))
    _shade(image, hits, ups, lefts, solids.shapes.astype(np.int64), to_solid, tables)
    return image


@compiled
def _shade(
    image: np.ndarray, hits: Hits, ups: np.ndarray, lefts: np.ndarray, shapes: np.ndarray, to_solid: np.ndarray,
    tables: tuple[np.ndarray, ...],
) -> None:  # fmt: skip
    """Lambertian shading, in each solid's own frame."""
    half_sizes, cameras, lamps, finishes, grain = tables
    for row in range(len(ups)):
        for column in range(len(lefts)):
            s, depth, up, left = hits.solids[row, column], hits.ranges[row, column], ups[row], lefts[column]
            if s < 0:
                continue
            x = cameras[s, 0] + depth * (to_solid[s, 0, 0] + to_solid[s, 0, 1] * left + to_solid[s, 0, 2] * up)
            y = cameras[s, 1] + depth * (to_solid[s, 1, 0] + to_solid[s, 1, 1] * left + to_solid[s, 1, 2] * up)
            z = cameras[s, 2] + depth * (to_solid[s, 2, 0] + to_solid[s, 2, 1] * left + to_solid[s, 2, 2] * up)
            nx, ny, nz = _normal(shapes[s], x, y, z, half_sizes[s, 0], half_sizes[s, 1], half_sizes[s, 2])
            lx, ly, lz = lamps[s, 0] - x, lamps[s, 1] - y, lamps[s, 2] - z
            squared = lx * lx + ly * ly + lz * lz
            facing = (nx * lx + ny * ly + nz * lz) / math.sqrt(squared * (nx * nx + ny * ny + nz * nz))
            light = 255 * (AMBIENT + DIFFUSE * max(facing, 0.0) / (1 + squared / 25))
            cell = int(x * finishes[s, 3] + 500.37) * 73 + int(y * finishes[s, 4] + 500.37) * 151
            cell = (cell + int(z * finishes[s, 5] + 500.37) * 283 + 31 * s) & 1023
            for channel in range(3):
                texture = grain[cell, 3] + finishes[s, 7] * (grain[cell, channel] - grain[cell, 3])
                image[row, column, channel] = min(light * finishes[s, channel] * (1 + finishes[s, 6] * texture), 255)


@compiled
def _normal(shape: int, x: float, y: float, z: float, a: float, b: float, c: float) -> tuple[float, float, float]:
    """Outward and of any length, at a point on a solid of half sizes a, b and c."""
    if shape == ELLIPSOID:
        return x / (a * a), y / (b * b), z / (c * c)
    if abs(z) > c - 1e-7:
        return 0.0, 0.0, z
    if shape == BOX:
        return (x, 0.0, 0.0) if abs(x) > a - 1e-7 else (0.0, y, 0.0)
    return x / (a * a), y / (b * b), 0.0
