"""Which field holds a user's point labels, and what their values mean."""

import unicodedata

import numpy as np
import pytest

from lidar_models import evaluate, read_cloud, train
from lidar_models.datasets import OwnData, OwnScans
from lidar_models.engine.planning import make_plan
from lidar_models_fixtures import QUICK, QUICK_RECIPE, random_scan, write_las, write_scan

DECOMPOSED = unicodedata.normalize("NFD", "bâtiment")


def opened(folder, labels, name="Label", **settings):
    write_scan(folder / "a.npy", random_scan(0, len(labels)), **{name: labels})
    return OwnScans(folder, OwnData(**settings))


@pytest.mark.parametrize(
    ("labels", "settings", "classes", "decoded"),
    [
        ([0, 1, 2], {}, ("0", "1", "2"), [0, 1, 2]),
        ([0, 10, 20], {}, ("0", "10", "20"), [0, 1, 2]),
        ([0, 1, 1], {}, ("0", "1"), [0, 1, 1]),
        ([0, 2, 255], {}, ("0", "2"), [0, 1, -1]),
        ([0, 44, 48], {}, ("44", "48"), [-1, 0, 1]),  # SemanticKITTI's ids
        ([0.0, 2.0, np.nan], {}, ("0", "2"), [0, 1, -1]),
        ([0, 3, 7], {"ignore": 0}, ("3", "7"), [-1, 0, 1]),
        ([0, 3, -1], {"ignore": [0, 9]}, ("3",), [-1, 0, -1]),
        ([0, 3, 255], {"ignore": []}, ("0", "3", "255"), [0, 1, 2]),
        ([0, 3, 7], {"classes": {"a": [3, 4], "b": 7}}, ("a", "b"), [-1, 0, 1]),
        ([0, 1, 2], {"classes": ["Unlabeled", "road", "car"]}, ("road", "car"), [-1, 0, 1]),
        ([0, 1, -1], {"classes": ["road", "car"]}, ("road", "car"), [0, 1, -1]),
        (["tree", "", "road"], {}, ("road", "tree"), [1, -1, 0]),
        (["ROAD", "road", "road", "Tree"], {}, ("road", "Tree"), [0, 0, 0, 1]),
        (["bâtiment", "bâtiment", DECOMPOSED, "sol"], {}, ("bâtiment", "sol"), [0, 0, 0, 1]),
        (["ROAD", "car", "Sky"], {"classes": ["road", "Car"], "ignore": "sky"}, ("road", "Car"), [0, 1, -1]),
    ],
)
def test_which_value_means_what(tmp_path, labels, settings, classes, decoded):
    data = opened(tmp_path, labels, **settings)
    assert (data.classes, data.scans("train")[0].labels.tolist()) == (classes, decoded)
    assert OwnScans(tmp_path, data.settings, stored=True).settings == data.settings


def test_zero_is_no_class_only_where_the_format_says_so(tmp_path):
    for name in "las", "field", "kitti", "own":
        (tmp_path / name).mkdir()
    write_las(tmp_path / "las/a.las", random_scan(0, 3), classification=[0, 2, 6])
    assert OwnScans(tmp_path / "las").classes == ("ground", "building")
    assert opened(tmp_path / "field", [0, 1, 1], "scalar_Classification").classes == ("0", "1")
    for name, labels, classes in ("kitti", [0, 10, 40], ("10", "40")), ("own", [0, 1, 2], ("0", "1", "2")):
        np.save(tmp_path / name / "a.npy", random_scan(0, 3))
        np.array(labels, "<u4").tofile(tmp_path / name / "A.LABEL")
        assert OwnScans(tmp_path / name).classes == classes


@pytest.mark.parametrize(
    ("labels", "settings", "cause"),
    [
        (["road", "car"], {"classes": ["road", "cra"]}, "did you mean 'car'"),
        (["road", "car"], {"ignore": "raod"}, "did you mean 'road'"),
        ([1, 2], {"classes": {"a": 1, "b": 2, "c": 30}}, "c stands for 30, which no point has"),
        ([1, 2], {"features": "label"}, "Label is a label"),
    ],
)
def test_a_typed_name_must_match(tmp_path, labels, settings, cause):
    with pytest.raises(ValueError, match=cause):
        opened(tmp_path, labels, **settings)


