"""Whatever happens to a file, it gives its values or one line that names it."""

import laspy
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pypcd4 import Encoding, PointCloud

from lidar_models import read_cloud
from lidar_models.files.clouds import list_folder, write_labelled
from lidar_models.files.labels import read_stored_labels
from lidar_models_fixtures import write_las

ROWS = np.arange(48, dtype="<f4").reshape(12, 4) * 1.25 + 0.5
PIECES = [
    b"",
    b"0",
    b"9" * 12,
    b"-",
    b" ",
    b"\t",
    b"\n",
    b"\r",
    b",",
    b";",
    b'"',
    b"#",
    b"x",
    b"\0",
    b"\xff" * 4,
    b"nan",
]
EDITS = st.lists(st.tuples(st.integers(0, 999), st.integers(0, 4), st.sampled_from(PIECES)), min_size=1, max_size=3)
CLOUDS = (
    "ascii.pcd binary.pcd binary_compressed.pcd ascii.ply binary.ply a.las a.laz a.npy a.npz a.bin a.csv a.txt a.pts"
)


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    for encoding in "ascii", "binary", "binary_compressed":
        PointCloud.from_xyzi_points(ROWS).save(folder / f"{encoding}.pcd", Encoding(encoding))
    np.savetxt(folder / "a.txt", ROWS, "%g")
    np.savetxt(folder / "a.pts", ROWS, "%g", header="12", comments="")
    np.savetxt(folder / "a.csv", ROWS, "%g", ",", header="x,y,z,intensity", comments="")
    header = "element vertex 12\n" + "".join(f"property float {name}\n" for name in "xyzi") + "end_header\n"
    (folder / "ascii.ply").write_text(f"ply\nformat ascii 1.0\n{header}{(folder / 'a.txt').read_text()}")
    (folder / "binary.ply").write_bytes(f"ply\nformat binary_little_endian 1.0\n{header}".encode() + ROWS.tobytes())
    write_las(folder / "a.las", ROWS[:, :3], "EPSG:32617", 3)
    las = laspy.convert(laspy.read(folder / "a.las"), point_format_id=6)
    las.write(folder / "a.laz")
    np.save(folder / "a.npy", ROWS)
    np.savez(folder / "a.npz", pc=np.hstack([ROWS[:, :3], np.zeros((12, 3))]))
    ROWS.tofile(folder / "a.bin")
    (folder / "a.labels").write_text("1\n2\n30\n" * 4)
    np.arange(12, dtype="<u4").tofile(folder / "a.label")
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def mutated(content, edits):
    for place, length, piece in edits:
        at = place % (len(content) + 1)
        content = content[:at] + piece + content[at + (len(piece) if length == 4 else length) :]
    return content


def outcome(read, path):
    """None for a refusal, which must be one line that names the file."""
    try:
        return read(path)
    except ValueError as error:
        message = str(error)
    assert (message.startswith(f"{path}: "), len(message.splitlines())) == (True, 1), message
    return None


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", CLOUDS.split())
@settings(max_examples=60)
@example(edits=[(249, 0, b"0")])  # a LAS record that overstates its length
@given(edits=EDITS)
def test_a_mutated_cloud_is_read_and_copied_or_named(originals, tmp_path, name, edits):
    (path := tmp_path / name).write_bytes(mutated(originals[name], edits))
    assert list_folder(tmp_path).clouds == [path]
    if (cloud := outcome(read_cloud, path)) is None or name in ("a.bin", "a.npz"):
        return
    labels, copy = np.arange(len(cloud), dtype=np.int32) % 3, tmp_path / f".{name}"

    def copied(path):
        write_labelled(path, copy, "prediction", labels)
        return read_cloud(copy)

    if (again := outcome(copied, path)) is not None:
        np.testing.assert_array_equal(again.xyz, cloud.xyz)
        np.testing.assert_array_equal(again.fields["prediction"], labels)


@pytest.mark.parametrize("name", ["ascii.pcd", "ascii.ply", "a.csv", "a.txt", "a.pts"])
@settings(max_examples=60)
@given(row=st.integers(1, 12), edits=EDITS)
def test_a_damaged_line_changes_no_other_point(originals, tmp_path, name, row, edits):
    lines = originals[name].splitlines()
    lines[-row] = mutated(lines[-row], edits)
    (tmp_path / name).write_bytes(b"\n".join(lines))
    if (cloud := outcome(read_cloud, tmp_path / name)) is not None:
        assert {*map(tuple, np.delete(ROWS[:, :3], -row, 0).tolist())} <= {*map(tuple, cloud.xyz.tolist())}


@pytest.mark.parametrize("name", ["a.labels", "a.label", "a.npy"])
@settings(max_examples=60)
@given(edits=EDITS)
def test_a_mutated_label_file_gives_numbers_or_is_named(originals, tmp_path, name, edits):
    (tmp_path / name).write_bytes(mutated(originals[name], edits))
    values = outcome(read_stored_labels, tmp_path / name)
    assert values is None or (values.ndim, values.dtype.kind in "fiu") == (1, True)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('\ufeffLabel;\r\n"1";\r\n\r\n2,0;\r\n\x1a', [1, 2]),
        ("1.0e+00\r-1\r", [1, -1]),
        (' road \n"traffic sign"\n', ["road", "traffic sign"]),
        ("1 17\n2 18\n", "one is '1 17'"),
        ("1\n2\n#N/A\n", "one is '#N/A'"),
        ("1\0\n\0", "UTF-8"),
    ],
)
def test_label_lines_as_people_save_them(tmp_path, content, expected):
    (tmp_path / "a.txt").write_bytes(content.encode())
    if isinstance(expected, str):
        with pytest.raises(ValueError, match=expected):
            read_stored_labels(tmp_path / "a.txt")
    else:
        assert read_stored_labels(tmp_path / "a.txt").tolist() == expected


def test_a_label_file_of_floats_or_text_is_not_read_as_uint32(tmp_path):
    for content, cause in (np.float32([1, 2]).tobytes(), "floats"), (b"10\r\n40\r\n", "text"):
        (tmp_path / "a.label").write_bytes(content)
        with pytest.raises(ValueError, match=f"holds {cause}"):
            read_stored_labels(tmp_path / "a.label")
    np.uint32([10, 13, 48]).tofile(tmp_path / "a.label")
    assert read_stored_labels(tmp_path / "a.label").tolist() == [10, 13, 48]
