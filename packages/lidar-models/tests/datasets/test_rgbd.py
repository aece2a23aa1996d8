import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

from lidar_models.datasets.rgbd import RGBDFrames
from lidar_models.datasets.rgbd.frame import read_pair
from lidar_models.datasets.sunrgbd import read_points
from lidar_models.simulator import simulate

CAMERA = "20 0 7.5\n0 10 5.5\n0 0 1\n"
DEPTH = np.full((12, 16), 2000, np.uint16)
DEPTH[0, :2] = 0, 65535


def write(root, color, depth, size=(16, 12), values=DEPTH):
    for name, picture in ((color, Image.new("RGB", size, "red")), (depth, Image.fromarray(values))):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        picture.save(root / name)
    return root / color


def pixels(pair):
    projected = pair.xyz @ pair.projection[:, :3].T + pair.projection[:, 3]
    return projected[:, :2] / projected[:, 2:]


def sample(picture, places):
    columns, rows = np.rint(places).astype(int).T
    return picture[rows.clip(0, len(picture) - 1), columns.clip(0, picture.shape[1] - 1)].astype(float)


def wrong(places):
    """Shifted by 4 pixels each way, and transposed."""
    return [*(places + shift for shift in [(4, 0), (-4, 0), (0, 4), (0, -4)]), places[:, ::-1]]


def color_errors(data, frame):
    pair, colors = read_pair(frame), read_points(frame.depth).colors
    return [np.abs(sample(pair.image, places) - colors).mean() for places in (pixels(pair), *wrong(pixels(pair)))]


def test_real_points_land_on_pixels_of_their_own_colour(samples):
    data = RGBDFrames(samples / "data/sunrgbd/sunrgbd_trainval")
    assert (len(data.frames("train")), len(data.frames("val"))) == (4, 1)
    for frame in data.frames("trainval"):
        right, *others = color_errors(data, frame)
        assert right < min(1, min(others) / 4)


def test_real_raw_frames_are_upright_and_their_depth_steps_land_on_edges(samples):
    data = RGBDFrames(samples / "data/sunrgbd/raw")
    assert len(data.pairs("train")) == 2
    for pair in data.pairs("train"):
        # Level surfaces gather heights in a few bins, and best with no further pitch.
        pitches, (_, y, z) = np.arange(-30, 31), pair.xyz[::10].T
        peaks = [np.histogram(z * np.cos(a) + y * np.sin(a), 300, (-3, 3))[0].max() for a in np.radians(pitches)]
        assert abs(pitches[np.argmax(peaks)]) <= 3
        assert 1 < np.median(pair.xyz[:, 1]) < 5
        places = pixels(pair)
        np.testing.assert_allclose(places, places.round(), atol=0.1)
    pair = data.pairs("train")[0]  # the other frame's two images are themselves out of register
    places, edges = pixels(pair), ndimage.gaussian_gradient_magnitude(pair.image.mean(2), 2)
    steps = places[1:][(np.abs(np.diff(pair.xyz[:, 1])) > 0.1) & (np.abs(np.diff(places[:, 0])) < 4)]
    assert sample(edges, steps).mean() > 1.5 * max(
        sample(edges, other).mean() for other in (steps + 20, steps[:, ::-1])
    )


def test_real_7_scenes_frames(samples):
    data = RGBDFrames(samples / "data/rgbd_7scenes")
    assert [frame.color.name for frame in data.frames("val")] == ["frame-000800.color.jpg", "frame-000900.color.jpg"]
    pair, depth = data.pairs("val")[0], np.asarray(Image.open(data.frames("val")[0].depth))
    assert len(pair.xyz) == ((depth > 0) & (depth < 65535)).sum()
    np.testing.assert_allclose(sample(depth, pixels(pair)), pair.xyz[:, 1] * 1000, atol=0.01)


def test_simulated_rooms_keep_their_split_and_project_exactly(tmp_path):
    simulate(tmp_path, format="sunrgbd", train_scenes=1, val_scenes=2, frames=1)
    data = RGBDFrames(tmp_path)
    assert [frame.color.stem for frame in data.frames("trainval")] == ["005051", "000001", "000002"]
    for frame in data.frames("trainval"):
        places = pixels(RGBDFrames.read(frame.color))
        np.testing.assert_allclose(places, places.round(), atol=0.3)
        right, *others = color_errors(data, frame)
        assert right < min(others)


