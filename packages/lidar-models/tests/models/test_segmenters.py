import json
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch

from lidar_models import Cloud, create_model, load_model, load_recipe, read_cloud, save_model
from lidar_models.engine.model_folder import read_config
from lidar_models.models.cylinder3d import Cylinder3D
from lidar_models.models.fidnet import FIDNet
from lidar_models.models.link import LinKEncoderOnly, LinKUNet, MinkUNet
from lidar_models.recipes import RECIPES
from lidar_models.tasks import assemble
from lidar_models_fixtures import first_scan, narrow

COS = {"kernel": "cos", "groups": 2}
SEGMENTERS = [name for name, recipe in RECIPES.items() if recipe.task == "segment"]
SMALL = [name for name in SEGMENTERS if name.endswith("-small")]


@pytest.mark.parametrize(
    ("architecture", "count"),
    [
        (LinKUNet(), 5_747_988),
        (LinKUNet(**COS), 5_747_348),
        (LinKEncoderOnly(), 3_378_156),
        (LinKEncoderOnly(**COS), 3_377_516),
        (MinkUNet(), 4_400_916),
        (FIDNet(), 6_054_484),
        (Cylinder3D(), 55_853_366),
        (Cylinder3D(channels=(16, 32, 64, 128, 256)), 14_071_542),
    ],
)
def test_published_parameter_counts(architecture, count):
    network = architecture.network(["x", "y", "z", "intensity"], range(20))
    assert sum(value.numel() for value in network.parameters()) == count


@pytest.mark.parametrize("recipe", SEGMENTERS)
def test_a_cloud_does_not_depend_on_its_batch_mates(recipe):
    model = create_model(recipe, settings=narrow(recipe)).eval()
    points = torch.randn(300, len(model.config.input_channels))
    points[:, 4:] = points[:, 4:].abs() / 100  # which may be rings
    mates = torch.cat([torch.full_like(points[:1], -70.0), points, 40 * points[:50]])
    together = model(mates, torch.tensor([0] + [2] * 300 + [3] * 50))
    torch.testing.assert_close(together[1:301], model(points), rtol=0, atol=1e-5)
    assert torch.equal(model(points), model(points))


@pytest.mark.parametrize("recipe", SMALL)
@pytest.mark.parametrize("sizes", [(0,), (1,), (100, 0, 1)])
def test_tiny_batches_train(recipe, sizes):
    model = create_model(recipe)
    logits = model(torch.randn(sum(sizes), 4), torch.repeat_interleave(torch.tensor(sizes)))
    assert logits.shape == (sum(sizes), 19)
    logits.sum().backward()
    assert all(value.grad.isfinite().all() for value in model.parameters())


@pytest.mark.parametrize(
    "recipe",
    [
        "link-semantickitti",
        "link-encoder-cos-semantickitti",
        "ptv3-waymo",
        "lasermix-fidnet-semantickitti",
        "lasermix-cylinder3d-nuscenes",
    ],
)
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("autocast", [True, False])
def test_16_bit_intensities_stay_finite(recipe, training, dtype, autocast):
    model = create_model(recipe, settings=narrow(recipe)).train(training)
    points = torch.cat([torch.randn(300, 3), torch.randint(2, (300, 1)) * 65535.0], dim=1)
    with torch.autocast("cpu", dtype, enabled=autocast and dtype != torch.float32):
        assert (model if autocast else model.to(dtype))(points).isfinite().all()


def test_voxels_follow_the_authors_rule():
    network = MinkUNet(channels=1).build(4, 4)
    seen = []
    network.backbone.register_forward_hook(lambda module, inputs, output: seen.append(inputs[0]) or inputs[0])
    rows = (np.random.default_rng(0).integers(-12, 12, (3000, 4)) * 0.025).astype(np.float32)  # half are ties
    cells = np.round(rows[:, :3] / 0.05)
    cells, first, inverse = np.unique(cells - cells.min(0), axis=0, return_index=True, return_inverse=True)
    np.testing.assert_array_equal(network(torch.from_numpy(rows)), rows[first][inverse.ravel()])
    np.testing.assert_array_equal(seen[0].coords[:, 1:], cells)


def test_predict_keeps_rows_and_marks_those_with_no_return(run, streets):
    model, cloud = load_model(run), read_cloud(first_scan(streets))
    rows = np.column_stack([cloud.xyz, cloud.intensity])
    places, holes = [0, 7, 7, 90], [[np.nan, 1, 1, 0], [0, 0, 0, 0.5], [1, np.inf, 1, 0], [1, 1, 1, np.nan]]
    holed = np.insert(rows, places, holes, axis=0)
    holed.flags.writeable = False
    clean, result = model.predict(cloud), model.predict(holed)
    assert len(set(clean.labels)) > 3
    np.testing.assert_array_equal(result.labels, np.insert(clean.labels, places, -1))
    np.testing.assert_array_equal(result.scores, np.insert(clean.scores, places, 0))
    np.testing.assert_array_equal(model.predict(torch.from_numpy(rows).double()).labels, clean.labels)
    assert model.predict(np.zeros((0, 4))).labels.shape == (0,)
    assert model.predict(np.zeros((2, 4))).labels.tolist() == [-1, -1]
    with pytest.raises(ValueError, match="NaN or infinite"):
        model(torch.from_numpy(holed.copy()))


