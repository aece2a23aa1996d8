"""Drives a sensor down a street, and turns what its rays hit into labelled scans."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from .kinds import KIND_LABELS
from .raycast import Solids, cast_rays
from .sensors import Sensor, find_sensor, seeded
from .street import MAX_SWAY, Piece, Street, rotation

NOISE_LIMIT = 2.5  # range errors are cut at this many standard deviations, so that boxes can hold all their points
INTENSITY_NOISE = 0.06


@dataclass(frozen=True, eq=False)
class Frame:
    """One labelled scan, in the sensor's frame: x forward, y left, z up, in metres.

    Points run ring by ring from the top, each counter-clockwise from +x. Each object with a return has a box.

    Args:
        points: (N, 4) float32: x, y, z, and intensity from 0 to 1.
        labels: (N,) SemanticKITTI's class from 0, or -1.
        kinds: (N,) indices into `KINDS`, which is finer.
        instances: (N,) object ids, the same all through a sequence; 0 for points without a box.
        rings: (N,) beams, where 0 is the lowest.
        pose: (4, 4) float64, from the sensor to the world.
        time: seconds since the first frame.
        boxes: (M, 7) float32: centre, length, width, height and yaw.
        box_labels: (M,) as for points.
        box_kinds: (M,) as for points.
        box_instances: (M,) as for points.
        box_velocities: (M, 3) float32: m/s over the ground, in the sensor's axes.
        box_point_counts: (M,) the object's own points.
        box_visibilities: (M,) float32: the share of the rays aimed at the object that nothing blocks.

    Example:
        >>> frame = next(simulate_sequence(0, sensor="vlp16"))
        >>> len(frame.labels) == len(frame.points), frame.boxes.shape[1]
        (True, 7)
    """

    points: np.ndarray
    labels: np.ndarray
    kinds: np.ndarray
    instances: np.ndarray
    rings: np.ndarray
    pose: np.ndarray
    time: float
    boxes: np.ndarray
    box_labels: np.ndarray
    box_kinds: np.ndarray
    box_instances: np.ndarray
    box_velocities: np.ndarray
    box_point_counts: np.ndarray
    box_visibilities: np.ndarray


def simulate_sequence(
    seed: int | tuple[int, ...], *, frames: int = 1, sensor: str | Sensor = "hdl64e"
) -> Iterator[Frame]:
    """Simulate consecutive LiDAR scans of a drive down a street.

    Args:
        seed: picks the street and its traffic.
        frames: the number of scans. Asking for more does not change the first ones.
        sensor: a name in `SENSORS`, or a `Sensor`.

    Returns:
        The scans, each simulated as it is read.

    Example:
        >>> [frame.time for frame in simulate_sequence(0, frames=2, sensor="vlp16")]
        [0.0, 0.1]
    """
    rng, lidar = seeded(seed, frames), find_sensor(sensor)
    street = Street(int(rng.integers(2**63)), lidar.max_range)
    return (_scan(street, lidar, index / lidar.rate, rng) for index in range(frames))


def _scan(street: Street, sensor: Sensor, time: float, rng: np.random.Generator) -> Frame:
    scene, pose = street.around_sensor(time), street.sensor_pose(time, sensor.height)
    positions, headings = street.locate(scene.places, time)
    origins, rotations = (positions - pose[:3, 3]) @ pose[:3, :3], pose[:3, :3].T @ rotation(2, headings)
    solids = _solids(scene, origins, rotations)
    elevations = np.radians(sensor.elevations)
    hits = cast_rays(solids, elevations, _azimuths(sensor), sensor.max_range, rng.standard_exponential(20011))

    # Ring by ring from the top. A ray that hit nothing reads the last solid's values, and is dropped.
    ranges, solid = hits.ranges[::-1].astype(np.float32), hits.solids[::-1]
    reflectivity = scene.parts[:, 11].astype(np.float32)[solid]
    kept = (solid >= 0) & (rng.random(solid.shape, np.float32) >= _dropout(sensor, ranges, reflectivity))
    points = _measure(sensor, ranges, reflectivity, kept, rng)
    rings = np.repeat(np.arange(len(elevations))[::-1], kept.sum(1))
    returned = solid[kept]
    kinds = scene.parts[:, 10].astype(np.int64)

    def per_body(per_solid: np.ndarray) -> np.ndarray:
        return np.bincount(solids.bodies, per_solid, len(origins))

    counts = per_body(np.bincount(returned, minlength=len(kinds)))
    unblocked = per_body(np.bincount(hits.solids.ravel() + 1, minlength=len(kinds) + 1)[1:])
    seen = (scene.instances > 0) & (counts > 0)
    ahead, behind = (street.locate(scene.places[seen], time + step)[0] for step in (0.005, -0.005))
    return Frame(
        points=points,
        labels=KIND_LABELS[kinds][returned],
        kinds=kinds[returned],
        instances=scene.instances[solids.bodies][returned],
        rings=rings,
        pose=pose,
        time=time,
        boxes=_boxes(scene.sizes[seen], origins[seen], rotations[seen], sensor),
        box_labels=KIND_LABELS[scene.kinds[seen]],
        box_kinds=scene.kinds[seen],
        box_instances=scene.instances[seen],
        box_velocities=((ahead - behind)[:, :2] / 0.01 @ pose[:2, :3]).astype(np.float32),
        box_point_counts=counts[seen].astype(np.int64),
        box_visibilities=(unblocked[seen] / per_body(hits.exposed)[seen]).astype(np.float32),
    )


def _azimuths(sensor: Sensor) -> np.ndarray:
    return np.arange(sensor.columns) * (math.tau / sensor.columns)


def _solids(scene: Piece, origins: np.ndarray, rotations: np.ndarray) -> Solids:
    bodies, parts = np.repeat(np.arange(len(origins)), scene.part_counts), scene.parts
    centers = origins[bodies] + np.einsum("pij,pj->pi", rotations[bodies], parts[:, :3])
    return Solids(parts[:, 9], centers, rotations[bodies], parts[:, 3:6], parts[:, 6:8], parts[:, 8], bodies)


def _dropout(sensor: Sensor, ranges: np.ndarray, reflectivity: np.ndarray) -> np.ndarray:
    """The chance of losing each return: up to 11 times the sensor's own on black, and 26 times at full range."""
    darkness = np.maximum(1 - reflectivity / 0.15, 0)
    return sensor.dropout * (1 + 10 * darkness + 25 * (ranges / sensor.max_range) ** 2)


