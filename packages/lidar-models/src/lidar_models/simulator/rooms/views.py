"""Points an RGB-D camera at a room's furniture, and turns what it sees into labelled frames."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from random import Random

import numpy as np

from lidar_models.datasets.sunrgbd import CLASSES
from lidar_models.simulator.raycast import CUBE_CORNERS, Hits, Solids, cast_pixels
from lidar_models.simulator.sensors import seeded
from lidar_models.simulator.street import rotation

from .furniture import METAL, Item
from .room import Placed, Room
from .shading import shade

WIDTH, HEIGHT, FOCAL = 292, 212, 212.0  # the field of view of SUN RGB-D's Kinect v2, at 0.4 of its resolution
INTRINSICS = np.array([[FOCAL, 0, (WIDTH - 1) / 2], [0, FOCAL, (HEIGHT - 1) / 2], [0, 0, 1]])
NEAREST, FARTHEST = 0.4, 8.0  # the depths that it can measure
POINTS = 20_000
# A labelled object covers this many pixels, and these shares of it are in the image and unblocked.
FEWEST_PIXELS, LEAST_INSIDE, LEAST_UNBLOCKED = 200, 0.3, 0.25

_UPS, _LEFTS = (INTRINSICS[1, 2] - np.arange(HEIGHT)) / FOCAL, (INTRINSICS[0, 2] - np.arange(WIDTH)) / FOCAL
_PROBES = np.vstack([CUBE_CORNERS * 0.8, CUBE_CORNERS * 0.4]) / 2  # places in a box of size 1
_UPRIGHT = rotation(2, math.pi / 2)  # from x forward to y forward
_PHOTOGRAPHER = Item(None, 0.5, 0.5, 1.8, METAL)


@dataclass(frozen=True, eq=False)
class View:
    """One labelled RGB-D frame, in SUN RGB-D's upright frame: the camera at the origin, x right, y forward, z up.

    Args:
        xyz: (N, 3) float32, in metres: up to 20,000 pixels, in random order.
        colors: (N, 3) uint8.
        image: (H, W, 3) uint8.
        tilt: (3, 3) from the camera's own right, forward and up to the upright frame.
        intrinsics: (3, 3). Pixels' centres are whole numbers, from 0.
        boxes: (M, 7) float32: centre, length, width, height and yaw. An object faces along its yaw.
        box_labels: (M,) SUN RGB-D's class, from 0.

    Example:
        >>> view = next(simulate_room(0))
        >>> view.xyz.shape, view.boxes.shape[1]
        ((20000, 3), 7)
    """

    xyz: np.ndarray
    colors: np.ndarray
    image: np.ndarray
    tilt: np.ndarray
    intrinsics: np.ndarray
    boxes: np.ndarray
    box_labels: np.ndarray


def simulate_room(seed: int | tuple[int, ...], *, frames: int = 1) -> Iterator[View]:
    """Simulate RGB-D views of a furnished room.

    Args:
        seed: picks the room.
        frames: the number of views. Asking for more does not change the first ones.

    Returns:
        The views, each simulated as it is read.

    Example:
        >>> next(simulate_room(0)).image.shape
        (212, 292, 3)
    """
    rng = seeded(seed, frames)
    studio = _Studio(Room(Random(int(rng.integers(2**63)))))
    return (studio.view(rng) for _ in range(frames))


class _Studio:
    """A room's solids as arrays, ready to be rendered from any viewpoint."""

    def __init__(self, room: Room) -> None:
        self.room, placed = room, [*room.placed, room.shell()]
        places, sizes = np.array([place[1:] for place in placed]), np.array([place.item.size for place in placed])
        turns = rotation(2, places[:, 3])
        self.labels = np.array([CLASSES.index(place.item.kind) if place.item.kind else -1 for place in placed])
        self.boxes = np.column_stack([places[:, :3] + sizes * (0, 0, 0.5), sizes, places[:, 3]])
        self.probes = self.boxes[:, None, :3] + (_PROBES * sizes[:, None]) @ turns.transpose(0, 2, 1)
        self.parts = np.array([part for place in placed for part in place.item.parts])
        self.bodies = np.repeat(np.arange(len(placed)), [len(place.item.parts) for place in placed])
        self.turns = turns[self.bodies]
        self.centers = places[self.bodies, :3] + np.einsum("pij,pj->pi", self.turns, self.parts[:, :3])
        self.lamp = np.array([*(half * room.rng.uniform(-0.5, 0.5) for half in room.half_sizes), room.height - 0.4])

    def view(self, rng: np.random.Generator) -> View:
        position, heading, tilt = self._aim()
        level = rotation(2, heading)
        camera, parts, none = level @ tilt, self.parts, np.zeros((len(self.parts), 2))
        centers, turns = (self.centers - position) @ camera, camera.T @ self.turns
        solids = Solids(parts[:, 6], centers, turns, parts[:, 3:6], none, none[:, 0], self.bodies)
        hits = cast_pixels(solids, _UPS, _LEFTS, FARTHEST)
        image = shade(solids, parts[:, 7:], hits, _UPS, _LEFTS, (self.lamp - position) @ camera)
        pixels, points = _measure(hits, rng)

        covered = np.bincount(self.bodies, np.bincount(hits.solids.ravel() + 1, minlength=len(parts) + 1)[1:])
        unblocked = covered >= np.maximum(FEWEST_PIXELS, LEAST_UNBLOCKED * np.bincount(self.bodies, hits.exposed))
        seen = self._in_image(position, camera) & unblocked
        boxes = self.boxes[seen]
        boxes[:, :3] = (boxes[:, :3] - position) @ level @ _UPRIGHT.T
        boxes[:, 6] = (boxes[:, 6] - heading + 1.5 * math.pi) % math.tau - math.pi
        return View(
            xyz=(points @ (_UPRIGHT @ tilt).T).astype(np.float32),
            colors=image.reshape(-1, 3).take(pixels, 0),
            image=image,
            tilt=_UPRIGHT @ tilt @ _UPRIGHT.T,
            intrinsics=INTRINSICS.copy(),
            boxes=boxes.astype(np.float32),
            box_labels=self.labels[seen].astype(np.int64),
        )

    def _aim(self) -> tuple[np.ndarray, float, np.ndarray]:
        """A position, heading and tilt that show several objects, or else the best of a few tries."""
        room, rng, tries = self.room, self.room.rng, list[tuple[int, np.ndarray, float, np.ndarray]]()
        targets, wanted = self.boxes[self.labels >= 0].tolist() or [[0, 0, 0.5]], rng.choice([2, 3, 3, 4])
        for _ in range(40):
            x, y = (rng.uniform(-1, 1) * (half - 0.26) for half in room.half_sizes)
            target_x, target_y, target_z = rng.choice(targets)[:3]
            distance = math.hypot(target_x - x, target_y - y)
            if distance < 1.5 or not room.is_free(Placed(_PHOTOGRAPHER, x, y, 0, 0)):
                continue
            position = np.array([x, y, rng.uniform(1.1, 1.6)])
            heading = math.atan2(target_y - y, target_x - x) + rng.uniform(-0.4, 0.4)
            pitch = max(0.85 * math.atan2(position[2] - target_z, distance) + rng.uniform(-0.08, 0.08), 0.05)
            tilt = rotation(1, pitch) @ rotation(0, rng.gauss(0, 0.02))
            tries.append((int(self._in_image(position, rotation(2, heading) @ tilt).sum()), position, heading, tilt))
            if tries[-1][0] >= wanted or len(tries) == 8:
                break
        overhead = (-1, np.array([0, 0, 2.2]), rng.uniform(0, math.tau), rotation(1, 0.7))  # if there is no floor left
        return max([overhead, *tries], key=lambda attempt: attempt[0])[1:]

    def _in_image(self, position: np.ndarray, camera: np.ndarray) -> np.ndarray:
        """Which items are furniture with enough of their box in the field of view."""
        ahead, left, up = ((self.probes - position) @ camera).T
        inside = (np.abs(left) < ahead * _LEFTS[0]) & (np.abs(up) < ahead * _UPS[0])
        return (inside.mean(0) >= LEAST_INSIDE) & (self.labels >= 0)


def _measure(hits: Hits, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Random pixels that have a reading, and their noisy points (N, 3). Depth is lost at its own steps."""
    depths = hits.ranges
    readable = (depths > NEAREST) & (depths < FARTHEST)
    readable[:, 1:] &= np.abs(np.diff(depths)) < 0.2
    candidates = np.flatnonzero(readable)
    pixels = rng.choice(candidates, min(POINTS, len(candidates)), replace=False)
    depth = depths.take(pixels)
    depth += (0.002 + 0.001 * depth**2) * rng.standard_normal(len(depth), np.float32)
    rows = pixels // WIDTH
    return pixels, np.column_stack([depth, depth * _LEFTS[pixels - rows * WIDTH], depth * _UPS[rows]])
