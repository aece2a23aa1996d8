import json
import shutil

import numpy as np
import pytest
import torch

from integration.ouster import write_ouster
from lidar_models import create_model, evaluate, load_model, load_recipe, read_cloud, train
from lidar_models.datasets import KITTI, OwnScans, OwnScenes, SemanticKITTI
from lidar_models.engine.planning import make_plan
from lidar_models.files.boxes import read_boxes
from lidar_models.recipes import RECIPES
from lidar_models.simulator import simulate
from lidar_models.transfer import transfer_weights
from lidar_models_fixtures import TINY, TINY_SENSOR, PointNetwork, random_scan, write_scans

LINK = "link-semantickitti-small"
ON_CLOUDS = {name: recipe for name, recipe in RECIPES.items() if recipe.task in ("segment", "detect")}
BRIEF = {"steps": 2, "validations": 1}


@pytest.fixture(scope="module")
def ouster(streets, tmp_path_factory):
    """The eight scans with labels from 1, or -1; and two more without any."""
    folder, scans = tmp_path_factory.mktemp("ouster"), SemanticKITTI(streets).scans("trainval")
    for number, (cloud, labels) in enumerate(scans):
        write_ouster(folder / f"scan{number + 5}.pcd", cloud, np.where(labels < 0, -1, labels + 1), beams=16)
    write_ouster(folder / "more/a.pcd", scans[0].cloud, beams=16)
    write_ouster(folder / "more/b.pcd", scans[1].cloud, 0 * scans[1].labels - 1, beams=16)
    return folder


@pytest.fixture(scope="module")
def custom(tmp_path_factory):
    """OpenPCDet's custom layout, with intensities to 255."""
    source, folder = tmp_path_factory.mktemp("kitti"), tmp_path_factory.mktemp("custom")
    simulate(source, format="kitti", train_scenes=5, val_scenes=0, frames=1, sensor=TINY_SENSOR)
    for name in "points", "labels", "ImageSets":
        (folder / name).mkdir()
    for number, (cloud, objects) in enumerate(KITTI(source).scenes("train")):
        np.save(folder / f"points/{number}.npy", np.column_stack([cloud.xyz, np.rint(255 * cloud.intensity)]))
        names = np.array(["Vehicle", "walker.adult", "Cyclist", "DontCare"])[objects.box_labels]
        lines = [" ".join(map(str, [*box, name])) for box, name in zip(objects.boxes, names, strict=True)]
        (folder / f"labels/{number}.txt").write_text("\n".join(lines))
    (folder / "ImageSets/train.txt").write_text("1\n2\n3\n")
    (folder / "ImageSets/val.txt").write_text("0\r\n\r\n")
    return folder


def test_train_says_what_it_found_and_then_scores_and_labels_alike(ouster, streets, tmp_path, capsys):
    model = train(LINK, ouster, out=tmp_path / "run", settings=TINY)
    printed, config = " ".join(capsys.readouterr().err.split()), model.config
    assert "6 to train on, 2 to validate on (the last 20% by name: scan11.pcd to scan12.pcd), 2 without" in printed
    assert printed.index("not annotated = 4294967295 ") < printed.index("Training link")
    assert "beams from -22.83 to 3.83 degrees" in printed
    present = np.unique(np.concatenate([labels for _, labels in SemanticKITTI(streets).scans("trainval")]))
    assert config.label_ids == tuple(present[present >= 0] + 1) == tuple(map(int, model.classes))
    cloud = read_cloud(ouster / "scan12.pcd")
    assert config.network_input(cloud)[0][:, 3].max() == pytest.approx(1, abs=0.2)
    logged = json.loads((tmp_path / "run/log.jsonl").read_text().splitlines()[-1])
    assert evaluate(tmp_path / "run", ouster)["miou"] == logged["miou"]
    assert evaluate(model, ouster, split="all")["scans"] == 8
    with pytest.raises(ValueError, match="intensities run from"):
        model.predict(np.column_stack([cloud.xyz, cloud.intensity / 4000]))


def test_a_benchmarks_model_is_scored_on_own_files_with_its_ids(run, streets, tmp_path):
    for number, (cloud, labels) in enumerate(SemanticKITTI(streets).scans("val")):
        rows = [*cloud.xyz.T, cloud.intensity, np.array([*SemanticKITTI.label_ids, 0])[labels]]
        np.save(tmp_path / f"{number}.npy", np.rec.fromarrays(rows, names="x,y,z,intensity,class"))
    assert evaluate(run, tmp_path, split="all")["accuracy"] == evaluate(run, streets)["accuracy"]


