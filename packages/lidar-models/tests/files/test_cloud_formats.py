"""Files are written here by other libraries or byte by byte, and read back by those libraries."""

import struct
import tracemalloc
import zipfile

import laspy
import lzf
import numpy as np
import pyproj
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from pypcd4 import Encoding, PointCloud

from lidar_models import load_model, read_cloud
from lidar_models.files.boxes import read_boxes
from lidar_models.files.clouds import list_folder, write_labelled
from lidar_models_fixtures import first_scan, write_las

ROWS = np.array([[500_000.125, 4_000_000.5, -1.25, 7], [500_001.75, 4_000_002.25, 0.5, 255], [1.5, -2.5, 3e-7, 0]])
LABELS = np.array([40, -1, 10], np.int32)


def relabelled(path, field="prediction", values=LABELS):
    target = path.with_name(f"copy{path.suffix}")
    write_labelled(path, target, field, values)
    return target


@pytest.mark.parametrize(
    ("name", "count", "returns", "first", "extras"),
    [
        ("ascii_xyz_lamppost.pcd", 1771, 1771, [-10, 0, 0], ""),
        ("ascii_xyzrgb_version_dot7.pcd", 213, 213, [0.93773, 0.33763, 0], "colors"),
        ("autzen_trim.laz", 110_000, 110_000, np.array([637177.98, 849393.95, 411.19]) * 0.3048, "intensity colors"),
        ("binary_scalar_intensity.ply", 69_792, 64_685, [0.00404511, 2.5751946, -1.5272174], "intensity"),
        ("binary_velodyne_vlp16_width0.pcd", 14_673, 14_673, [0.9607937, -0.04514182, 0.01678921], "intensity rings"),
        ("binary_xyzit_pandarqt.pcd", 12_414, 12_414, [0.13893166, 1.3247378, -0.60750616], "intensity"),
        ("compressed_organised_nan_kinect.pcd", 307_200, 249_647, [-1.494803, -1.195277, 2.967], ""),
        ("compressed_utm_airborne.pcd", 38_010, 38_010, [512743.62, 5403547.5, 308.68], ""),
        ("las12_simple.las", 1065, 1065, [637012.24, 849028.31, 431.66], "intensity colors"),
        ("multisensor_lidar.xyz", 33_656, 33_656, [-16.67, 19.53, 7.94], ""),
        ("utm17.las", 10, 10, [289814.15, 4320978.61, 170.76], "intensity colors"),
        ("utm17_header.csv", 10, 10, [289814.15, 4320978.61, 170.76], ""),
    ],
)
def test_real_files_of_other_tools(samples, tmp_path, name, count, returns, first, extras):
    path = samples / "data/user_files" / name
    cloud = read_cloud(path)
    assert (len(cloud), cloud.returns().sum()) == (count, returns)
    np.testing.assert_allclose(cloud.xyz[cloud.returns()][0], first, rtol=2e-7, atol=1e-7)
    assert [part for part in ("intensity", "colors", "rings") if getattr(cloud, part) is not None] == extras.split()
    labels = np.arange(count, dtype=np.int32) % 9 - 1
    write_labelled(path, tmp_path / name, "prediction", labels)
    *kept, added = read_cloud(tmp_path / name).fields.values()
    np.testing.assert_equal(kept, list(cloud.fields.values()))
    np.testing.assert_array_equal(added, labels)


