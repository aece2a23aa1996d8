"""Each column's role, in files and arrays with and without names."""

import numpy as np
import pytest

from lidar_models import load_model, load_recipe, read_cloud
from lidar_models.files.clouds import check_field, list_folder, write_labelled
from lidar_models.files.clouds.columns import array_cloud, find_label_field, role_of

RANDOM = np.random.default_rng(0)
XYZ = RANDOM.normal(0, [8, 8, 0.6], (120, 3)).round(3)
NORMALS = RANDOM.normal(size=(120, 3))
PARTS = {
    "i": RANDOM.random(120).round(3),
    "signed": RANDOM.integers(-2048, 2048, 120),
    "byte": RANDOM.integers(256, size=120),
    "rgb": RANDOM.integers(256, size=(120, 3)),
    "unit_rgb": RANDOM.random((120, 3)).round(3),
    "normals": (NORMALS / np.linalg.norm(NORMALS, axis=1, keepdims=True)).round(4),
    "label": RANDOM.integers(1, 4, 120),
    "ring": np.arange(120) % 32,
}
LABELS = np.arange(120, dtype=np.int32) % 5 - 1


def saved(path, parts=""):
    rows = np.column_stack([XYZ, *(PARTS[part] for part in parts.split())])
    np.save(path, rows) if path.suffix == ".npy" else np.savetxt(path, rows, "%g")
    return path


def features(cloud):
    """The names of the parts that became its intensity, colours and normals."""
    return [
        None if column is None else next((name for name, part in PARTS.items() if np.array_equal(column, part)), "red")
        for column in (cloud.intensity, cloud.colors, cloud.normals)
    ]


@pytest.mark.parametrize("name", ["a.txt", "a.npy"])
@pytest.mark.parametrize(
    ("parts", "label_field", "expected"),
    [
        ("", None, [None, None, None]),
        ("label", "column4", [None, None, None]),
        ("label i", "Column4", ["i", None, None]),
        ("i ring", "column6", ["i", None, None]),
        ("i ring label", "column6", ["i", None, None]),
        ("i ring label", None, ["i", None, None]),
        ("rgb", None, ["red", "rgb", None]),
        ("unit_rgb normals", None, ["red", "unit_rgb", "normals"]),
        ("normals rgb", None, [None, "rgb", "normals"]),
        ("normals label", "column7", [None, None, "normals"]),
        ("signed rgb", None, ["signed", "rgb", None]),
        ("i rgb normals", None, ["i", "rgb", "normals"]),
        ("rgb label", None, [None, "rgb", None]),
    ],
)
def test_unnamed_columns_get_their_true_roles_and_a_result_gets_none(tmp_path, name, parts, label_field, expected):
    path = saved(tmp_path / name, parts)
    for number, field in enumerate(["prediction", "prediction_2"]):
        assert features(read_cloud(path, label_field=label_field)) == expected
        write_labelled(path, path := tmp_path / f"{number}{name}", field, LABELS)
        cloud = read_cloud(path, label_field=label_field)
        assert (features(cloud), role_of(cloud, field), find_label_field(cloud)) == (expected, "result", None)
        plain = np.load(path) if name == "a.npy" else np.loadtxt(path)
        assert plain[:, -1].tolist() == cloud.fields[find_label_field(cloud, field)].tolist() == LABELS.tolist()


@pytest.mark.parametrize("name", ["a.txt", "a.npy"])
def test_doubtful_columns_are_named_by_the_user(tmp_path, name):
    path = saved(tmp_path / name, "byte rgb")
    with pytest.raises(ValueError, match=f"{name}: .*--columns"):
        read_cloud(path)
    for columns in "x,y,z,intensity,r,g,b", ["X", "Y", "Z", "i", "red", "green", "blue", "label"], "x y z i r g b":
        assert features(read_cloud(path, columns=columns)) == ["byte", "rgb", None]
        write_labelled(path, tmp_path / f"copy{name}", "prediction", LABELS, columns=columns)
        assert find_label_field(read_cloud(tmp_path / f"copy{name}", columns=columns)) is None
    cloud = read_cloud(path, columns="y,x,z,_,_,_,_", unit="ft")
    np.testing.assert_allclose(cloud.xyz, XYZ[:, [1, 0, 2]] * 0.3048)
    assert features(cloud) == [None] * 3
    for columns, cause in ("x,y,z", "7 columns"), ("x,y,i", "x, y and z"), ("x,y,z,X", "own"), ("x:float64", "type"):
        with pytest.raises(ValueError, match=f"{name}: .*{cause}"):
            read_cloud(path, columns=columns)


def test_labels_and_results_that_start_with_no_returns_are_told_apart(tmp_path):
    (tmp_path / "a.txt").write_text("0 0 0 -1\n" * 119 + "1.5 +2 3 7\n")
    assert list(read_cloud(tmp_path / "a.txt").fields)[3:] == ["column4"]
    write_labelled(tmp_path / "a.txt", tmp_path / "b.txt", "prediction", np.array([-1] * 119 + [7]))
    assert list(read_cloud(tmp_path / "b.txt").fields)[3:] == ["column4", "prediction"]


