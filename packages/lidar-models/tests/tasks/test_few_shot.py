import json
import shutil

import numpy as np
import pytest
from PIL import Image

from lidar_models import evaluate, load_model, read_image, train
from lidar_models.datasets import CIFARFS, FC100, ImageFolders, MiniImageNet
from lidar_models.datasets.few_shot import splits as few_shot_splits
from lidar_models.metrics.episodes import episode_scores
from lidar_models.simulator import simulate

EPISODES = {"ways": 5, "shots": [1, 5], "queries": 15, "episodes": 300}


def pictures(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4)).save(folder / name)
    return folder


@pytest.mark.parametrize(
    ("name", "sizes"), [("CIFAR_FS", [64, 16, 20]), ("FC100", [60, 20, 20]), ("MINI_IMAGENET", [64, 16, 20])]
)
def test_the_official_splits_share_no_class(name, sizes):
    split = getattr(few_shot_splits, name)
    assert (list(map(len, split.values())), len(set().union(*split.values()))) == (sizes, 100)


def test_cifars_binary_files(tmp_path):
    rows = np.random.default_rng(0).integers(256, size=(200, 3074), dtype=np.uint8)
    rows[:, 1] = np.arange(200) % 100
    rows[:100].tofile(tmp_path / "train.bin")
    rows[100:].tofile(tmp_path / "test.bin")
    assert [few_shot_splits.CIFAR_100[label] for label in (0, 2, 30, 99)] == ["apple", "baby", "dolphin", "worm"]
    for kind, count in (CIFARFS, 64), (FC100, 60):
        data = kind(tmp_path)
        assert (len(data.classes), len(data.images("train")), len(data.images("test"))) == (count, 2 * count, 40)
        photo, label = data.images("test")[1]  # the second baby
        assert (label, photo.pixels[0, 1].tolist()) == (0, rows[2, 3::1024].tolist())
    rows[:, 1:].tofile(tmp_path / "train.bin")
    with pytest.raises(ValueError, match=r"train\.bin: not a whole"):
        FC100(tmp_path)


def test_miniimagenet_flat_or_in_folders(tmp_path):
    names = [name for part in few_shot_splits.MINI_IMAGENET.values() for name in part]
    for kind, pattern in ("flat", "images/{}00000005.jpg"), ("nested", "any/{}/a.JPEG"):
        assert len(MiniImageNet(pictures(tmp_path / kind, map(pattern.format, names))).images("val")) == 16
    with pytest.raises(FileNotFoundError, match="lacks 99"):
        MiniImageNet(pictures(tmp_path / "one", ["n01532829/a.png"]))


def test_folders_that_share_classes_are_split_by_class(tmp_path):
    data = ImageFolders(pictures(tmp_path, [f"{part}/c{n:02d}/a.png" for part in ("train", "val") for n in range(25)]))
    assert [(own[0], len(own)) for own in data.parts.values()] == [("c00", 15), ("c15", 5), ("c20", 5)]


def test_episodes_of_perfect_and_of_random_features():
    labels, random = np.repeat(np.arange(20), 200), np.random.default_rng(0)
    assert list(episode_scores(np.eye(20)[labels], labels, **EPISODES).values()) == [100, 0, 100, 0]
    scores = episode_scores(random.normal(size=(4000, 8)), labels, **EPISODES)
    assert scores["5-way 5-shot/accuracy"] == pytest.approx(20, abs=1)  # so no example is its own query
    assert scores["5-way 5-shot/ci95"] == pytest.approx(196 * (0.2 * 0.8 / 75 / 300) ** 0.5, rel=0.2)
    with pytest.raises(ValueError, match="5 classes with over 5 images"):
        episode_scores(np.eye(25), np.arange(25) // 5, **EPISODES)


def test_unseen_classes_are_told_apart_from_a_few_examples(command, tmp_path):
    data, run = tmp_path / "glyphs", tmp_path / "run"
    simulate(data, format="glyphs", train_scenes=30, val_scenes=6, frames=10)
    model = train("few-shot-folders-small", data, out=run, settings={"steps": 250, "batch_size": 16, "validations": 0})
    assert not set(model.classes) & {path.name for path in (data / "val").iterdir()}
    assert evaluate(run, data)["5-way 5-shot/accuracy"] > 40

    shutil.copytree(data / "val", tmp_path / "support", ignore=shutil.ignore_patterns("00[5-9].png"))
    command(
        "predict", run, *data.glob("val/*/00[5-9].png"), "--out", tmp_path / "out", "--support", tmp_path / "support"
    )
    assert (
        np.mean([json.loads(path.read_text())["class"] == path.parent.name for path in tmp_path.glob("out/*/*.json")])
        > 0.33
    )
    picture = data / "train/train-000/000.png"
    assert load_model(run).predict(read_image(picture)).classes == model.classes
    for options in (), ("--support", tmp_path / "support"):
        command("show", picture, "--model", run, "--out", tmp_path / "a.png", "--overwrite", *options)
    (tmp_path / "cut.png").write_bytes(picture.read_bytes()[:99])
    assert "cut.png" in command("predict", run, tmp_path / "cut.png", "--out", tmp_path / "bad", fails=True)