@given(
    order=st.permutations(range(5)),
    kind=st.sampled_from(["u1", "u2", "i4", "f4", "f8"]),
    name=st.sampled_from(["intensity", "Intensity", "reflectivity", "remission"]),
    encoding=st.sampled_from([Encoding.ASCII, Encoding.BINARY, Encoding.BINARY_COMPRESSED]),
)
def test_pcd_fields_of_any_order_and_type(tmp_path, order, kind, name, encoding):
    rows = np.tile(np.column_stack([ROWS, [1, 2, 3]]), (20, 1))
    names, types = np.array(["X", "y", "z", name, "label"])[order], np.array(["f8"] * 3 + [kind, "u2"])[order]
    PointCloud.from_points(rows[:, order], names.tolist(), types.tolist()).save(tmp_path / "a.pcd", encoding)
    cloud, labels = read_cloud(tmp_path / "a.pcd"), np.tile(LABELS, 20)
    np.testing.assert_array_equal(np.column_stack([cloud.xyz, cloud.intensity]), rows[:, :4])
    copy = PointCloud.from_path(relabelled(tmp_path / "a.pcd", values=labels))
    assert (copy.metadata.data, copy.types[:5]) == (encoding, PointCloud.from_path(tmp_path / "a.pcd").types)
    np.testing.assert_array_equal(copy.numpy(), np.column_stack([rows[:, order], labels]))
    replaced = PointCloud.from_path(relabelled(tmp_path / "a.pcd", "label", abs(labels)))
    assert (len(replaced.fields), replaced.pc_data["label"].tolist()) == (5, abs(labels).tolist())


@pytest.mark.parametrize("encoding", ["binary", "binary_compressed"])
def test_pcd_padding_and_lists_survive(tmp_path, encoding):
    header = "FIELDS x y z _ rgb hist _\nSIZE 4 4 4 1 4 2 1\nTYPE F F F U F U U\nCOUNT 1 1 1 4 1 3 12\n"
    header = f"# .PCD\r\nVERSION 0.7\n{header}WIDTH 2\nHEIGHT 15\nVIEWPOINT 1 2 3 1 0 0 0\nPOINTS 30\nDATA {encoding}\n"
    fields = [("x", "f4"), ("y", "f4"), ("z", "f4"), ("a", "u1", 4), ("rgb", "u4"), ("hist", "u2", 3), ("b", "u1", 12)]
    rows = np.zeros(30, fields)
    rows["x"], rows["z"], rows["rgb"], rows["hist"] = np.arange(30), 2, 0x102030, np.arange(90).reshape(30, 3)
    body = rows.tobytes()
    if encoding != "binary":
        plain = b"".join(rows[name].tobytes() for name in rows.dtype.names)
        body = struct.pack("<II", len(lzf.compress(plain)), len(plain)) + lzf.compress(plain)
    (tmp_path / "a.pcd").write_bytes(header.encode() + body)
    cloud = read_cloud(tmp_path / "a.pcd")
    assert (cloud.xyz[29].tolist(), cloud.colors[29].tolist()) == ([29, 0, 2], [16, 32, 48])
    head, _, copied = relabelled(tmp_path / "a.pcd", values=np.full(30, 7, "i4")).read_bytes().partition(b"DATA ")
    assert all(part in head for part in (b"x y z _ rgb hist _ prediction", b"WIDTH 2\nHEIGHT 15", b"VIEWPOINT 1.0 2.0"))
    copied = copied.partition(b"\n")[2]
    if encoding == "binary":
        assert np.frombuffer(copied, [("old", rows.dtype), ("new", "i4")])["old"].tobytes() == body
    else:
        assert lzf.decompress(copied[8:], 10**4) == plain + np.full(30, 7, "i4").tobytes()


@pytest.mark.parametrize("encoding", ["binary", "binary_compressed"])
def test_pcd_padding_of_no_bytes(tmp_path, encoding):
    header = "FIELDS x y _ z\nSIZE 4 4 1 4\nTYPE F F U F\nCOUNT 1 1 0 1\nWIDTH 30\nHEIGHT 1\nPOINTS 30\n"
    rows = np.tile(np.float32([-1.11, -3.889, 0.327]), (30, 1))
    packed = lzf.compress(rows.T.tobytes())
    body = rows.tobytes() + bytes(99) if encoding == "binary" else struct.pack("<II", len(packed), 360) + packed
    (tmp_path / "a.pcd").write_bytes(f"{header}DATA {encoding}\n".encode() + body)
    np.testing.assert_array_equal(read_cloud(relabelled(tmp_path / "a.pcd", values=np.ones(30, "i4"))).xyz, rows)


