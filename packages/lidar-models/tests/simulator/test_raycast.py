import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lidar_models.simulator.raycast import BOX, CYLINDER, ELLIPSOID, WHEEL, Solids, cast_rays

ELEVATIONS = np.radians(np.linspace(-60, 60, 9))
AZIMUTHS = np.arange(36) * np.pi / 18
LUCK = np.random.default_rng(0).standard_exponential(20011)


def directions(elevations, azimuths):
    up, around = np.meshgrid(elevations, azimuths, indexing="ij")
    return np.stack([np.cos(up) * np.cos(around), np.cos(up) * np.sin(around), np.sin(up)], axis=-1)


def upright(shapes, centers, half_sizes, free_path=0.0):
    count = len(shapes)
    arrays = np.array(shapes), np.array(centers, float), np.tile(np.eye(3), (count, 1, 1)), np.array(half_sizes, float)
    return Solids(*arrays, np.zeros((count, 2)), np.full(count, free_path), np.arange(count))


def gauge(solids, index, points):
    """Below 1 inside the solid, and 1 on its surface."""
    local = (points - solids.centers[index]) @ solids.rotations[index] / solids.half_sizes[index]
    x, y, z = np.moveaxis(local, -1, 0)
    lost_x, lost_y = (taper * (z + 1) / 2 for taper in solids.tapers[index])
    return {
        BOX: lambda: np.maximum(np.maximum(abs(x) + lost_x, abs(y) + lost_y), abs(z)),
        CYLINDER: lambda: np.maximum(np.hypot(x, y), abs(z)),
        WHEEL: lambda: np.maximum(np.hypot(x, z), abs(y)),
        ELLIPSOID: lambda: np.sqrt(x * x + y * y + z * z),
    }[solids.shapes[index]]()


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 2**32))
def test_hits_agree_with_marching_along_every_ray(seed):
    rng = np.random.default_rng(seed)
    solids = Solids(
        shapes=np.arange(8) % 4,
        centers=rng.uniform(-4, 4, (8, 3)),
        rotations=np.linalg.qr(rng.normal(size=(8, 3, 3)))[0],
        half_sizes=rng.uniform(0.2, 2, (8, 3)),
        tapers=rng.uniform(0, 1, (8, 2)),
        free_paths=np.zeros(8),
        bodies=np.arange(8),
    )
    hits = cast_rays(solids, ELEVATIONS, AZIMUTHS, 6, LUCK)
    rays, steps = directions(ELEVATIONS, AZIMUTHS), np.arange(0.01, 6, 0.02)
    before_the_hit = steps < hits.ranges[..., None] - 1e-9
    for index in range(8):
        assert (gauge(solids, index, rays[:, :, None] * steps[:, None])[before_the_hit] > 1).all()
        own = (hits.solids == index) & (hits.ranges > 0)
        np.testing.assert_allclose(gauge(solids, index, rays[own] * hits.ranges[own, None]), 1)
    assert ((hits.solids < 0) == (hits.ranges == 6)).all()


def test_ground_is_hit_at_height_over_sine():
    hits = cast_rays(upright([BOX], [(0, 0, -3)], [(99, 99, 1)]), ELEVATIONS, AZIMUTHS, 50, LUCK)
    np.testing.assert_allclose(hits.ranges[:4], np.tile(-2 / np.sin(ELEVATIONS[:4, None]), 36))
    assert (hits.solids[4:] == -1).all()


def test_a_hidden_body_still_counts_the_rays_aimed_at_it():
    solids = upright([BOX, ELLIPSOID], [(2, 0, 0), (8, 0, 0)], [(0.1, 9, 9), (3, 3, 3)])
    hits = cast_rays(solids, ELEVATIONS, AZIMUTHS, 50, LUCK)
    assert not (hits.solids == 1).any()
    assert hits.exposed[1] == (directions(ELEVATIONS, AZIMUTHS)[..., 0] > np.sqrt(1 - (3 / 8) ** 2)).sum()


def test_foliage_lets_rays_through_by_beer_lamberts_law():
    solids = upright([ELLIPSOID], [(0, 0, 0)], [(2, 2, 2)], free_path=2.0)
    hits = cast_rays(solids, ELEVATIONS, np.arange(2000) * np.pi / 1000, 50, LUCK)
    assert (hits.solids < 0).mean() == pytest.approx(np.exp(-1), abs=0.015)
