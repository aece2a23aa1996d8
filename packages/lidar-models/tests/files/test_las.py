"""LAS files as survey programs save them. laspy reads the copies back."""

import io
import struct

import laspy
import lazrs
import numpy as np
import pytest
from laspy.vlrs.known import WktCoordinateSystemVlr

from lidar_models import read_cloud
from lidar_models.files.clouds import check_field, write_labelled

XYZ = np.column_stack([np.arange(40) / 4, np.arange(40) % 7, np.full(40, 100)])
LABELS = np.arange(40, dtype=np.int32) % 6 - 1


def las_bytes(version="1.2", point_format=1, records=(), extra=None):
    las = laspy.LasData(laspy.LasHeader(version=version, point_format=point_format))
    las.vlrs.extend(records)
    if extra:
        las.add_extra_dim(extra)
    las.xyz = XYZ
    las.write(content := io.BytesIO())
    return bytearray(content.getvalue())


def copied(path, content=None, field="prediction", labels=LABELS):
    if content is not None:
        path.write_bytes(content)
    write_labelled(path, target := path.with_name(f"copy-{path.name}"), field, labels)
    return target


def geo_keys(keys):
    entries = [1, 1, 0, len(keys), *(number for key, value in keys.items() for number in (key, 0, 1, value))]
    return laspy.VLR("LASF_Projection", 34735, record_data=np.array(entries, "<u2").tobytes())


@pytest.mark.parametrize("minor", [0, 2])
def test_accents_and_old_versions_are_copied_as_they_are(tmp_path, minor):
    content = las_bytes(records=[laspy.VLR("survey", 1, "Gr--e", b"kept")]).replace(b"Gr--e", "Größe".encode("latin-1"))
    content[25], content[58:90] = minor, "Vermessungsbüro".encode().ljust(32, b"\0")
    copy = copied(tmp_path / "a.las", content)
    assert (laspy.read(copy).prediction.tolist(), laspy.read(copy).xyz.tolist()) == (LABELS.tolist(), XYZ.tolist())
    assert (copy.read_bytes()[:96], copy.read_bytes()[107:285]) == (content[:96], content[107:285])


def test_an_accent_in_an_extra_fields_description(tmp_path):
    content = las_bytes(extra=laspy.ExtraBytesParams("size", "u2", "Gr--e")).replace(
        b"Gr--e", "Größe".encode("latin-1")
    )
    copy = copied(tmp_path / "a.las", content)
    assert list(read_cloud(copy).fields)[-2:] == ["size", "prediction"]
    assert "Größe".encode("latin-1") in copy.read_bytes()


@pytest.mark.parametrize(
    ("records", "unit", "metres"),
    [
        ([WktCoordinateSystemVlr("''")], None, (1, 1)),
        ([WktCoordinateSystemVlr('PROJCS["cut')], "ft", (0.3048, 0.3048)),
        ([], "usft", (1200 / 3937, 1200 / 3937)),
        ([WktCoordinateSystemVlr("''"), geo_keys({3072: 2992})], None, (0.3048, 0.3048)),
        ([geo_keys({3072: 26912})], "ft", (1, 1)),
        ([geo_keys({3072: 26912, 4096: 6360})], None, (1, 1200 / 3937)),
        ([geo_keys({3072: 2992, 4096: 5703})], None, (0.3048, 1)),
        ([geo_keys({3072: 26912, 4096: 5703, 4099: 9002})], None, (1, 0.3048)),
    ],
)
def test_the_unit_is_the_files_or_else_the_users(tmp_path, records, unit, metres):
    (tmp_path / "a.las").write_bytes(las_bytes(records=records))
    np.testing.assert_allclose(read_cloud(tmp_path / "a.las", unit=unit).xyz, XYZ * np.array(metres)[[0, 0, 1]])


def test_waveforms_stay_where_the_header_points(tmp_path):
    content, waveforms = las_bytes("1.3", 4), struct.pack("<2x16sHQ32s", b"LASF_Spec", 65535, 5, b"") + b"waves"
    content[6], content[227:235] = 2, struct.pack("<Q", len(content))
    copy = copied(tmp_path / "a.las", content + waveforms)
    assert copy.read_bytes()[laspy.read(copy).header.start_of_waveform_data_packet_record :] == waveforms