@pytest.mark.parametrize("name", ON_CLOUDS)
def test_every_recipe_fits_itself_to_own_data(ouster, custom, name):
    smaller = {"model.channels": [16, 16, 16]} if "cylinder3d" in name else {}
    recipe, data, model, _ = make_plan(name, ouster if ON_CLOUDS[name].task == "segment" else custom, None, smaller)
    assert model.classes == data.classes
    assert (recipe.semi.label_share, recipe.past_frames) == (1, 0)
    assert (recipe.steps or recipe.min_steps) >= 600


@pytest.mark.parametrize("name", [name for name, recipe in ON_CLOUDS.items() if name.endswith("-small")])
@pytest.mark.usefixtures("one_thread")
def test_every_small_recipe_trains_on_bare_xyz(command, ouster, custom, tmp_path, name):
    data, detects = tmp_path / "data", RECIPES[name].task == "detect"
    shutil.copytree(custom, data, ignore=None if detects else lambda folder, names: names)
    for path in sorted(data.glob("points/*")):
        np.save(path, np.load(path)[:, :3])
    for path in () if detects else sorted(ouster.glob("*.pcd"))[:3]:
        np.savetxt(data / f"{path.stem}.xyz", read_cloud(path).xyz)
        read_cloud(path).fields["label"].tofile(data / f"{path.stem}.label")
    model = train(name, data, out=tmp_path / "run", settings=BRIEF | {"batch_size": 1})
    assert model.config.channels == ("x", "y", "z")
    assert json.loads(command("eval", tmp_path / "run", "--data", data, "--json"))["scans"] == 1


def test_files_without_labels_are_lasermixs_unlabelled_set(ouster, tmp_path, capsys):
    model = train("lasermix-fidnet-semantickitti-small", ouster, out=tmp_path, settings=BRIEF)
    assert "from 6 scans, and 2 without labels, by lasermix" in capsys.readouterr().err
    assert model.config.model.height == 16
    assert load_recipe(tmp_path / "recipe.json").mixing.pitch_degrees == model.config.model.pitch_degrees


def test_a_short_config_overrules_the_data_and_the_run_resumes(command, ouster, tmp_path):
    (tmp_path / "mine.toml").write_text(f"""base = "{LINK}"
steps = 2
file_intensity_scale = 5000
[data]
classes = {{ "flat.ground" = [9, 11, 17], rest = [1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 13, 14, 15, 16, 18, 19] }}
val = "SCAN[56].pcd"
features = ["Ambient"]""")
    command("train", tmp_path / "mine.toml", "--data", ouster, "--out", tmp_path / "run", "--stop-after", 1)
    command("train", tmp_path / "run/recipe.json", "--data", ouster, "--out", tmp_path / "run", "--resume")
    config = load_model(tmp_path / "run").config
    assert (config.classes, config.label_ids, config.file_intensity_scale) == (("flat.ground", "rest"), (9, 1), 5000)
    assert json.loads((tmp_path / "run/files.json").read_text())["val"] == ["scan5.pcd", "scan6.pcd"]
    cloud = read_cloud(ouster / "scan5.pcd")
    np.testing.assert_allclose(config.network_input(cloud)[0][:, 4], cloud.fields["ambient"] / 900, rtol=1e-6)
    np.save(tmp_path / "a.npy", np.ones((3, 4)))
    assert "'Ambient'" in command("predict", tmp_path / "run", tmp_path / "a.npy", "--out", tmp_path / "b", fails=True)
    command("show", ouster / "scan5.pcd", "--model", tmp_path / "run", "--out", tmp_path / "a.png")


@pytest.mark.parametrize("name", ["a.label", "a.labels", "a.txt", "a.npy", "labels/a.txt", "../labels/a.npy"])
def test_labels_beside_a_cloud(tmp_path, name):
    file, labels = tmp_path / "scans" / name, np.array([1, 2, 2], "<u4")
    (tmp_path / "scans").mkdir()
    file.parent.mkdir(exist_ok=True)
    np.savetxt(tmp_path / "scans/a.xyz", np.ones((3, 3)))
    {".label": labels.tofile, ".npy": lambda path: np.save(path, labels)}.get(
        file.suffix, lambda path: path.write_text("1\r\n2\r\n\r\n2\r\n")
    )(file)
    data = OwnScans(tmp_path)
    assert (len(data.files), data.scans("train")[0].labels.tolist()) == (1, [0, 1, 1])
    np.savetxt(tmp_path / "scans/a.xyz", np.ones((4, 3)))
    with pytest.raises(ValueError, match="holds 3 labels; its scan has 4 points"):
        OwnScans(tmp_path)