def test_other_intensity_scales_are_rescaled_or_refused(run, streets):
    model, cloud = load_model(run), read_cloud(first_scan(streets))
    expected, loud = model.predict(cloud).labels, Cloud(cloud.xyz, cloud.intensity * 256)
    np.testing.assert_array_equal(model.predict(loud, intensity_scale=256).labels, expected)
    np.testing.assert_array_equal(model.predict(Cloud(loud.xyz, loud.intensity, 256)).labels, expected)
    for bad, message in [(loud, "but the model takes 0 to 1"), (cloud.xyz, "has no intensity")]:
        with pytest.raises(ValueError, match=message):
            model.predict(bad)
    with pytest.raises(ValueError, match=r"4000000 m from the origin.*subtract the sensor's position"):
        model.predict(np.array([[5e5, 4e6, 10, 0.5], *[[1, 1, 1, 0.5]] * 9]))


def test_voting_is_repeatable_and_leaves_the_mode_alone(run, streets):
    model, cloud = load_model(run).train(), read_cloud(first_scan(streets))
    plain, voted = model.predict(cloud), model.predict(cloud, tta=True)
    assert all(module.training for module in model.modules())
    np.testing.assert_array_equal(voted.scores, model.eval().predict(cloud, tta=True).scores)
    assert 0.6 < (plain.labels == voted.labels).mean() < 1


def test_a_model_folder_gives_back_the_model(tmp_path):
    model = create_model(
        "link-encoder-semantickitti-small", classes=["ground", "rest"], settings={"input_channels": list("xyz")}
    )
    points = torch.randn(200, 3)
    model(points)  # moves the running statistics
    save_model(model, tmp_path)
    loaded = load_model(tmp_path, device="cpu")
    assert loaded.config == model.config
    assert torch.equal(loaded(points), model.eval()(points))
    with pytest.raises(FileExistsError):
        save_model(model, tmp_path)


def test_classes_may_be_a_number():
    assert create_model("minkunet-semantickitti-small", classes=3)(torch.randn(9, 4)).shape == (9, 3)


def test_format_1_opens(tmp_path):
    """This text and these weight names are what users have stored. They must open in every later release."""
    config = """{"format_version": 1, "task": "segment", "dataset": "semantickitti", "classes": ["a", "b"],
        "model": {"name": "link", "channels": 2, "voxel_size": 0.5, "voxel_rule": "round, first point",
                  "origin": "lowest corner", "input_gains": [0.02, 0.02, 1, 5],
                  "kernel": "cos_x", "block_range": 2, "block_size": 3, "groups": 1},
        "label_ids": [1, 2], "input_channels": ["x", "y", "z", "intensity"], "intensity_scale": 1.0,
        "tta": {"votes": 10, "augmentation":
                {"rotate": true, "scale": [0.95, 1.05], "flip": true, "shift": 0.0, "intensity_gain": 0.0}}}"""
    save_model(create_model("link-semantickitti", classes=["a", "b"], settings={"model.channels": 2}), tmp_path)
    (tmp_path / "config.json").write_text(config)
    model = load_model(tmp_path)
    assert model.config.model.voxel_size == 0.5
    shapes = sorted(f"{name}{tuple(value.shape)}" for name, value in model.network.state_dict().items())
    assert zlib.crc32("".join(shapes).encode()) == 1389502575


@pytest.mark.parametrize(
    "line",
    (Path(__file__).parents[1] / "stored/format_1.jsonl").read_text().splitlines(),
    ids=lambda line: json.loads(line)["config"]["model"]["name"],
)
def test_format_1_of_the_other_networks_opens(tmp_path, line):
    """Released configs, with a checksum of their weights' names and shapes. Add lines, and never change one."""
    stored = json.loads(line)
    (tmp_path / "config.json").write_text(json.dumps(stored["config"]))
    weights = assemble(read_config(tmp_path)).network.state_dict()
    shapes = sorted(f"{name}{tuple(value.shape)}" for name, value in weights.items())
    assert zlib.crc32("".join(shapes).encode()) == stored["weights_crc"]


def test_damaged_model_folders_are_explained(run, tmp_path):
    folder = shutil.copytree(run, tmp_path / "copy")
    config = json.loads((folder / "config.json").read_text())
    for name, content, message in [
        ("config.json", json.dumps(config | {"format_version": 2}), "format version 2"),
        ("config.json", "{", "not valid JSON"),
        ("config.json", json.dumps(config | {"model": config["model"] | {"channels": 8}}), "weights do not fit"),
        ("model.safetensors", "cut", "damaged"),
    ]:
        (folder / name).write_text(content)
        with pytest.raises(ValueError, match=message):
            load_model(folder)
    with pytest.raises(FileNotFoundError, match="not a model folder"):
        load_model(tmp_path / "typo")


def test_recipe_files_and_settings(tmp_path):
    text = '\ufeffbase = "Link-SemanticKITTI-small"\r\n\r\nepochs = 3\r\n[model]\r\nchannels = 8\r\n'
    (tmp_path / "mine.TOML").write_bytes(text.encode())
    recipe = load_recipe(tmp_path / "mine.TOML", {"optimizer.learning_rate": 0.5})
    assert (recipe.epochs, recipe.steps, recipe.model.channels, recipe.optimizer.learning_rate) == (3, None, 8, 0.5)
    assert recipe.optimizer.name == "adamw"
    (tmp_path / "whole.json").write_text(recipe.model_dump_json())
    assert load_recipe(tmp_path / "whole.json") == recipe


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("link-semantikitti", {}, "did you mean 'link-semantickitti'"),
        ("link-semantickitti", {"model.chanels": 1}, "did you mean 'channels'"),
        ("link-semantickitti", {"optimizer.learning_rate": -1}, "optimizer.learning_rate: .*greater than 0"),
        ("link-semantickitti", {"model.name": "lnk"}, "did you mean 'link'"),
        ("link-semantickitti", {"steps.many": 1}, "steps: .*integer"),
    ],
)
def test_mistyped_recipes_are_explained(name, settings, message):
    with pytest.raises(ValueError, match=message):
        load_recipe(name, settings)
