"""Every recipe, built from the packages and taken through train, save, load, eval and predict.

The test command does that briefly. With `--floors`, as `hatch run reproduce` passes, each small recipe runs in full
and has to reach its floor.
"""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from integration.reproduce.runs import Run, Workshop
from integration.tiny_recipes import tiny_settings
from lidar_models import create_model, evaluate, load_model, save_model, train
from lidar_models.datasets import open_dataset
from lidar_models.engine.predict import predict_files
from lidar_models.recipes import RECIPES
from lidar_models.tasks import TASKS

pytestmark = pytest.mark.usefixtures("one_thread")

FIT = {"train_split": "trainval", "val_split": "trainval"}  # scored on the frames that it trained on
# A recipe's data, the score, its floor, and any settings. docs/results.md has the scores that they reach.
FLOORS = {
    "link-semantickitti-small": ("streets", "miou", 58),
    "link-encoder-semantickitti-small": ("streets", "miou", 60),
    "minkunet-semantickitti-small": ("streets", "miou", 57),
    "ptv3-semantickitti-small": ("streets", "miou", 70),
    "lasermix-fidnet-semantickitti-small": ("streets", "miou", 24),
    "lasermix-cylinder3d-semantickitti-small": ("streets", "miou", 37),
    "lasernet-simulated-small": ("boxes", "vehicle/bev@0.5", 70),
    "lasernet-kitti-small": ("boxes", "Car/bev@0.5", 68),
    "lasernet-nuscenes-small": ("round-boxes", "ap/car", 72),
    "link-centerpoint-simulated-small": ("boxes", "vehicle/bev@0.5", 80),
    "link-centerpoint-kitti-small": ("boxes", "Car/bev@0.5", 80),
    "link-centerpoint-nuscenes-small": ("round-boxes", "ap/car", 72),
    "pimae-rgbd-small": ("rooms", "gain", 50),
    "3detr-sunrgbd-small": ("rooms", "ap25", 86),
    "few-shot-folders-small": ("glyphs", "5-way 5-shot/accuracy", 90),
    # These must reach 90% of what the labels themselves score: 100, 100 and 45.
    "groupfree3d-sunrgbd-small": ("real-sunrgbd", "ap25", 90, FIT),
    "detr-scannet-small": ("real-coco", "ap", 90, FIT),
    "monodetr-kitti-small": ("real-kitti", "Car/3d/moderate", 40.5, FIT),
}


def test_every_small_recipe_has_a_floor():
    assert FLOORS.keys() == {name for name in RECIPES if name.endswith("-small")}


def pytest_generate_tests(metafunc):
    if "name" in metafunc.fixturenames:
        metafunc.parametrize("name", FLOORS if metafunc.config.getoption("floors") else RECIPES)


def test_recipe(name, request, tmp_path):
    if out := request.config.getoption("floors"):
        source, key, floor, *settings = FLOORS[name]
        if source.startswith("real-"):
            request.getfixturevalue("samples")
        run, shop = Run(f"floor-{name}", name, source, {"validations": 0, **dict(*settings)}), Workshop(out)
        data, split, trained = shop.folder(source), run.settings.get("val_split", "val"), load_model(shop.make(run))
    else:
        data, split, settings = request.getfixturevalue("layouts")[RECIPES[name].dataset], "val", tiny_settings(name)
        settings |= {"semi.label_share": 0.5} if RECIPES[name].semi.label_share < 1 else {}
        trained = train(name, data, out=tmp_path / "run", settings=settings)
        torch.manual_seed(RECIPES[name].seed)
        fresh = create_model(name, classes=trained.classes, settings=settings).state_dict()
        assert any(not torch.equal(value.cpu(), fresh[part]) for part, value in trained.named_parameters())

    save_model(trained, tmp_path / "copy")
    model = load_model(tmp_path / "copy")
    torch.testing.assert_close(model.state_dict(), trained.state_dict(), rtol=0, atol=0)
    scores, task = evaluate(model, data, split=split), TASKS[model.config.task]
    dataset = open_dataset(data, model.config.dataset)
    assert np.isfinite(list(task.headline(scores, dataset).values())).all()
    assert scores["scans"] == len(task.examples(dataset, split, model.config)) > 0
    if model.config.task != "pretrain":
        check_a_files_result(model, dataset, split, tmp_path)
    if out:
        print(f" {source}: {key} {scores[key]:.1f}, floor {floor} ", end="")
        assert scores[key] >= floor


def check_a_files_result(model, dataset, split, folder):
    """`predict` writes for a file what the model gives for it in Python."""
    example = TASKS[model.config.task].examples(dataset, split, model.config)[0]
    if hasattr(example, "cloud"):
        cloud, source = example.cloud, folder / "cloud.npy"
        rows = np.column_stack([cloud.xyz, *(part for part in (cloud.intensity, cloud.colors) if part is not None)])
        np.save(source, rows.astype(np.float32))
        options = {"intensity_scale": cloud.intensity_scale, "alone": True}
        expected = model.predict(np.load(source), past=[], intensity_scale=cloud.intensity_scale)
    else:
        expected, source, options = model.predict(example.image), folder / "picture.png", {}
        if example.image.camera is None:
            Image.fromarray(example.image.pixels).save(source)
        else:
            source = dataset.frames(split)[0]
    (written,), _ = predict_files(model, [Path(source)], folder / "out", **options)
    if model.config.task == "segment":
        np.testing.assert_array_equal(np.load(written)[:, -1], np.array([*model.config.label_ids, -1])[expected.labels])
    else:
        found = json.loads(written.read_bytes())
        scores = list(found["scores"].values()) if isinstance(found, dict) else [row["score"] for row in found]
        np.testing.assert_allclose(scores, expected.scores, atol=1e-6)