@pytest.mark.parametrize("alpha", [0, 0x4B, 0xFF])
def test_packed_colours_as_bits_or_as_an_integer(tmp_path, alpha):
    header = b"FIELDS x y z rgb\nSIZE 4 4 4 4\nTYPE F F F F\nWIDTH 1\nHEIGHT 1\nPOINTS 1\nDATA "
    packed = alpha << 24 | 0x0A14C8
    for body in b"ascii\n1 2 3 %d\n" % packed, b"binary\n" + struct.pack("<fffI", 1, 2, 3, packed):
        (tmp_path / "a.pcd").write_bytes(header + body)
        assert read_cloud(tmp_path / "a.pcd").colors.tolist() == [[10, 20, 200]]


def test_points_past_the_headers_count_are_not_dropped(tmp_path):
    for path in whole_files(tmp_path):
        if path.suffix in (".pcd", ".ply"):
            path.write_bytes(path.read_bytes().replace(b"POINTS 100", b"POINTS 90").replace(b"ex 100", b"ex 90"))
            with pytest.raises(ValueError, match="more than the 90 points"):
                read_cloud(path)


def test_a_text_pcd_keeps_its_digits(tmp_path):
    header = "VERSION .5\nFIELDS x y z rgb\nSIZE 4 4 4 4\nTYPE F F F F\nWIDTH 1\nHEIGHT 1\nPOINTS 1\nDATA ascii\n"
    (tmp_path / "a.pcd").write_text(header + "\n1e-20  nan\t3 1.4809146e-39 \r\n")
    assert read_cloud(tmp_path / "a.pcd").colors.tolist() == [[16, 32, 48]]
    assert relabelled(tmp_path / "a.pcd", values=LABELS[:1]).read_text().endswith("\n1e-20 nan 3 1.4809146e-39 40\n")


@pytest.mark.parametrize("encoding", ["ascii", "binary"])
def test_a_mesh_keeps_its_faces(tmp_path, encoding):
    mesh = trimesh.Trimesh(np.eye(3), [[0, 1, 2]], vertex_colors=[[9, 8, 7, 255]] * 3, process=False)
    mesh.export(tmp_path / "a.ply", encoding=encoding, vertex_normal=True)
    cloud, copy = read_cloud(tmp_path / "a.ply"), trimesh.load(relabelled(tmp_path / "a.ply"), process=False)
    assert (cloud.xyz.tolist(), cloud.colors[0].tolist()) == (np.eye(3).tolist(), [9, 8, 7])
    np.testing.assert_allclose(cloud.normals, 3**-0.5, atol=1e-6)
    assert (copy.vertices.tolist(), copy.faces.tolist()) == (np.eye(3).tolist(), [[0, 1, 2]])
    assert copy.metadata["_ply_raw"]["vertex"]["data"]["prediction"].ravel().tolist() == LABELS.tolist()


def test_a_big_endian_ply_with_other_names(tmp_path):
    properties = "property double Z\nproperty float64 Y\nproperty double X\nproperty double scalar_Intensity\n"
    header = f"ply\nformat binary_big_endian 1.0\ncomment Größe\nelement vertex 3\n{properties}end_header\n"
    (tmp_path / "a.PLY").write_bytes(
        header.replace("\n", "\r\n").encode() + ROWS[:, [2, 1, 0, 3]].astype(">f8").tobytes()
    )
    cloud = read_cloud(relabelled(tmp_path / "a.PLY"))
    np.testing.assert_array_equal(np.column_stack([cloud.xyz, cloud.intensity]), ROWS)
    assert cloud.fields["prediction"].tolist() == LABELS.tolist()


@pytest.mark.parametrize("name", ["a.las", "a.laz"])
@pytest.mark.parametrize(
    ("system", "point_format", "metres"),
    [("EPSG:32617", 3, (1, 1)), ("EPSG:2992", 1, (0.3048, 0.3048)), ("EPSG:2263+5703", 7, (1200 / 3937, 1))],
)
def test_las_is_read_in_metres_and_written_back_unchanged(tmp_path, name, system, point_format, metres):
    write_las(tmp_path / name, ROWS[:2, :3], system, point_format, intensity=[7, 60_000], classification=[2, 6])
    cloud, original = read_cloud(tmp_path / name), laspy.read(tmp_path / name)
    np.testing.assert_allclose(cloud.xyz, ROWS[:2, :3] * np.array(metres)[[0, 0, 1]], rtol=1e-12)
    copy = laspy.read(relabelled(tmp_path / name, values=LABELS[:2]))
    assert (copy.header.parse_crs(), copy.header.are_points_compressed) == (pyproj.CRS(system), name == "a.laz")
    assert copy.prediction.tolist() == [40, -1]
    for dimension in ("x", "y", "z", *original.point_format.dimension_names):
        np.testing.assert_array_equal(copy[dimension], original[dimension])
    assert list(laspy.read(relabelled(tmp_path / name, "classification", np.array([5, 0]))).classification) == [5, 0]
    with pytest.raises(ValueError, match=name):
        relabelled(tmp_path / name, "classification", np.array([300, 0]))