def test_a_copc_stays_one(tmp_path):
    """Two nodes, the second on a page of its own."""
    laszip, file = lazrs.LazVlr.new_for_compression(6, 0, True), io.BytesIO()
    info = laspy.VLR("copc", 1, record_data=struct.pack("<5d", 0, 0, 100, 200, 1).ljust(160, b"\0"))
    content = las_bytes("1.4", 6, [info, laspy.VLR("laszip encodeX", 22204, record_data=laszip.record_data())])
    head, points = content[:-1200].replace(b"encodeX", b"encoded"), np.frombuffer(content[-1200:], np.uint8)
    file.write(head)
    compressor = lazrs.LasZipCompressor(file, laszip)
    compressor.compress_many(points[:300])
    compressor.finish_current_chunk()
    compressor.compress_many(points[300:])
    compressor.done()
    file.seek(len(head))
    (_, first), (_, second), *_ = lazrs.read_chunk_table(file, laszip)
    content, entry = bytearray(file.getvalue()), struct.Struct("<4iQii").pack
    root, start = len(content) + 60, len(head) + 8
    content[104], content[235:247], content[469:485] = (
        134,
        struct.pack("<QI", root - 60, 1),
        struct.pack("<QQ", root, 64),
    )
    content += struct.pack("<2x16sHQ32s", b"copc", 1000, 96, b"") + entry(0, 0, 0, 0, start, first, 10)
    content += entry(1, 1, 1, 1, root + 64, 32, -1) + entry(1, 1, 1, 1, start + first, second, 30)
    with laspy.CopcReader.open(copied(tmp_path / "a.copc.laz", content)) as reader:
        assert reader.query(level=0).prediction.tolist() == LABELS[:10].tolist()
        assert reader.query(level=1).prediction.tolist() == LABELS[10:].tolist()


@pytest.mark.parametrize(
    ("name", "extras"),
    [("no_data_value.laz", ["treeID"]), ("two_extra_bytes_records.laz", ["Deviation", "confidence"])],
)
def test_every_field_of_a_real_survey_keeps_its_description(samples, tmp_path, name, extras):
    source = samples / "data/surveys_as_saved" / name
    old = laspy.read(source)
    write_labelled(source, tmp_path / name, "prediction", np.full(len(old), 7, np.int32))
    new = laspy.read(tmp_path / name)
    before, after = (b"".join(vlr.record_data_bytes() for vlr in las.vlrs.get("ExtraBytesVlr")) for las in (old, new))
    assert (list(new.point_format.extra_dimension_names), after[:-192]) == ([*extras, "prediction"], before)
    rows = new.points.array.view([("old", old.points.array.dtype), ("new", "<i4")])
    assert (rows["old"].tobytes() == old.points.array.tobytes(), np.unique(rows["new"]).tolist()) == (True, [7])
    assert list(read_cloud(source).fields)[-len(extras) :] == extras


@pytest.mark.parametrize("kind", ["u1", "3u1"])
def test_bytes_that_no_record_describes_keep_their_place(tmp_path, kind):
    content = las_bytes(extra=laspy.ExtraBytesParams("own", kind)).replace(b"LASF_Spec", b"Some_Firm")
    assert laspy.read(copied(tmp_path / "a.las", content)).prediction.tolist() == LABELS.tolist()


def test_a_replaced_field_declares_no_stale_range(tmp_path):
    copy = laspy.read(copied(tmp_path / "a.las", las_bytes(extra=laspy.ExtraBytesParams("label", "i2")), "label"))
    assert (copy.label.tolist(), copy.vlrs.get("ExtraBytesVlr")[0].extra_bytes_structs[0].max) == (
        LABELS.tolist(),
        None,
    )


def test_a_class_above_31_is_refused_beforehand(tmp_path):
    (tmp_path / "a.las").write_bytes(las_bytes(point_format=3))
    check_field(tmp_path / "a.las", "classification", np.array([0, 31]))
    with pytest.raises(ValueError, match=r"a\.las: the label 40 .* classification, which holds 0 to 31.*--field"):
        check_field(tmp_path / "a.las", "classification", np.array([0, 40]))