@pytest.mark.parametrize(
    ("color", "depth", "intrinsics"),
    [
        ("seq/frame-{:06d}.color.jpg", "seq/frame-{:06d}.depth.png", "camera-intrinsics.txt"),
        ("color/{}.jpg", "depth/{}.png", "intrinsics.txt"),
        ("RGB/rgb_{}.PNG", "Depth/depth_{:04d}.png", "K.txt"),
        ("a/{}.jpg", "a/{}_depth.tif", "a/cam_K.txt"),
    ],
)
def test_users_names(tmp_path, color, depth, intrinsics):
    paths = [write(tmp_path, color.format(number), depth.format(number)) for number in range(11)]
    with pytest.raises(FileNotFoundError, match="no intrinsics"):
        RGBDFrames(tmp_path)
    (tmp_path / intrinsics).write_text(CAMERA)
    (tmp_path / "loop").symlink_to(tmp_path)
    data = RGBDFrames(tmp_path)
    assert [[frame.color for frame in data.frames(split)] for split in ("train", "val")] == [paths[:9], paths[9:]]
    xyz = RGBDFrames.read(paths[0]).xyz
    assert (xyz.shape, xyz.dtype) == ((190, 3), np.float32)
    np.testing.assert_allclose(xyz[-1], [0.75, 2, -1.1], atol=1e-6)


def test_each_linked_source_is_split_alone(tmp_path):
    (tmp_path / "data").mkdir()
    for name, count in (("a", 2), ("b", 3)):
        for number in range(count):
            write(tmp_path / name, f"rgb/{number}.png", f"depth/{number}.png")
        (tmp_path / name / "intrinsics.txt").write_text(CAMERA)
        (tmp_path / "data" / name).symlink_to(tmp_path / name)
    assert [frame.color for frame in RGBDFrames(tmp_path / "data").frames("val")] == [tmp_path / "data/b/rgb/2.png"]


@pytest.mark.parametrize(
    "files",
    [
        {"intrinsics.txt": CAMERA},
        {"intrinsics.csv": "fx,fy,cx,cy\n40,20,15.5,11.5\n"},
        {"camera_intrinsic.json": json.dumps({"intrinsic_matrix": [20, 0, 0, 0, 10, 0, 7.5, 5.5, 1]})},
        {
            "intrinsic/intrinsic_depth.txt": CAMERA,
            "intrinsic/intrinsic_color.txt": "40 0 15.5 0\n0 20 11.5 0\n0 0 1 0\n0 0 0 1",
            "intrinsic/extrinsic_color.txt": "1 0 0 0\n0 1 0 0\n0 0 1 0\n0 0 0 1",
        },
    ],
)
def test_colour_larger_than_depth(tmp_path, files):
    path = write(tmp_path, "color/0.jpg", "depth/0.png", size=(32, 24))
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    pair = RGBDFrames.read(path)
    np.testing.assert_allclose([*pair.xyz[-1], *pixels(pair)[-1]], [0.75, 2, -1.1, 30.5, 22.5], atol=1e-4)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.floats(5, 900), st.sampled_from([" ", ",", "\t", ";\r\n"]), st.sampled_from(["%r", "%.18e", "[%.12f]"]))
def test_intrinsics_in_any_notation(tmp_path_factory, focal, separator, notation):
    path = write(tmp_path_factory.mktemp("frames"), "0.jpg", "0.depth.png")
    text = separator.join(notation % value for value in (focal, 0, 7.5, 0, focal, 5.5, 0, 0, 1))
    path.with_name("K.txt").write_text(f"# camera 2\n\n{text}", "utf-8-sig")
    np.testing.assert_allclose(
        RGBDFrames.read(path).projection, [[focal, 7.5, 0, 0], [0, 5.5, -focal, 0], [0, 1, 0, 0]]
    )


@pytest.mark.parametrize(
    ("options", "camera", "cause"),
    [
        ({"values": DEPTH // 1000}, CAMERA, "implausible in millimetres"),
        ({"values": DEPTH.astype(np.uint8)}, CAMERA, "16-bit"),
        ({"size": (32, 12)}, CAMERA, "differ in shape"),
        ({}, "500 500 320 240", "principal point"),
        ({}, "1 2 3", "found 3 numbers"),
    ],
)
def test_faults_are_named(tmp_path, options, camera, cause):
    path = write(tmp_path, "rgb/0.png", "depth/0.png", **options)
    (tmp_path / "intrinsics.txt").write_text(camera)
    with pytest.raises(ValueError, match=cause):
        RGBDFrames.read(path)