def test_longitudes_are_not_taken_for_metres(tmp_path):
    write_las(tmp_path / "a.las", np.array([[8.5, 47.3, 400]]), "EPSG:4326", 6)
    (tmp_path / "a.csv").write_text("lon,lat,alt\n8.5,47.3,400\n")
    np.savetxt(tmp_path / "a.xyz", np.random.default_rng(0).random((20, 3)) * [1e-3, 1e-3, 20] + [8.5, 47.3, 400])
    assert len(read_cloud(tmp_path / "a.xyz", unit="m")) == 20
    for name, remedy in ("a.las", "reproject"), ("a.csv", "x, y and z in metres"), ("a.xyz", "degrees; reproject"):
        with pytest.raises(ValueError, match=remedy):
            read_cloud(tmp_path / name)


@given(
    separator=st.sampled_from([",", ", ", ";", "\t", " ", "   ", "|"]),
    header=st.sampled_from([None, "x y z intensity", "//X Y Z Intensity", "Easting(m) NORTHING Elevation[m] i"]),
    order=st.permutations(range(4)),
    title=st.sampled_from(["", "Survey of 3 May, 2 lanes", "Größe", "3"]),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    flags=st.sets(st.sampled_from(["comma", "quotes", "gaps", "bom", "latin", "trailing"])),
)
def test_text_as_spreadsheets_save_it(tmp_path, separator, header, order, title, ending, flags):
    order = order if header and not header.startswith("/") else range(4)
    table = ([header.split()] if header else []) + [list(map(repr, row)) for row in ROWS.tolist()]
    quoted = "quotes" in flags or ("comma" in flags and "," in separator)
    if (quoted and (separator == ", " or "//" in str(header))) or ("comma" in flags and separator == ", "):
        return
    cells = [[row[at].replace(".", "," if "comma" in flags else ".") for at in order] for row in table]
    lines = [separator.join(f'"{cell}"' if quoted else cell for cell in row) for row in cells]
    lines = [line + separator * ("trailing" in flags) for line in lines]
    if "gaps" in flags:
        lines[-1:] = ["", separator * 3, lines[-1], ""]
    encoding = "utf-8-sig" if "bom" in flags else "cp1252" if "latin" in flags else "utf-8"
    (tmp_path / "a.csv").write_bytes(ending.join([title] * bool(title) + lines).encode(encoding))
    cloud, copy = read_cloud(tmp_path / "a.csv"), relabelled(tmp_path / "a.csv")
    np.testing.assert_array_equal(np.column_stack([cloud.xyz, cloud.intensity]), ROWS)
    np.testing.assert_array_equal(read_cloud(copy).xyz, ROWS[:, :3])
    assert list(read_cloud(copy).fields.values())[-1].tolist() == LABELS.tolist()
    old, new = ((tmp_path / name).read_bytes().splitlines() for name in ("a.csv", "copy.csv"))
    assert all(after.startswith(before.rstrip()) for before, after in zip(old, new, strict=True))


