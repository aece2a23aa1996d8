"""A `.bin` is never read at the wrong row width, nor refused at the right one."""

import numpy as np
import pytest

from lidar_models import read_cloud
from lidar_models_fixtures import first_scan


def widened(rows, extras):
    random, count = np.random.default_rng(0), len(rows)
    columns = {
        "i": rows[:, 3],
        "time": np.linspace(0, 0.1, count),
        "stamp": np.linspace(1.6e15, 1.7e15, count),
        "zero": np.zeros(count),
        "ring": np.arange(count) % 32,
        "elongation": random.random(count) / 3,
        "rgb": random.integers(256, size=(count, 3)),
    }
    return np.column_stack([rows[:, :3], *(columns[name] for name in extras.split())])


def check_every_width(path, rows):
    for extras in "", "i time", "i zero", "i stamp", "i elongation time", "rgb", "i rgb", "i time ring zero zero":
        wide = widened(rows, extras).astype("<f4")
        wide.tofile(path)
        with pytest.raises(ValueError, match=rf"a\.bin: .*rows of {wide.shape[1]} float32.*--columns"):
            read_cloud(path)
        np.testing.assert_array_equal(read_cloud(path, columns="x,y,z" + ",_" * (wide.shape[1] - 3)).xyz, wide[:, :3])
    for extras in "", "i":
        widened(rows, extras).astype("<f8").tofile(path)
        with pytest.raises(ValueError, match=f"rows of {3 + len(extras)} float64.*float64:x,y,z"):
            read_cloud(path)
    np.testing.assert_array_equal(read_cloud(path, columns="float64:x,y,z,intensity").intensity, rows[:, 3])
    rows.astype("<f4").tofile(path)
    assert len(read_cloud(path)) == len(rows)


@pytest.mark.parametrize("count", [40, 41, 240])
def test_a_few_random_points(tmp_path, count):
    random = np.random.default_rng(count)
    check_every_width(
        tmp_path / "a.bin", np.column_stack([random.normal(0, [8, 8, 0.6], (count, 3)), random.random(count)])
    )


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("source", ["simulated", "kitti_front", "nuscenes"])
def test_scans_saved_at_other_widths(request, tmp_path, source, shuffled):
    if source == "simulated":
        cloud = read_cloud(first_scan(request.getfixturevalue("streets")))
    else:
        cloud = read_cloud(min((request.getfixturevalue("samples") / "data" / source).rglob("*.bin")))
    rows = np.column_stack([cloud.xyz, cloud.intensity])
    check_every_width(tmp_path / "a.bin", np.random.default_rng(0).permutation(rows) if shuffled else rows)


def test_no_cloud_of_four_columns_is_refused(tmp_path):
    random = np.random.default_rng(0)
    grid = np.indices((7, 5, 3, 1)).reshape(4, -1).T
    in_turn = np.tile([[30, 9, 2, 0.1], [4, 1, -1.7, 0.9]], (200, 1)) + random.normal(0, 0.01, (400, 4))
    gaps = np.where(random.random((400, 1)) < 0.7, np.nan, in_turn)
    clouds = [grid, in_turn, gaps, np.nan_to_num(gaps), in_turn + np.array([5e5, 4e6, 300, 0]), np.zeros((99, 4))]
    for count in range(16, 100):
        clouds += [random.random((count, 4)), random.normal(0, 9, (count, 4)), random.integers(9, size=(count, 4))]
    for rows in clouds:
        rows.astype("<f4").tofile(tmp_path / "a.bin")
        assert len(read_cloud(tmp_path / "a.bin")) == len(rows)


def test_a_ring_column_does_not_make_another_sensor_nuscenes(tmp_path):
    rows = widened(np.random.default_rng(0).random((64, 4)) * [9, 9, 9, 1], "i ring").astype("<f4")
    rows.tofile(tmp_path / "a.bin")
    cloud = read_cloud(tmp_path / "a.bin")
    assert (len(cloud), cloud.intensity_scale, cloud.rings) == (64, None, None)
    assert read_cloud(tmp_path / "a.bin", label_field="column4").fields["column4"].tolist() == rows[:, 3].tolist()


def test_columns_of_several_types(tmp_path):
    np.rec.fromarrays([[1.5], [2], [3], [7], [9]], formats="<f8,<f8,<f8,u1,<u2").tofile(tmp_path / "a.bin")
    cloud = read_cloud(tmp_path / "a.bin", columns="float64:x,y,z,uint8:intensity,uint16:label")
    assert (cloud.xyz.tolist(), cloud.intensity.tolist(), cloud.fields["label"].tolist()) == ([[1.5, 2, 3]], [7], [9])
    with pytest.raises(ValueError, match="27 bytes is not a whole number of the 12-byte rows"):
        read_cloud(tmp_path / "a.bin", columns="x,y,z")


@pytest.mark.parametrize("name", ["a.pcd.bin", "renamed.bin"])
def test_a_unit_leaves_rings_and_the_intensity_scale_alone(tmp_path, name):
    rings, azimuths = np.arange(640) % 32, np.arange(640) // 32 * 0.31
    rows = [9 * np.cos(azimuths), 9 * np.sin(azimuths), rings / 9 - 3, rings * 7, rings]
    np.column_stack(rows).astype("<f4").tofile(tmp_path / name)
    cloud = read_cloud(tmp_path / name, unit="m")
    assert (cloud.intensity_scale, cloud.rings.tolist()) == (255, rings.tolist())
