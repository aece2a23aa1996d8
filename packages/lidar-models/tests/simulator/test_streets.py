import dataclasses
import subprocess
import sys

import numpy as np
import pytest

from lidar_models.datasets.semantickitti import CLASSES
from lidar_models.simulator import KINDS, SENSORS, Sensor, simulate_sequence
from lidar_models.simulator.street import Street


@pytest.fixture(scope="module")
def scans():
    return [next(simulate_sequence(seed)) for seed in range(24)]


def same(first, second):
    return all(map(np.array_equal, dataclasses.astuple(first), dataclasses.astuple(second)))


def test_a_seed_gives_one_street_however_many_frames_are_asked_for(scans):
    assert same(scans[3], next(simulate_sequence(3, frames=50)))
    assert len({len(scan.points) for scan in scans}) > 20


@pytest.mark.parametrize("sensor", [*SENSORS.values(), Sensor(elevations=[-10], columns=90, range_noise=0)])
def test_points_lie_on_the_sensors_beams_in_kittis_order(sensor):
    frame = next(simulate_sequence(1, sensor=sensor))
    x, y, z, intensity = frame.points.astype(float).T
    assert frame.points.dtype == np.float32
    assert len(x) > 0.4 * len(sensor.elevations) * sensor.columns
    np.testing.assert_allclose(
        np.degrees(np.arctan2(z, np.hypot(x, y))), np.array(sensor.elevations)[frame.rings], atol=1e-4
    )
    columns = np.arctan2(y, x) % (2 * np.pi) * sensor.columns / (2 * np.pi)
    np.testing.assert_allclose(columns, columns.round(), atol=1e-3)
    assert (np.diff(columns.round() - frame.rings * sensor.columns) > 0).all()
    assert np.sqrt(x * x + y * y + z * z).max() < sensor.max_range + 0.1
    assert 0 <= intensity.min() < intensity.max() <= 1


def test_range_noise_and_dropout_have_the_sizes_asked_for():
    def road_errors(**noise):
        frame = next(simulate_sequence(2, sensor=Sensor(elevations=[-70, -65, -60], columns=2000, **noise)))
        rays = frame.points[frame.kinds == KINDS.index("road"), :3] @ frame.pose[:3, :3].T
        return np.linalg.norm(rays, axis=1) * (1 + frame.pose[2, 3] / rays[:, 2])

    clean, noisy = road_errors(range_noise=0, dropout=0), road_errors(range_noise=0.03, dropout=0.2)
    assert abs(clean).max() < 1e-5
    assert noisy.std() == pytest.approx(0.03, rel=0.06)
    assert len(noisy) / len(clean) == pytest.approx(0.8, abs=0.03)


def test_every_class_is_common_and_every_kind_occurs(scans):
    counts = np.array([np.bincount(scan.labels + 1, minlength=20)[1:] for scan in scans])
    assert [name for name, share in zip(CLASSES, (counts >= 30).mean(0), strict=True) if share < 0.5] == []
    assert len(np.unique(np.concatenate([scan.kinds for scan in scans]))) == len(KINDS)


def test_intensity_alone_does_not_tell_the_classes_apart(scans):
    table = np.zeros((20, 51))
    for scan in scans:
        np.add.at(table, (scan.labels + 1, (scan.points[:, 3] * 50).astype(int)), 1)
    shares = table[1:] / table[1:].sum(1, keepdims=True)
    assert shares.max(0).sum() / 19 < 0.2  # the best mean recall that any rule on intensity can reach


def test_boxes_enclose_their_points(scans):
    for scan in scans:
        assert set(scan.instances) - {0} == set(scan.box_instances)
        assert ((scan.box_visibilities > 0) & (scan.box_visibilities <= 1)).all()
        rows = zip(scan.boxes, scan.box_instances, scan.box_labels, scan.box_point_counts, strict=True)
        for box, instance, label, count in rows:
            own = scan.instances == instance
            x, y, z = (scan.points[own, :3] - box[:3]).T
            flat = (x + 1j * y) * np.exp(-1j * box[6])
            assert (np.abs([flat.real, flat.imag, z]).max(1) < box[3:6] / 2).all()
            assert scan.labels[own].tolist() == [label] * count