@pytest.mark.parametrize("last", ["7", "1e1"])
def test_large_text_files_of_every_kind(tmp_path, last):
    rows = np.random.default_rng(0).integers(-(10**9), 10**9, (20_000, 4)) / [1000, 1000, 1000, 1]
    rows[-1, -1] = float(last)
    lines = (
        "".join(f"{x} {y} {z} {i:.0f}\n" for x, y, z, i in rows[:-1].tolist()) + "{} {} {} ".format(*rows[-1]) + last
    )
    properties = "".join(f"property double {name}\n" for name in ("x", "y", "z", "intensity"))
    header = f"ply\nformat ascii 1.0\nelement vertex 20000\n{properties}"
    for name, text in {
        "a.xyz": lines,
        "a.csv": "\ufeffGröße\r\nx;y;z;i\r\n" + lines.replace(" ", ";").replace(".", ","),
        "a.ply": f"{header}element face 1\nend_header\n{lines}\n3 0 1 2\n",
    }.items():
        (tmp_path / name).write_bytes(text.encode())
        cloud = read_cloud(tmp_path / name)
        np.testing.assert_array_equal(np.column_stack([cloud.xyz, cloud.intensity]), rows)


def test_a_row_of_units_and_an_empty_first_cell(tmp_path):
    (tmp_path / "a.csv").write_text("id;x;y;z\n;[mm];[mm];[m]\n1;;2000;3\nP2;4000;5000;6\n")
    np.testing.assert_array_equal(read_cloud(tmp_path / "a.csv").xyz, [[np.nan, 2, 3], [4, 5, 6]])
    (tmp_path / "a.csv").write_text("x,y,z\n,2,3\n4,5,6\n")
    np.testing.assert_array_equal(read_cloud(tmp_path / "a.csv").xyz, [[np.nan, 2, 3], [4, 5, 6]])


@pytest.mark.parametrize(
    ("name", "text", "first"),
    [
        ("a.csv", "# frame 3\n# TIMESTAMP (ns),RANGE (mm),X1 (m),Y1 (m),Z1 (m)\n9,9,1,2,3\n9,9,4,5,6\n", [1, 2, 3]),
        ("a.pts", "1\n1 2 3 90 10 20 30\n1\n4 5 6 200 240 250 260\n", [1, 2, 3]),
        ("a.asc", "//X Y Z\n1 2 3\n#7 8 9\n4 5 6\n", [1, 2, 3]),
        ("a.csv", "x,y,z\n#DIV/0!,2,3\n4,5,6\n", [np.nan, 2, 3]),
        ("a.csv", "#WERT!;#NV;#N/A\n4;5;6\n", [np.nan] * 3),
        ("a.csv", "x,y,z,i\n,,,0\n4,5,6,7\n", [np.nan] * 3),
        ("a.txt", "1\t\t2\t\t3\n4\t\t5\t\t6\n", [1, 2, 3]),
        ("a.csv", 'x,y,z,"the\nnote"\n1,2,3,"two\r\n\r\n# lines"\n4,5,6,5" pipe\n', [1, 2, 3]),
    ],
)
def test_text_of_other_programs_keeps_every_row(tmp_path, name, text, first):
    (tmp_path / name).write_bytes(text.encode())
    copy = read_cloud(relabelled(tmp_path / name, values=LABELS[:2]))
    np.testing.assert_array_equal([read_cloud(tmp_path / name).xyz, copy.xyz], [[first, [4, 5, 6]]] * 2)
    assert copy.fields["prediction"].tolist() == [40, -1]


def test_text_with_words_units_and_empty_cells(tmp_path):
    (tmp_path / "a.csv").write_text('Name,X (mm),Y (ft),Z,Class\n"P,1",1000,10,3, tree\nP2,2000,,4,road\n')
    cloud = read_cloud(tmp_path / "a.csv")
    np.testing.assert_array_equal(cloud.xyz, [[1, 3.048, 3], [2, np.nan, 4]])
    assert cloud.fields["Class"].tolist() == ["tree", "road"]
    assert relabelled(tmp_path / "a.csv", "Class", LABELS[:2]).read_text().splitlines()[1] == '"P,1",1000,10,3,40'


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x;y;z\n1.234,5;2,5;3\n", "line 2.*thousands"),
        ("x,y,z\n1,5,2,5,3,5\n", "names 3 columns.*semicolons"),
        ("1 2 3\n\n4 5\n", "line 3"),
        ("1 2 3\n4 five 6\n", "line 2.*five"),
        ("x,y,z,x\n1,2,3,4\n", "more than once"),
        ("x (yd),y,z\n1,2,3\n", "unknown unit"),
        ("x,y,z\nn/a,2,3\n4,5,6\n", "line 2.*n/a"),
        ("about 1;2;3;4\n5;6;7;8\n", "line 1.*about"),
        ("1 5 5 5\n2 6 6 6\n3 7 7 7\n", "number the rows"),
        ("", "no rows"),
        ("name,x,y,z\n#1,1,2,3\nP2,4,5,6\n", "line 2.*comment or a point"),
        ('x,y,z,note\n1,2,3,"\n4,5,6,"\n', "quote that opens in line 2"),
        ("ncols 3\nnrows 1\n1 2 3\n", "raster"),
    ],
)
def test_doubtful_text_is_explained(tmp_path, text, cause):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(ValueError, match=rf"a\.csv: .*{cause}"):
        read_cloud(tmp_path / "a.csv")


