"""Finding clouds that hold the same points, whatever their name, format and row order.

Each point gets a hash of its coordinates in millimetres. A sketch keeps a cloud's points with the smallest hashes, so
clouds that share points share them in their sketches too, and no pair of files has to be read together.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lidar_models.structures.cloud import Cloud

SKETCH_POINTS = 256  # the least that a sketch keeps; of a survey, one point in this many
LEAST_SHARED = 5  # points of two sketches. Fewer may coincide by chance
MOST = 0.8  # the share of a cloud or a region that counts as all of it, as rounding moves some points
MAX_OWNERS = 8  # a point in more clouds is the background of a fixed sensor
PROBED_POINTS = 32
ROUNDING = 0.0051  # metres, by which a copy in whole centimetres differs
_CHUNK = 1_000_000
_FACTORS = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0xD6E8FEB86659FD93], np.uint64)


def point_hashes(xyz: np.ndarray) -> np.ndarray:
    """(N,) uint64."""
    hashes = np.zeros(len(xyz), np.uint64)
    with np.errstate(invalid="ignore", over="ignore"):
        for column, factor in zip(xyz.T, _FACTORS, strict=True):
            hashes ^= np.rint(column.astype(np.float64) * 1000).astype(np.int64).view(np.uint64)
            hashes *= factor
            hashes ^= hashes >> np.uint64(32)
    return hashes


@dataclass(frozen=True)
class Sketch:
    fingerprint: str  # of the set of points
    count: int  # of real returns
    limit: int  # it holds all the points whose hash is at most this
    hashes: np.ndarray  # ascending
    xyz: np.ndarray
    probe: np.ndarray  # the coordinates of evenly spaced rows

    @staticmethod
    def of(cloud: Cloud) -> "Sketch":
        rows = np.flatnonzero(Cloud(cloud.xyz).returns())
        limit = min((2**64 * SKETCH_POINTS) // min(max(len(rows), 1), SKETCH_POINTS**2), 2**64 - 1)
        total, kept = 0, [rows[:0]]
        for start in range(0, len(rows), _CHUNK):
            chunk = rows[start : start + _CHUNK]
            hashes = point_hashes(cloud.xyz[chunk])
            total += int(hashes.sum())
            kept.append(chunk[hashes <= np.uint64(limit)])
        xyz = cloud.xyz[np.concatenate(kept)]
        hashes, firsts = np.unique(point_hashes(xyz), return_index=True)
        probed = rows[np.arange(PROBED_POINTS) * len(rows) // PROBED_POINTS] if len(rows) else rows
        fingerprint = f"{len(rows)}-{total % 2**64:016x}"
        return Sketch(fingerprint, len(rows), limit, hashes, xyz[firsts], cloud.xyz[probed].ravel())


class Overlap(NamedTuple):
    """Two clouds that share points."""

    first: int
    second: int
    share: float  # of the first cloud's points
    is_copy: bool  # whether they are one cloud, perhaps thinned, reordered or rounded


def find_overlaps(sketches: Sequence[Sketch], *, survey: bool) -> list[Overlap]:
    """Each pair that shares points, in both orders, by the sketches' places.

    On a map, equal coordinates are the same point. Scans of a sensor also coincide here and there, so they overlap
    only where nearly all the points of a region are shared.
    """
    twins: dict[str, list[int]] = {}
    for place, sketch in enumerate(sketches):
        if sketch.count:
            twins.setdefault(sketch.fingerprint, []).append(place)
    groups = list(twins.values())
    distinct = [sketches[group[0]] for group in groups]
    found = {(place, place): (1.0, True) for place, group in enumerate(groups) if len(group) > 1}
    found |= dict(_sharing_points(distinct, survey)) | dict.fromkeys(_rounded_copies(distinct), (1.0, True))
    return [
        Overlap(first, second, *verdict)
        for (a, b), verdict in found.items()
        for first in groups[a]
        for second in groups[b]
        if first != second
    ]


def _rounded_copies(sketches: Sequence[Sketch]) -> Iterator[tuple[int, int]]:
    from scipy.spatial import KDTree

    if len(sketches) > 1:
        probes = np.array([np.append(sketch.probe, sketch.count) for sketch in sketches], np.float64)
        for a, b in KDTree(probes).query_pairs(ROUNDING, p=np.inf):
            # A fixed sensor's scans can agree at every probe, but then they agree exactly.
            if (probes[a] != probes[b]).mean() > 0.5:
                yield from ((a, b), (b, a))


def _sharing_points(sketches: Sequence[Sketch], survey: bool) -> Iterator[tuple[tuple[int, int], tuple[float, bool]]]:
    if len(sketches) < 2:
        return
    sizes = [len(sketch.hashes) for sketch in sketches]
    hashes = np.concatenate([sketch.hashes for sketch in sketches])
    _, ids, owner_counts = np.unique(hashes, return_inverse=True, return_counts=True)
    is_background = owner_counts[ids] > MAX_OWNERS
    backgrounds = np.split(is_background, np.cumsum(sizes)[:-1])

    rows = np.flatnonzero(~is_background & (owner_counts[ids] > 1))
    rows = rows[np.argsort(ids[rows], kind="stable")]
    ids, owners = ids[rows], np.repeat(np.arange(len(sketches)), sizes)[rows]
    steps = range(1, MAX_OWNERS)
    pairs = np.concatenate([np.column_stack([owners[:-n], owners[n:]])[ids[:-n] == ids[n:]] for n in steps])
    for (a, b), shared in zip(*np.unique(pairs, axis=0, return_counts=True), strict=True):
        if shared < LEAST_SHARED:
            continue
        limit = np.uint64(min(sketches[a].limit, sketches[b].limit))
        seen = [(sketches[own].hashes <= limit) & ~backgrounds[own] for own in (a, b)]
        clouds = [sketches[own].xyz[mask] for own, mask in zip((a, b), seen, strict=True)]
        common = sketches[a].xyz[seen[0] & np.isin(sketches[a].hashes, sketches[b].hashes)]
        low, high = common.min(0) - 0.001, common.max(0) + 0.001
        inside = np.array([((xyz >= low) & (xyz <= high)).all(1).sum() for xyz in clouds])
        if survey or shared >= MOST * inside.min():
            totals = np.array([len(xyz) for xyz in clouds])
            is_copy = bool(shared >= MOST * totals.min() and (inside >= 0.6 * totals).all())
            yield (int(a), int(b)), (shared / totals[0], is_copy)
            yield (int(b), int(a)), (shared / totals[1], is_copy)