def test_boxes_move_at_their_velocities_and_face_that_way():
    first, second = simulate_sequence(5, frames=2)
    _, here, there = np.intersect1d(first.box_instances, second.box_instances, return_indices=True)
    before, after = (
        frame.boxes[rows, :3] @ frame.pose[:3, :3].T + frame.pose[:3, 3]
        for frame, rows in ((first, here), (second, there))
    )
    velocities = first.box_velocities[here]
    np.testing.assert_allclose((after - before)[:, :2] / 0.1, (velocities @ first.pose[:3, :3].T)[:, :2], atol=0.1)
    np.testing.assert_array_equal(first.boxes[here, 3:6], second.boxes[there, 3:6])
    moving = velocities.any(1)
    assert 5 < moving.sum() < len(moving) - 5
    turn = (velocities[moving, 0] + 1j * velocities[moving, 1]) * np.exp(-1j * first.boxes[here[moving], 6])
    assert abs(np.angle(turn)).max() < 0.01


def test_a_long_drive_stays_in_a_populated_street():
    *_, last = simulate_sequence(7, frames=5, sensor=dataclasses.replace(SENSORS["hdl32e"], rate=0.01))
    assert last.time == 400
    assert np.linalg.norm(last.pose[:2, 3]) > 1000
    assert len(last.boxes) > 20
    assert (last.labels == CLASSES.index("road")).mean() > 0.2


@pytest.mark.parametrize("key", range(20))
def test_no_two_objects_touch_nor_the_ego_vehicle(key):
    """Separating axes on the bounding boxes of all parts. Tiles of fences and hedges count as one body."""
    street, time = Street(key, 60), 3.7 * key
    scene, pose = street.around_sensor(time), street.sensor_pose(time, 1)
    origins, headings = street.locate(scene.places, time)
    body = np.repeat(np.arange(len(origins)), scene.part_counts)
    forward = np.append(np.exp(1j * headings[body]), pose[0, 0] + 1j * pose[1, 0])
    offsets = (scene.parts[:, 0] + 1j * scene.parts[:, 1]) * forward[:-1]
    center = np.append(origins[body, 0] + 1j * origins[body, 1] + offsets, pose[0, 3] + 1j * pose[1, 3])
    z, half = np.append(origins[body, 2] + scene.parts[:, 2], 1), np.vstack([scene.parts[:, 3:6], (2.5, 1, 1)])
    is_tile = (scene.part_counts == 1) & np.isin(scene.kinds, [KINDS.index("fence"), KINDS.index("vegetation")])
    owner = np.append(np.where(is_tile[body], -1, body), -2)
    above_ground = np.flatnonzero(z + half[:, 2] > 0.4)

    radius = np.hypot(half[above_ground, 0], half[above_ground, 1])
    close = abs(center[above_ground, None] - center[above_ground]) < radius[:, None] + radius
    a, b = above_ground[np.argwhere(close).T]
    touching = (owner[a] < owner[b]) & (abs(z[a] - z[b]) < half[a, 2] + half[b, 2])
    assert touching.sum() > 50
    for axis in (forward[a], forward[b], 1j * forward[a], 1j * forward[b]):
        reach = sum(
            abs((forward[i] / axis).real) * half[i, 0] + abs((forward[i] / axis).imag) * half[i, 1] for i in (a, b)
        )
        touching &= abs(((center[a] - center[b]) / axis).real) < reach
    assert [
        (KINDS[scene.kinds[body[i]]], owner[i], owner[j]) for j, i in zip(a[touching], b[touching], strict=True)
    ] == []


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"seed": -1}, "seed"), ({"seed": 0.5}, "seed"), ({"frames": 0}, "frames"), ({"sensor": "x"}, "hdl64e")],
)
def test_bad_arguments_are_refused_before_iteration(options, cause):
    with pytest.raises(ValueError, match=cause):
        simulate_sequence(**{"seed": 0} | options)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("elevations", ()),
        ("elevations", (1, -1)),
        ("elevations", (float("nan"),)),
        ("columns", 0),
        ("rate", 0),
        ("height", float("nan")),
        ("max_range", 1e6),
        ("range_noise", -1),
        ("dropout", 1),
    ],
)
def test_bad_sensors_are_refused(name, value):
    with pytest.raises(ValueError, match=name):
        dataclasses.replace(SENSORS["vlp16"], **{name: value})


def test_the_simulator_does_not_import_torch():
    code = "import sys, lidar_models.simulator; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