def test_arrays_get_a_column_or_a_field(tmp_path):
    np.save(tmp_path / "plain.npy", ROWS)
    np.testing.assert_array_equal(np.load(relabelled(tmp_path / "plain.npy")), np.column_stack([ROWS, LABELS]))
    np.save(tmp_path / "named.npy", np.rec.fromarrays(ROWS.T[::-1], names="intensity,z,y,x"))
    np.testing.assert_array_equal(read_cloud(tmp_path / "named.npy").xyz, ROWS[:, :3])
    assert np.load(relabelled(tmp_path / "named.npy"))["prediction"].tolist() == LABELS.tolist()


def test_rings_that_count_from_the_top_are_not_taken_as_from_the_bottom(tmp_path):
    for rings, expected in ([0, 1, 2], True), ([2, 1, 0], False):
        np.save(tmp_path / "a.npy", np.rec.fromarrays([[9.0] * 3, [0.0] * 3, [-1.0, 0, 1], rings], names="x,y,z,ring"))
        assert (read_cloud(tmp_path / "a.npy").rings is not None) == expected


def whole_files(folder):
    rows = np.tile(ROWS[:2], (50, 1))
    for encoding in ("ascii", "binary", "binary_compressed"):
        PointCloud.from_xyzi_points(rows).save(folder / f"{encoding}.pcd", Encoding(encoding))
    for encoding in ("ascii", "binary"):
        trimesh.PointCloud(rows[:, :3]).export(folder / f"{encoding}.ply", encoding=encoding)
    for name in ("a.las", "a.laz"):
        write_las(folder / name, rows[:, :3], "EPSG:32617", 3)
    np.save(folder / "a.npy", rows)
    return sorted(folder.iterdir())


def test_a_header_that_promises_too_much_is_refused_before_any_allocation(tmp_path):
    for path in whole_files(tmp_path):
        read_cloud(path)
        content, many = path.read_bytes(), 900_000_000
        if path.suffix in (".las", ".laz"):
            content = content[:107] + struct.pack("<I", many) + content[111:]
        for word in b"POINTS ", b"vertex ":
            content = content.replace(word + b"100", word + b"%d" % many)
        path.write_bytes(content.replace(b"(100, 4), }      ", b"(%d, 4), }" % many))
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.write(tmp_path / "a.npy", "pc.npy")
    for path in tmp_path.iterdir():
        tracemalloc.start()
        with pytest.raises(ValueError, match=f"{path.name}: .*promises 900,000,000 points"):
            read_cloud(path)
        assert tracemalloc.get_traced_memory()[1] < 2**21
        tracemalloc.stop()


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    return whole_files(tmp_path_factory.mktemp("whole"))


@given(share=st.floats(0, 0.9))
def test_a_cut_off_file_is_named(originals, tmp_path, share):
    for original in originals:
        (tmp_path / original.name).write_bytes(original.read_bytes()[: int(share * original.stat().st_size)])
        with pytest.raises(ValueError, match=original.name):
            read_cloud(tmp_path / original.name)


