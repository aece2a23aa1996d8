"""Waymo's reader, on range images that were cast from known geometry."""

import json
import os
import pickle
import shutil
import sys
import zlib
from collections import defaultdict

import numpy as np
import pyarrow.parquet as pq
import pytest
from torch.utils.data import DataLoader

from lidar_models.datasets.waymo.dataset import Waymo
from lidar_models.datasets.waymo.masks import read_masks
from synthetic_datasets import (
    WAYMO_SCORED,
    WAYMO_SEGMENTS,
    WAYMO_START,
    YARD,
    move,
    save_waymo_table,
    waymo_images,
    write_waymo,
)

VAL = WAYMO_SEGMENTS["validation"][0]


@pytest.fixture(scope="module")
def trees(tmp_path_factory):
    folder = tmp_path_factory.mktemp("waymo")
    write_waymo(folder / "prepared", prepared=True)
    return folder, write_waymo(folder / "parquet")


@pytest.fixture(params=["parquet", "prepared"])
def root(request, trees):
    return trees[0] / request.param


@pytest.fixture
def truths(trees):
    return trees[1]


@pytest.fixture
def copy(trees, tmp_path):
    return lambda layout: shutil.copytree(trees[0] / layout, tmp_path / layout)


def fields(message):
    """A protocol buffer's values by field number, decoded from the wire format's definition."""
    found, stream = defaultdict(list), iter(message)
    while (tag := varint(stream)) is not None:
        assert tag & 7 in (0, 2)
        value = varint(stream)
        found[tag >> 3].append(bytes(next(stream) for _ in range(value)) if tag & 7 else value)
    return found


def varint(stream):
    value = 0
    for place, byte in enumerate(stream):
        value |= (byte & 127) << 7 * place
        if byte < 128:
            return value
    return None


def test_splits_hold_only_scored_frames_in_order(root):
    folders = {"train": ["training"], "val": ["validation"], "test": ["testing", "testing_location"]}
    for split, names in (folders | {"trainval": ["training", "validation"]}).items():
        expected = [(segment, time) for name in names for segment in WAYMO_SEGMENTS[name] for time in WAYMO_SCORED]
        assert [(frame.segment, frame.timestamp) for frame in Waymo(root).frames(split)] == expected


def test_points_labels_and_poses(root, truths):
    dataset = pickle.loads(pickle.dumps(Waymo(root)))
    for frame in dataset.frames("trainval"):
        (cloud, labels), truth = dataset.scan(frame), truths[frame.segment, frame.timestamp]
        np.testing.assert_allclose(cloud.xyz, truth.xyz, atol=5e-4)
        np.testing.assert_allclose(cloud.intensity, truth.intensity, atol=1e-6)
        np.testing.assert_array_equal(labels, truth.labels)
        assert (cloud.intensity_scale, cloud.pose, cloud.xyz.dtype) == (1, None, np.float32)
        road = move(dataset.pose(frame), cloud.xyz)[labels == dataset.classes.index("road")]
        assert len(road) > 100
        np.testing.assert_allclose(road[:, 2], YARD[0, 2], atol=1e-3)


def test_pixels_point_where_the_official_convention_says(copy):
    """For a sensor that faces left: columns go behind, left, ahead, right, and row 0 is the top beam."""
    split, key = copy("parquet") / "validation", {"key.frame_timestamp_micros": WAYMO_SCORED[0]}
    image = np.full((2, 4, 4), 2, np.float32)
    tables = {
        "lidar": key | waymo_images("LiDARComponent", 1, [image, -image]),
        "lidar_pose": key | waymo_images("LiDARPoseComponent", 1, [np.zeros((2, 4, 6), np.float32)]),
        "vehicle_pose": key | {"[VehiclePoseComponent].world_from_vehicle.transform": np.eye(4).ravel()},
        "lidar_calibration": {
            "key.laser_name": 1,
            "[LiDARCalibrationComponent].extrinsic.transform": [0, -1, 0, 0, 1, 0, 0, 0, 0, 0, 1, 5, 0, 0, 0, 1],
            "[LiDARCalibrationComponent].beam_inclination.values": [-np.pi / 4, np.pi / 4],
            "[LiDARCalibrationComponent].beam_inclination.min": -1.0,
            "[LiDARCalibrationComponent].beam_inclination.max": 1.0,
        },
    }
    for component, row in tables.items():
        save_waymo_table(split / component / f"{VAL}.parquet", [row], 1)
    dataset = Waymo(split.parent)
    expected = [[x, y, 5 + z * 2**0.5] for z in (1, -1) for x, y in [(-1, 1), (1, 1), (1, -1), (-1, -1)]]
    np.testing.assert_allclose(dataset.cloud(dataset.frames("val")[0]).xyz, expected, atol=1e-6)