def test_split_folders_keep_test_files_out_of_training(tmp_path):
    for name, count in ("Train", 3), ("val", 2), ("test", 1):
        write_scans(tmp_path / name, count, first=10 * count)
        np.save(tmp_path / name / "bare.npy", random_scan(count))
    data = OwnScans(tmp_path)
    assert [len(data.frames(split)) for split in ("train", "val", "test")] == [3, 2, 1]
    assert data.unlabelled == [tmp_path / "Train/bare.npy"]
    assert make_plan("ptv3-scannet", tmp_path, None, {"model.encoder_blocks": [1] * 5}).recipe.dataset == "own"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("data.label_feild=a", "did you mean 'label_field'"),
        ("data.label_field=lable", "did you mean 'label'"),
        ("data.label_field=intensity", "whole numbers"),
        ("data.label_field=range", "past the limit of 1,000"),
        ("data.features=ambeint", "did you mean 'ambient'"),
        ("data.val=drive9", "matches no labelled file"),
        ('data.classes={"a": 1}', r"scan5.pcd: the label"),
        ("data.val=*", "no labelled files left"),
    ],
)
def test_mistakes_are_explained(command, ouster, tmp_path, change, cause):
    assert cause in command("train", LINK, "--data", ouster, "--out", tmp_path / "run", "--set", change, fails=True)
    assert not (tmp_path / "run").exists()


def test_a_small_set_gets_enough_steps_unless_epochs_are_given(ouster):
    plans = (make_plan("link-semantickitti", ouster, None, settings) for settings in ({}, {"epochs": 25}))
    assert [plan.recipe.min_steps for plan in plans] == [2000, 0]


def test_ready_models_and_modules_train_on_a_folder(ouster, tmp_path):
    classes = OwnScans(ouster).classes
    for name, module in ("a", PointNetwork(len(classes))), ("b", create_model(LINK, classes=len(classes))):
        model = train(module, ouster, out=tmp_path / name, settings=BRIEF)
        assert (model.classes, evaluate(model, ouster)["scans"]) == (classes, 2)
    with pytest.raises(ValueError, match="the model's classes are"):
        train(create_model(LINK), ouster, out=tmp_path / "c")


def test_init_keeps_all_but_the_classifier(command, run, ouster, tmp_path):
    frozen = TINY | {"steps": 1, "optimizer.learning_rate": 1e-30, "init": str(run)}
    tuned, source = train(LINK, ouster, out=tmp_path, settings=frozen), dict(load_model(run).named_parameters())
    fresh = [name for name, value in tuned.named_parameters() if not torch.equal(value, source[name])]
    assert [name.split(".")[-3] for name in fresh] == ["classifier"] * 2
    renamed = create_model(LINK, classes=list("abcdefghijklmnopqrs"), settings=TINY)
    assert len(transfer_weights(load_model(run), renamed)) == len(renamed.state_dict()) - 2
    with pytest.raises(ValueError, match="do not fit"):
        transfer_weights(load_model(run), create_model(LINK, classes=3))


@pytest.mark.parametrize("name", ["lasernet-kitti-small", "link-centerpoint-nuscenes-small", "3detr-sunrgbd-small"])
def test_openpcdets_layout_trains_and_gets_its_own_lines_back(command, custom, tmp_path, name):
    data = OwnScenes(custom)
    assert [[path.stem for path, _ in data.frames(part)] for part in ("train", "val")] == [["1", "2", "3"], ["0"]]
    train(name, custom, out=tmp_path / "first", settings=BRIEF | {"data.classes": ["vehicle"], "batch_size": 1})
    model = train(
        name, custom, out=tmp_path / "run", settings=BRIEF | {"init": str(tmp_path / "first"), "batch_size": 1}
    )
    assert (model.classes, model.config.file_intensity_scale) == (data.classes, 255)
    assert "walker.adult" in data.classes
    assert "DontCare" not in data.classes
    command("predict", tmp_path / "run", custom, "--out", tmp_path / "out")
    (lines, names), (objects, classes) = (read_boxes(tmp_path / f"out/points/0.{kind}") for kind in ("txt", "json"))
    np.testing.assert_allclose(lines, objects, atol=1e-4)
    np.testing.assert_allclose(objects, model.predict(read_cloud(custom / "points/0.npy")).boxes, atol=1e-5)
    assert names == classes
    command("show", custom / "points/0.npy", "--out", tmp_path / "a.png")