def _measure(
    sensor: Sensor, ranges: np.ndarray, reflectivity: np.ndarray, kept: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """The kept cells of a range image as noisy points (N, 4)."""
    elevations, azimuths = np.radians(sensor.elevations)[::-1], _azimuths(sensor)
    range_error, speckle = rng.standard_normal((2, *ranges.shape), np.float32)
    ranges = ranges + sensor.range_noise * range_error.clip(-NOISE_LIMIT, NOISE_LIMIT)
    gains = rng.uniform(0.88, 1.12, (len(elevations), 1)).astype(np.float32)  # lasers differ
    intensity = reflectivity * gains * (1 - 0.5 / sensor.max_range * ranges) + INTENSITY_NOISE * speckle
    level = ranges * np.cos(elevations, dtype=np.float32)[:, None]
    x, y = level * np.cos(azimuths).astype(np.float32), level * np.sin(azimuths).astype(np.float32)
    z = ranges * np.sin(elevations, dtype=np.float32)[:, None]
    return np.stack([channel[kept] for channel in (x, y, z, intensity.clip(0, 1))], axis=1, dtype=np.float32)


def _boxes(sizes: np.ndarray, origins: np.ndarray, rotations: np.ndarray, sensor: Sensor) -> np.ndarray:
    """Boxes are upright in the sensor's frame. A fixed margin per object covers the sensor's sway and range noise."""
    centers = origins + rotations[:, :, 2] * sizes[:, 2:] / 2
    levers = np.column_stack([sizes[:, 2], sizes[:, 2], np.hypot(sizes[:, 0], sizes[:, 1])])
    padded = sizes + math.sqrt(2) * MAX_SWAY * levers + 2 * (NOISE_LIMIT * sensor.range_noise + 0.005)
    return np.column_stack([centers, padded, np.arctan2(rotations[:, 1, 0], rotations[:, 0, 0])]).astype(np.float32)
