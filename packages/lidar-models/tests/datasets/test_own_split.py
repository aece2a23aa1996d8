"""No point is both trained on and held out, and a run keeps to its split."""

import json
import shutil
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lidar_models import Cloud, evaluate, load_model, save_model, train
from lidar_models.datasets import OwnData, OwnScans, OwnScenes
from lidar_models.datasets.own.overlap import Sketch, find_overlaps
from lidar_models_fixtures import QUICK, QUICK_RECIPE, random_scan, write_las, write_scan, write_scans


def names(data, split):
    return [data.name(frame.path) for frame in data.frames(split)]


def points(data, split):
    return {tuple(row) for cloud, _ in data.scans(split) for row in cloud.xyz.round(3).tolist()}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A run on s00 to s07 that validates on s08 and s09, and its data. Do not change them."""
    folder = tmp_path_factory.mktemp("trained")
    train(QUICK_RECIPE, write_scans(folder / "data", 10), out=folder / "run", settings=QUICK)
    return folder / "run", folder / "data"


@pytest.mark.parametrize(
    "copy",
    [
        lambda xyz: xyz,
        lambda xyz: xyz[::-1],
        lambda xyz: xyz[::4],
        lambda xyz: xyz.round(2),
        lambda xyz: xyz[::-1].round(4),
        lambda xyz: xyz[xyz[:, 0] > 5],
        lambda xyz: np.concatenate([xyz, xyz + 100]),
    ],
    ids=["same", "reordered", "thinned", "centimetres", "text", "cropped", "merged"],
)
@pytest.mark.parametrize("folder", ["backup", "zz"])
def test_a_copy_of_a_validation_scan_is_not_trained_on(tmp_path, copy, folder):
    write_scans(tmp_path, 5, points=3000)
    xyz = copy(random_scan(4, 3000))
    write_scan(tmp_path / folder / "other name.npy", xyz)
    data = OwnScans(tmp_path)
    assert not points(data, "train") & points(data, "val")
    if len(xyz) == 3000:
        assert (names(data, "val"), len(data.frames("train"))) == (["s04.npy"], 4)


def test_a_backup_changes_nothing_and_unlabelled_copies_are_not_learned_from(tmp_path):
    write_scans(tmp_path, 10)
    shutil.copytree(tmp_path, tmp_path / "backup")
    for seed in 0, 9, 10:
        np.save(tmp_path / f"bare{seed}.npy", random_scan(seed))
    data = OwnScans(tmp_path)
    assert names(data, "trainval") == [f"s{number:02}.npy" for number in range(10)]
    assert [path.name for path in data.unlabelled] == ["bare0.npy", "bare10.npy"]


def test_tiles_with_a_shared_margin_keep_it_out_of_training(tmp_path):
    xyz = np.random.default_rng(0).uniform(0, [300, 50, 5], (30_000, 3)) + np.array([500_000, 4_000_000, 0])
    for tile in range(6):
        own = xyz[np.abs(xyz[:, 0] - 500_025 - 50 * tile) < 35]
        write_las(tmp_path / f"{tile}.las", own, classification=np.where(own[:, 2] > 2, 6, 2))
    data = OwnScans(tmp_path)
    train_points, val_points = points(data, "train"), points(data, "val")
    assert (len(train_points & val_points), len(train_points | val_points)) == (0, len(xyz))
    again = OwnScans(tmp_path, data.settings, record=data.record("train"))
    assert (points(again, "train"), points(again, "val")) == (train_points, val_points)


@pytest.mark.parametrize("noise", [0, 0.002])
def test_a_fixed_sensors_scans_are_no_copies(tmp_path, noise):
    random, background = np.random.default_rng(0), random_scan(0, 3000)
    for number in range(15):
        xyz = background + noise * random.integers(-3, 4, (3000, 1))
        xyz[100 * number : 100 * number + 100] = random_scan(number + 1, 100)
        write_scan(tmp_path / f"{number}.npy", xyz)
    assert [len(scan.cloud) for scan in OwnScans(tmp_path).scans("train")] == [3000] * 12


@given(st.integers(0, 2000), st.integers(0, 99))
def test_a_fingerprint_ignores_order_precision_and_missing_returns(count, seed):
    xyz = random_scan(seed, count).round(3)
    padded = np.random.default_rng(seed).permutation(np.vstack([xyz, [[0, 0, 0], [np.nan, 1, 1]]]))
    sketches = [Sketch.of(Cloud(rows)) for rows in (xyz, padded.astype(np.float32), xyz + 0.02)]
    assert sketches[0].fingerprint == sketches[1].fingerprint
    assert {(overlap.first, overlap.second) for overlap in find_overlaps(sketches, survey=False)} == (
        {(0, 1), (1, 0)} if count else set()
    )


@pytest.mark.parametrize(
    ("folders", "val", "expected"),
    [
        (["flight [2]", "flight 2", "z"], "flight [2]", "flight [2]"),
        (["a1", "a2", "z"], "A[1]", "a1"),
        ([unicodedata.normalize("NFD", "été"), "x", "z"], ".\\Été\\", unicodedata.normalize("NFD", "été")),
        (["train", "eval"], (), "eval"),
        (["Train_2024", "Hold/val set"], (), "Hold/val set"),
        (["train", "train/test_drive", "Evaluation"], (), "Evaluation"),
    ],
)
def test_the_intended_holdout(tmp_path, folders, val, expected):
    for number, folder in enumerate(folders):
        write_scans(tmp_path / folder, 2, first=2 * number)
    data = OwnScans(tmp_path, OwnData(val=[val] if val else []))
    assert {name.rpartition("/")[0] for name in names(data, "val")} == {expected}
    assert (len(data.frames("val")), len(data.frames("train"))) == (2, 2 * len(folders) - 2)


def test_a_holdout_that_matches_nothing_is_an_error(tmp_path):
    write_scans(tmp_path / "train", 3)
    write_scans(tmp_path / "check", 2, first=3)
    with pytest.raises(ValueError, match=r"labels outside it \(2 files, such as check.s03"):
        OwnScans(tmp_path)
    with pytest.raises(ValueError, match=r"data.val, chekc, matches no"):
        OwnScans(tmp_path, OwnData(val=["train/s00", "chekc"]))
    assert len(OwnScans(tmp_path, OwnData(val=[str(tmp_path / "check")])).frames("val")) == 2


@pytest.mark.parametrize(
    "entry", ["s01", "s01.npy", "S01.NPY", "points/s01.npy", "points\\s01", '\ufeff"s01",\r\n\r\n']
)
@pytest.mark.parametrize("with_train_list", [False, True])
def test_lists_of_files(tmp_path, entry, with_train_list):
    write_scans(tmp_path / "points", 4)
    (tmp_path / "ImageSets").mkdir()
    (tmp_path / "ImageSets/val.txt").write_text(entry, encoding="utf-8")
    if with_train_list:
        (tmp_path / "ImageSets/train.txt").write_text("s00 s02\ns03")
    data = OwnScans(tmp_path)
    assert (names(data, "val"), len(data.frames("train"))) == (["points/s01.npy"], 3)
    (tmp_path / "ImageSets/val.txt").write_text("s01\ns2")
    with pytest.raises(ValueError, match=r"val.txt: 's2' matches no cloud"):
        OwnScans(tmp_path)


def test_one_box_file_for_two_clouds_is_an_error(tmp_path):
    for seed, name in enumerate(["train", "val", "labels"]):
        (tmp_path / name).mkdir()
        np.save(tmp_path / name / "0001.npy", random_scan(seed))
    (tmp_path / "labels/0001.txt").write_text("1 2 0 4 2 1.5 0.3 car")
    with pytest.raises(ValueError, match="fits the names of both"):
        OwnScenes(tmp_path)


def test_eval_keeps_to_the_runs_split(trained, tmp_path, capsys):
    run, data = trained[0], shutil.copytree(trained[1], tmp_path / "data")
    record, scores = json.loads((run / "files.json").read_text()), evaluate(run, data)
    assert (len(record["train"]), record["val"], len(record["fingerprints"])) == (8, ["s08.npy", "s09.npy"], 10)

    write_scans(data / "a", 10, first=10)
    (data / "damaged.pcd").write_text("cut")
    (data / "s00.npy").unlink()
    (data / "s09.npy").rename(data / "0.npy")
    save_model(load_model(run), tmp_path / "copy")
    assert evaluate(run, data) == evaluate(load_model(tmp_path / "copy"), data) == scores
    assert "s00.npy is no longer there" in capsys.readouterr().err

    write_scan(data / "s08.npy", random_scan(99))
    with pytest.raises(FileNotFoundError, match=r"s08.npy, of the run's split, has other points now"):
        evaluate(run, data)
    (data / "s08.npy").unlink()
    with pytest.raises(FileNotFoundError, match=r"s08.npy, of the run's split, is missing"):
        evaluate(run, data)


def test_another_folder_is_scored_without_the_training_scans_in_it(trained, tmp_path):
    run, data = trained
    for number in range(10):  # the run's names, with other points
        write_scan(tmp_path / f"s{number:02}.npy", random_scan(20 + number))
    assert [evaluate(run, tmp_path, split=split)["scans"] for split in ("val", "all")] == [2, 10]
    shutil.copy(data / "s03.npy", tmp_path / "more.npy")
    assert evaluate(run, tmp_path, split="all")["scans"] == evaluate(run, data, split="all")["scans"] == 10
    assert evaluate(load_model(run, settings={"data.val": ["s00", "s09"]}), data)["scans"] == 1


def test_a_fine_tuned_run_validates_on_what_neither_run_trained_on(trained, tmp_path):
    data = shutil.copytree(trained[1], tmp_path / "data")
    write_scans(data / "new", 10, first=10)
    train(QUICK_RECIPE, data, out=tmp_path / "run", settings=QUICK | {"init": str(trained[0])})
    val = json.loads((tmp_path / "run/files.json").read_text())["val"]
    assert val == ["new/s18.npy", "new/s19.npy", "s08.npy", "s09.npy"]


def test_a_record_of_names_alone_still_holds(trained, tmp_path):
    run, data = (shutil.copytree(folder, tmp_path / folder.name) for folder in trained)
    record, scores = json.loads((run / "files.json").read_text()), evaluate(run, data)
    (run / "files.json").write_text(json.dumps({part: record[part] for part in ("train", "val")}))
    write_scans(data / "a", 10, first=10)
    assert evaluate(run, data) == scores
    train(QUICK_RECIPE, data, out=run, settings=QUICK, resume=True)


def test_an_unlabelled_folder_lends_no_validation_scan(streets, tmp_path, capsys):
    settings = QUICK | {"semi.method": "lasermix", "semi.unlabelled": str(streets)}
    train(QUICK_RECIPE, streets, out=tmp_path / "run", settings=settings)
    assert "from 5 scans, and 5 without labels" in capsys.readouterr().err
