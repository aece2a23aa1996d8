from random import Random

import numpy as np
import pytest
from shapely import affinity, box

from lidar_models.datasets.sunrgbd import CLASSES, SUNRGBD
from lidar_models.simulator import simulate, simulate_room
from lidar_models.simulator.raycast import BOX, Solids, cast_pixels
from lidar_models.simulator.rooms.room import Room
from lidar_models.simulator.street import rotation


@pytest.fixture(scope="module")
def views():
    return [next(simulate_room(seed)) for seed in range(60)]


def test_views_show_a_few_objects_of_every_class(views):
    assert np.mean([2 <= len(view.boxes) <= 6 for view in views]) > 0.8
    assert set(np.concatenate([view.box_labels for view in views])) == set(range(len(CLASSES)))
    assert all((view.tilt @ (0, 1, 0))[2] < 0 for view in views)


def test_boxes_stand_on_the_floor_and_hold_points_and_a_sofa_faces_along_its_yaw(views):
    for view in views:
        for (*center, length, width, height, yaw), label in zip(view.boxes, view.box_labels, strict=True):
            own = (view.xyz - center) @ rotation(2, yaw)
            own = own[(np.abs(own) < np.array([length, width, height]) / 2 + 0.02).all(1)]
            assert len(own) > 30
            assert center[2] - height / 2 < np.quantile(view.xyz[:, 2], 0.01) + 0.03
            if CLASSES[label] == "sofa":
                assert (own[own[:, 2] > height / 2 - 0.05, 0] < 0).all()


def test_furniture_does_not_overlap():
    for seed in range(20):
        shapes = []
        for item, x, y, _, yaw in (place for place in Room(Random(seed)).placed if place.z == 0):
            length, width, _ = item.size
            upright = box(x - length / 2, y - width / 2, x + length / 2, y + width / 2)
            shapes.append(affinity.rotate(upright, yaw, use_radians=True))
        assert not any(a.intersects(b) for index, a in enumerate(shapes) for b in shapes[:index])


def test_pixels_equal_a_slab_test_of_every_ray_with_every_box():
    rng, count = np.random.default_rng(0), 40
    centers, halves = rng.uniform(-3, 3, (count, 3)), rng.uniform(0.05, 0.3, (count, 3)) * (8, 1, 1)
    turns = rotation(2, rng.uniform(0, 7, count)) @ rotation(1, rng.uniform(0, 7, count))
    slopes = np.linspace(1.5, -1.5, 40)
    solids = Solids(
        np.full(count, BOX), centers, turns, halves, np.zeros((count, 2)), np.zeros(count), np.arange(count)
    )
    rays = np.stack(np.broadcast_arrays(1, slopes, slopes[:, None]), -1)
    expected = np.full((40, 40), 8.0)
    for center, turn, half in zip(centers, turns, halves, strict=True):
        faces = np.array([(center @ turn + side * half) / (rays @ turn) for side in (-1, 1)])
        enter, leave = faces.min(0).max(-1), faces.max(0).min(-1)
        expected = np.where((enter > 0) & (enter < leave), np.minimum(enter, expected), expected)
    assert 0.1 < (expected < 8).mean() < 0.9
    np.testing.assert_allclose(cast_pixels(solids, slopes, slopes, 8).ranges, expected)


def test_the_files_hold_the_views(tmp_path):
    calls = []
    simulate(tmp_path, format="sunrgbd", train_scenes=1, val_scenes=1, frames=2, progress=lambda *c: calls.append(c))
    data = SUNRGBD(tmp_path)
    assert [frame.name[:6] for frame in data.frames("trainval")] == ["005051", "005052", "000001", "000002"]
    assert calls == [(done, 4) for done in range(1, 5)]
    for (cloud, objects), view in zip(data.scenes("val"), simulate_room((0, 0, 2), frames=2), strict=True):
        np.testing.assert_allclose(cloud.xyz, view.xyz, atol=2e-3)
        np.testing.assert_array_equal(cloud.colors, view.colors)
        np.testing.assert_array_equal(objects.boxes, view.boxes)
        np.testing.assert_array_equal(objects.box_labels, view.box_labels)


@pytest.mark.parametrize(("options", "cause"), [({"sensor": "vlp16"}, "no sensor"), ({"val_scenes": 1011}, "5050")])
def test_bad_options_write_nothing(tmp_path, options, cause):
    with pytest.raises(ValueError, match=cause):
        simulate(tmp_path / "out", format="sunrgbd", **options)
    assert not (tmp_path / "out").exists()