def test_earlier_frames_stay_in_the_segment(root):
    dataset = Waymo(root)
    for split in ("train", "test"):
        first, second, third = dataset.frames(split)[3:]
        assert [dataset.earlier(frame, 2) for frame in (first, second, third)] == [[], [first], [second, first]]
        assert (dataset.earlier(third, 1), dataset.earlier(third, 0)) == ([second], [])


def test_only_the_rows_up_to_a_frame_are_decoded_and_only_once(copy, monkeypatch):
    root, decoded, iter_batches = copy("parquet"), [], pq.ParquetFile.iter_batches
    path = root / f"validation/lidar/{VAL}.parquet"
    pq.write_table(pq.read_table(path).sort_by("key.frame_timestamp_micros"), path, row_group_size=15)

    def counting(self, *args, **options):
        for batch in iter_batches(self, *args, **options):
            decoded.extend([1] * len(batch) * ("[LiDARComponent]" in batch.schema.names[0]))
            yield batch

    monkeypatch.setattr(pq.ParquetFile, "iter_batches", counting)
    dataset, counts = Waymo(root), []
    for frame in dataset.frames("val"):  # frames 1, 3 and 4, in groups of three frames
        dataset.scan(frame)
        counts.append(len(decoded))
    assert counts == [10, 15, 20]


@pytest.mark.filterwarnings("ignore")
def test_threads_and_workers_share_a_reader_that_is_in_use(trees, truths, python_threads):
    dataset = Waymo(trees[0] / "parquet")
    scans, expected = dataset.scans("trainval"), [truths[f.segment, f.timestamp] for f in dataset.frames("trainval")]
    scans[0].cloud.xyz[:] = 0
    loaded = list(DataLoader(scans, batch_size=None, num_workers=2, collate_fn=tuple))
    loaded += python_threads.map(scans.__getitem__, range(len(scans)))
    for (cloud, _), truth in zip(loaded, 2 * expected, strict=True):
        np.testing.assert_allclose(cloud.xyz, truth.xyz, atol=5e-4)


def test_submission_has_the_official_fields(root, truths, tmp_path):
    dataset, out = Waymo(root), tmp_path / "submission.bin"
    frames = dataset.frames("test")
    dataset.write_submission(out, "test", ((f, truths[f.segment, f.timestamp].labels) for f in frames))
    submission = fields(out.read_bytes())
    assert [submission[number] for number in (1, 2, 7, 8, 9)] == [[b"you@example.com"], [b"tiny"], [1], [2], [0]]
    for frame, written in zip(frames, map(fields, fields(submission[10][0])[1]), strict=True):
        assert (written[2], written[3]) == ([frame.segment.encode()], [frame.timestamp])
        (laser,) = map(fields, written[1])
        assert laser[1] == [1]
        for number, ids in zip((2, 3), truths[frame.segment, frame.timestamp].top_ids, strict=True):
            matrix = fields(zlib.decompress(fields(laser[number][0])[6][0]))
            assert fields(matrix[2][0])[1] == [8, 96, 2]
            image = np.frombuffer(matrix[1][0], np.uint8).reshape(8, 96, 2)  # small varints are single bytes
            np.testing.assert_array_equal(image, np.stack([0 * ids, ids], -1))


