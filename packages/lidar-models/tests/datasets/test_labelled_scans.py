"""Lists of labelled scans, in the two forms of LaserMix's authors and as users type them."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lidar_models import train
from lidar_models.datasets import open_dataset
from lidar_models.datasets.scan_lists import read_scan_list
from lidar_models_fixtures import narrow
from synthetic_datasets import write_nuscenes

FRAMES = [Path(f"/data/sequences/{sequence:02}/velodyne/{scan:06}.bin") for sequence in (0, 1, 9) for scan in range(4)]
FIDNET = "lasermix-fidnet-semantickitti-small"


def authors_path(frame):
    return f"/data_odometry_velodyne/dataset/sequences/train/{'/'.join(frame.parts[-3:])}"


@given(
    chosen=st.lists(st.sampled_from(range(len(FRAMES))), min_size=1),
    written=st.sampled_from([authors_path, str, lambda frame: " " + "\\".join(frame.parts[-3:])]),
    newline=st.sampled_from(["\n", "\r\n", "\n\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
)
def test_paths_in_any_order_and_style(tmp_path, chosen, written, newline, encoding):
    (tmp_path / "a.txt").write_bytes(newline.join(written(FRAMES[index]) for index in chosen).encode(encoding))
    assert read_scan_list(tmp_path / "a.txt", FRAMES) == sorted(set(chosen))


def test_nuscenes_is_listed_by_the_token_of_a_sample_or_of_its_scan(tmp_path):
    write_nuscenes(tmp_path / "data")
    frames = open_dataset(tmp_path / "data", "nuscenes-lidarseg").frames("train")
    (tmp_path / "a.txt").write_text(f"{frames[2].sample_token}\n{frames[0].token}\n")
    assert read_scan_list(tmp_path / "a.txt", frames) == [0, 2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("00/velodyne/000001.bin\n/sequences/08/velodyne/000001.bin", "1 of 2 entries match no training scan, .*/08/"),
        ("000001.bin", "000001.bin matches 3 training scans"),
        ("\n", "lists no scans"),
    ],
)
def test_an_entry_must_match_one_scan(tmp_path, text, message):
    (tmp_path / "a.txt").write_text(text)
    with pytest.raises(ValueError, match=rf"a\.txt: {message}"):
        read_scan_list(tmp_path / "a.txt", FRAMES)


@pytest.mark.parametrize("method", ["lasermix", "supervised"])
def test_a_run_keeps_the_labels_of_the_listed_scans(streets, tmp_path, method):
    frames, listed = open_dataset(streets, "semantickitti").frames("train"), tmp_path / "a.txt"
    listed.write_text(f"{authors_path(frames[3])}\n{authors_path(frames[1])}\n")
    settings = narrow(FIDNET) | {"steps": 1, "validations": 0, "semi": {"labelled": str(listed), "method": method}}
    train(FIDNET, streets, out=tmp_path / "run", settings=settings, device="cpu")
    assert json.loads((tmp_path / "run/split.json").read_text()) == {"scans": 5, "labelled": [1, 3]}
    listed.write_text(authors_path(frames[0]))
    with pytest.raises(ValueError, match=r"no longer gives the split\.json"):
        train(FIDNET, streets, out=tmp_path / "run", settings=settings, device="cpu", resume=True)