def test_stored_classes_may_be_absent_and_keep_their_meaning(tmp_path):
    opened(tmp_path, [0, 1, 1])
    data = OwnScans(tmp_path, OwnData(classes={"1": 1, "2": 2}, ignore=[0], val=["gone"]), stored=True)
    assert (data.classes, data.scans("train")[0].labels.tolist()) == (("1", "2"), [-1, 0, 0])


def test_one_class_is_refused(tmp_path):
    opened(tmp_path, [0, 1, 1])
    with pytest.raises(ValueError, match="has one class, 1, and a segmenter needs two"):
        train(QUICK_RECIPE, tmp_path, out=tmp_path / "run", settings={"data.ignore": 0})


def test_object_numbers_are_not_taken_for_classes(tmp_path):
    write_scan(tmp_path / "a.npy", random_scan(0, 40), **{"label": np.arange(40), "class": np.arange(40) % 2})
    with pytest.raises(ValueError, match="label or class; name their field"):
        OwnScans(tmp_path)


def test_random_labels_in_an_unnamed_column_score_near_chance(command, tmp_path):
    (tmp_path / "data").mkdir()
    for seed in range(3):
        labels = np.random.default_rng(seed).integers(1, 4, 300)
        np.savetxt(
            tmp_path / f"data/{seed}.txt", np.column_stack([random_scan(seed, 300), labels]), "%.3f %.3f %.3f %d"
        )
    settings = QUICK | {"steps": 20, "data.label_field": "column4"}
    model = train(QUICK_RECIPE, tmp_path / "data", out=tmp_path / "run", settings=settings)
    assert model.config.channels == ("x", "y", "z")
    assert evaluate(model, tmp_path / "data")["accuracy"] < 45
    np.savetxt(tmp_path / "new.txt", random_scan(9, 30))
    command("predict", tmp_path / "run", tmp_path / "new.txt", "--out", tmp_path / "out")
    assert np.isin(read_cloud(tmp_path / "out/new.txt").fields["prediction"], [1, 2, 3]).sum() == 30


def test_columns_name_a_bins_fields_for_every_command(command, tmp_path):
    (tmp_path / "data").mkdir()
    for seed in range(4):
        xyz, random = random_scan(seed, 400), np.random.default_rng(seed)
        np.column_stack([xyz, random.random(400), np.linspace(0, 0.1, 400)]).astype("<f4").tofile(
            tmp_path / f"data/{seed}.bin"
        )
        (xyz[:, 2] > 0).astype("<u4").tofile(tmp_path / f"data/{seed}.label")
    options = "--data", tmp_path / "data", "--out", tmp_path / "run", *(f"--set={k}={v}" for k, v in QUICK.items())
    assert "--columns" in command("train", QUICK_RECIPE, *options, fails=True)
    command("train", QUICK_RECIPE, *options, "--columns", "x,y,z,intensity,time")
    command("eval", tmp_path / "run", "--data", tmp_path / "data")

    # The run's columns serve files like its own, and do not scramble one of another width whose size they fit.
    np.column_stack([random_scan(7, 500), np.full(500, 0.5)]).astype("<f4").tofile(tmp_path / "data/four.bin")
    command("predict", tmp_path / "run", tmp_path / "data", "--out", tmp_path / "out")
    assert [(tmp_path / f"out/{name}.label").stat().st_size // 4 for name in ("0", "four")] == [400, 500]
    random_scan(8, 400).repeat(2, axis=1).astype("<f4").tofile(tmp_path / "six.bin")
    arguments = "predict", tmp_path / "run", tmp_path / "six.bin", "--out", tmp_path / "out"
    assert "--columns" in command(*arguments, fails=True)
    assert "1 of 1" in command(*arguments, "--columns", "x,_,y,_,z,intensity", "--intensity-scale", 2)


@pytest.mark.parametrize(("noise", "channels"), [(0, 3), (1, 7)])
def test_colours_and_intensities_that_are_just_the_labels_are_no_input(tmp_path, noise, channels):
    random = np.random.default_rng(0)
    labels = random.integers(3, size=200)
    colors = np.array([[250, 0, 0], [0, 250, 0], [0, 0, 250]])[labels] + noise * random.integers(5, size=(200, 3))
    fields = dict(zip(["red", "green", "blue"], colors.T, strict=True))
    write_scan(
        tmp_path / "a.npy", random_scan(0), label=labels, intensity=labels + noise * random.random(200), **fields
    )
    assert len(make_plan(QUICK_RECIPE, tmp_path, None, QUICK).recipe.input_channels) == channels