def test_results_read_a_submission_back(root, tmp_path):
    dataset, out = Waymo(root), tmp_path / "submission.bin"
    frames = dataset.frames("val")
    predictions = [np.where(labels < 0, -1, 21 - labels) for _, labels in dataset.scans("val")]
    dataset.write_submission(out, "val", zip(frames, predictions, strict=True))
    for place in (out, tmp_path):
        for (predicted, truth), frame, expected in zip(dataset.results(place, "val"), frames, predictions, strict=True):
            np.testing.assert_array_equal(predicted, expected)
            np.testing.assert_array_equal(truth, dataset.labels(frame))
    dataset.write_submission(out, "val", [(frames[0], predictions[0])])
    with pytest.raises(ValueError, match=f"no result for the frame at {WAYMO_SCORED[1]}"):
        list(dataset.results(out, "val"))
    out.write_bytes(out.read_bytes()[:-9])
    with pytest.raises(ValueError, match=r"submission\.bin"):
        list(dataset.results(out, "val"))


def test_submission_details_are_checked_before_any_prediction(copy, tmp_path):
    root, out, details = copy("parquet"), tmp_path / "out.bin", tmp_path / "waymo-submission.json"
    never = (pytest.fail("predicted") for _ in range(1))
    details.write_text(json.dumps({"account_name": "you@example.com", "unique_method_name": "near"}))
    with pytest.raises(ValueError, match=r"waymo-submission\.json: number_past_frames"):
        Waymo(root).write_submission(out, "test", never)
    details.unlink()
    (root / details.name).unlink()
    with pytest.raises(FileNotFoundError, match=r"write waymo-submission\.json"):
        Waymo(root).write_submission(out, "test", never)
    assert not out.exists()


def test_masks_are_read_without_running_their_pickle(tmp_path):
    class Intruder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    np.save(tmp_path / "mask.npy", np.full((2, 5), Intruder()))
    with pytest.raises(ValueError, match=r"mask\.npy"):
        read_masks(tmp_path / "mask.npy")
    assert not (tmp_path / "ran").exists()


def test_a_prepared_frame_is_located(trees, tmp_path):
    frame = Waymo(trees[0] / "prepared").frames("val")[1]
    dataset, found = Waymo.locate(frame.folder)
    assert (found, len(dataset.earlier(found, 2))) == (frame, 1)
    assert Waymo.locate(tmp_path / "1.bin") is None


def test_the_test_list(copy):
    root = copy("parquet")
    path = root / "3d_semseg_test_set_frames.txt"
    listed = path.read_text()
    path.write_text(listed.replace(",", ", ").replace("\n", "\r\n\r\n"), "utf-8-sig")
    assert len(Waymo(root).frames("test")) == 6
    shutil.rmtree(root / "testing_location")
    with pytest.raises(FileNotFoundError, match="41_500_000_520_000"):
        Waymo(root).frames("test")
    path.write_text("<!DOCTYPE html>")
    with pytest.raises(ValueError, match="line 1"):
        Waymo(root).frames("test")
    path.unlink()
    with pytest.raises(FileNotFoundError, match="waymo-research/waymo-open-dataset"):
        Waymo(root).frames("test")


@pytest.mark.parametrize(
    "component", ["lidar", "lidar_calibration", "lidar_pose", "lidar_segmentation", "vehicle_pose"]
)
def test_a_cut_off_or_incomplete_component_is_named(copy, component):
    root = copy("parquet")
    path = root / "validation" / component / f"{VAL}.parquet"
    table = pq.read_table(path)
    for damage in (
        lambda: path.write_bytes(path.read_bytes()[:-20]),
        lambda: pq.write_table(table.drop_columns(table.column_names[-1]), path),
    ):
        damage()
        with pytest.raises(ValueError, match=f"{component}.{VAL}"):
            Waymo(root).scans("val")[0]


def test_other_faults_are_named(copy, tmp_path, monkeypatch):
    root = copy("parquet")
    frame = Waymo(root).frames("val")[0]
    with pytest.raises(ValueError, match="has no row for the frame"):
        Waymo(root).labels(frame._replace(timestamp=WAYMO_START))
    shutil.rmtree(root / "validation/lidar_pose")
    with pytest.raises(FileNotFoundError, match="download the component lidar_pose"):
        Waymo(root).cloud(frame)
    with pytest.raises(FileNotFoundError, match="has no `training`"):
        Waymo(tmp_path)
    (tmp_path / "training").mkdir()
    (tmp_path / "training/segment-1.tfrecord").touch()
    with pytest.raises(FileNotFoundError, match="TFRecords"):
        Waymo(tmp_path).frames("train")
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(ImportError, match=r"extra `waymo`: pip install .*pyarrow"):
        Waymo(root).frames("val")