def test_red_is_not_given_to_a_model_as_intensity(tmp_path):
    config = load_recipe("link-semantickitti").config().model_copy(update={"intensity_scale": 255})
    with pytest.raises(ValueError, match=r"no intensity.*--columns"):
        config.network_input(read_cloud(saved(tmp_path / "a.npy", "rgb")))
    points, _ = config.network_input(read_cloud(saved(tmp_path / "a.npy", "byte ring label")))
    assert points[:, 3].tolist() == PARTS["byte"].tolist()


def test_a_named_field_that_holds_the_labels_has_no_other_role(tmp_path):
    (tmp_path / "a.csv").write_text("x (m),y,z,Intensity,r,g,b\n1,2,3,4,5,6,7\n")
    cloud = read_cloud(tmp_path / "a.csv", label_field="intensity", columns="z,y,x", unit="cm")
    assert (cloud.xyz.tolist(), cloud.intensity, cloud.colors.tolist()) == ([[1, 0.02, 0.03]], None, [[5, 6, 7]])
    assert read_cloud(tmp_path / "a.csv", label_field="b").colors is None
    assert [role_of(cloud, name, "b") for name in ("X", "g", "B", "class")] == ["coordinate", "feature", *["label"] * 2]
    with pytest.raises(ValueError, match="z is a coordinate"):
        read_cloud(tmp_path / "a.csv", label_field="z")


def test_the_label_field_is_never_guessed_between_two():
    def found(wanted=None, **fields):
        return find_label_field(
            array_cloud(np.rec.fromarrays([*XYZ.T, *fields.values()], names=[*"xyz", *fields])), wanted
        )

    objects, classes = np.arange(120), PARTS["label"]
    assert found(label=objects, Semantic=classes) == "Semantic"
    assert found(label=classes, classification=0 * classes) == found(label=classes, category=classes) == "label"
    assert found("class", label=objects, Class=classes) == "Class"
    for other in "class", "classification", "Label":
        with pytest.raises(ValueError, match=rf"label or {other}.*data\.label_field"):
            found(label=objects, **{other: classes})


def test_predict_takes_structured_and_organised_arrays(run, tmp_path):
    model, rows = load_model(run), np.column_stack([XYZ, PARTS["i"]])
    expected, named = model.predict(rows).labels, np.rec.fromarrays(rows.T[::-1], names="intensity,z,y,x")
    for array in named, named.reshape(4, 30), rows.reshape(4, 30, 4):
        np.testing.assert_array_equal(model.predict(array).labels, expected)
    np.save(tmp_path / "a.npy", rows.reshape(4, 30, 4))
    write_labelled(tmp_path / "a.npy", tmp_path / "b.npy", "prediction", LABELS)
    np.testing.assert_array_equal(np.load(tmp_path / "b.npy"), np.column_stack([rows, LABELS]).reshape(4, 30, 5))
    with pytest.raises(ValueError, match="transpose"):
        model.predict(rows.T)
    for offset in 0, 500_000:  # a scan, and a survey
        with pytest.raises(ValueError, match="no intensity, or only NaN"):
            model.predict(np.column_stack([XYZ + offset, np.full(120, np.nan)]))


def test_an_empty_intensity_column_is_an_error_and_shifts_nothing(tmp_path):
    for text in "x,y,z,intensity\n1.5,2,3,\n4,5,6,nan\n", "1.5,2,3,,0.5\n4,5,6,,0.25\n":
        (tmp_path / "a.csv").write_text(text)
        with pytest.raises(ValueError, match="no intensity, or only NaN"):
            load_recipe("link-semantickitti").config().network_input(read_cloud(tmp_path / "a.csv"))


def test_ids_that_a_field_cannot_hold_are_refused_beforehand(tmp_path):
    np.save(tmp_path / "a.npy", np.rec.fromarrays([*XYZ.T, LABELS.astype("u1")], names="x,y,z,prediction"))
    np.save(tmp_path / "b.npy", np.ones((3, 3), np.int8))
    check_field(tmp_path / "a.npy", "prediction", np.array([0, 255]))
    for name, field in ("a.npy", "prediction"), ("b.npy", "prediction"), (saved(tmp_path / "c.txt").name, "column2"):
        with pytest.raises(ValueError, match=f"{name}: .*{field}.*--field"):
            check_field(tmp_path / name, field, np.array([0, 256]))


def test_a_folder_lists_what_it_passes_over(tmp_path):
    texts = {
        "a.laz": "", "a.txt": "1\n2\n", "a.png": "", "a.label": "", "b.asc": "1 2 3", "c.e57": "",
        "cut.csv": "x,y,z\n1,",
        "d.tsv": "1\t2\t3\n", "flights.csv": "tile,points,date,area\n1,2,3,4\n", "notes.csv": "tile;who\na;surveyor\n",
        "poses.txt": "1 0 0 0\n",
    }  # fmt: skip
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    np.save(tmp_path / "b.npy", LABELS)
    clouds, passed_over = (" ".join(path.name for path in paths) for paths in list_folder(tmp_path))
    assert (clouds, passed_over) == ("a.laz b.asc cut.csv d.tsv", "c.e57 flights.csv notes.csv poses.txt")
    (folder := tmp_path / "texts").mkdir()
    (folder / "README.txt").write_text("Scans of the yard\nTaken on 3 5 2024\nin the rain\n")
    np.save(folder / "s0.npy", LABELS)
    assert list_folder(saved(folder / "s0.txt").parent) == ([folder / "s0.txt"], [folder / "README.txt"])