@given(place=st.integers(0, 160), byte=st.sampled_from(b"0 9\n_x-\xff"))
def test_a_damaged_header_never_gives_another_kind_of_error(originals, tmp_path, place, byte):
    for original in (path for path in originals if path.suffix in (".pcd", ".ply")):
        content = bytearray(original.read_bytes())
        content[place] = byte
        (tmp_path / original.name).write_bytes(content)
        try:
            message = f"{original.name} has {len(read_cloud(tmp_path / original.name))} points"
        except ValueError as error:
            message = str(error)
        assert original.name in message


@given(separator=st.sampled_from([" ", "  ", "\t", ";", ",", ", "]), comma=st.booleans(), title=st.booleans())
def test_box_lines_as_people_type_them(tmp_path, separator, comma, title):
    numbers = ["1.5", "-2", "0.25", "4", "2", "1.5", "0.3"]
    numbers = [number.replace(".", ",") for number in numbers] if comma and "," not in separator else numbers
    lines = ["Frame 7", "x y z l w h yaw class"] * title + [separator.join([*numbers, "Car"]), "", " "]
    (tmp_path / "a.txt").write_text("\r\n".join([*lines, separator.join([*numbers, "traffic cone", "0.9"])]))
    boxes, names = read_boxes(tmp_path / "a.txt")
    assert (boxes.tolist(), names) == ([[1.5, -2, 0.25, 4, 2, 1.5, 0.3]] * 2, ["Car", "traffic cone"])


def test_kittis_label_lines_are_not_taken_for_boxes(tmp_path):
    (tmp_path / "a.txt").write_text(
        "Car 0.00 0 -1.58 587.01 173.33 614.12 200.12 1.65 1.67 3.64 -0.65 1.71 46.70 -1.59"
    )
    with pytest.raises(ValueError, match=r"a\.txt: line 1 must be"):
        read_boxes(tmp_path / "a.txt")


def test_folders_give_their_clouds_in_natural_order(tmp_path):
    (tmp_path / "labels").mkdir()
    for name in "s10.pcd", "s9.PCD", "poses.txt", "labels/s9.npy", ".s1.pcd":
        (tmp_path / name).touch()
    assert [path.name for path in list_folder(tmp_path).clouds] == ["s9.PCD", "s10.pcd"]


def test_predict_and_show_take_every_format(command, run, streets, tmp_path):
    scan, model, inputs = read_cloud(first_scan(streets)), load_model(run), tmp_path / "in"
    rows = np.vstack([np.column_stack([scan.xyz, scan.intensity]), [0, 0, 0, 0]]).astype(np.float32)
    inputs.mkdir()
    PointCloud.from_xyzi_points(rows).save(inputs / "a.pcd")
    np.save(inputs / "a.npy", rows)
    np.savetxt(inputs / "a.csv", rows, delimiter=";", header="x;y;z;intensity")
    mesh = trimesh.Trimesh(rows[:, :3], [[0, 1, 2]], vertex_attributes={"intensity": rows[:, 3]}, process=False)
    mesh.export(inputs / "a.ply")
    expected = np.array([*model.config.label_ids, -1])[model.predict(rows).labels]
    before = {path: path.read_bytes() for path in inputs.iterdir()}
    for _ in range(2):  # the first call's results are no inputs of the second
        assert "4 of 4" in command("predict", run, inputs, "--out", inputs / "out", "--overwrite")
    for path in before:
        np.testing.assert_array_equal(list(read_cloud(inputs / "out" / path.name).fields.values())[-1], expected)
        command("show", inputs / "out" / path.name, "--out", tmp_path / "a.png", "--overwrite")
    assert "replace the input" in command("predict", run, inputs / "a.pcd", "--out", inputs, "--overwrite", fails=True)
    assert "cannot go in" in command("predict", run, inputs / "a.pcd", "--out", tmp_path, "--field", "X", fails=True)
    assert {path: path.read_bytes() for path in before} == before
    command("predict", run, inputs / "out/a.pcd", "--out", tmp_path)
    assert list(read_cloud(tmp_path / "a.pcd").fields)[-2:] == ["prediction", "prediction_2"]
    command("predict", run, inputs / "a.npy", "--out", tmp_path, "--label-files")
    np.testing.assert_array_equal(np.fromfile(tmp_path / "a.label", "<u4"), expected.clip(0))
