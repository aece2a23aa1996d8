import json
import shutil

import numpy as np
import pytest
import shapely
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.testing import assert_close
from transformers import ResNetModel
from transformers.loss.loss_for_object_detection import HungarianMatcher, ImageLoss

from lidar_models import create_model, evaluate, load_model, read_image, train
from lidar_models.datasets import COCO, SUNRGBD
from lidar_models.datasets.coco.export import export_coco
from lidar_models.files.kitti_objects import read_objects
from lidar_models.metrics.coco import coco_scores
from lidar_models.models.detection import BoxBatch
from lidar_models.models.detr import rectangle_giou
from lidar_models.models.detr2d import Queries
from lidar_models.models.resnet import MEAN, STD, ResNet, ResNetStages
from lidar_models.simulator import simulate
from lidar_models.transforms.images import ImageAugmentation

SMALL = "detr-scannet-small"


@pytest.fixture(scope="module")
def coco(tmp_path_factory):
    folder = tmp_path_factory.mktemp("coco")
    simulate(folder / "rooms", format="sunrgbd", train_scenes=4, val_scenes=2, frames=1)
    assert export_coco(folder / "rooms", folder / "coco") == {"val": 2, "train": 4}
    return folder / "coco"


def from_the_hub(load):
    try:
        return load()
    except OSError as error:
        pytest.skip(f"needs Hugging Face's hub: {error}")


def test_giou_equals_shapely():
    corners = torch.rand(40, 2, 2, dtype=torch.float64).sort(1).values.flatten(1)
    a, b = shapely.box(*corners[:20].T.numpy()), shapely.box(*corners[20:].T.numpy())
    union, hull = shapely.union(a, b), shapely.area(shapely.envelope(shapely.union(a, b)))
    expected = shapely.area(shapely.intersection(a, b)) / shapely.area(union) - 1 + shapely.area(union) / hull
    np.testing.assert_allclose(rectangle_giou(corners[:20], corners[20:]), expected, atol=1e-9)


def test_the_loss_equals_the_librarys():
    output = Queries(torch.randn(1, 2, 20, 19), torch.rand(1, 2, 20, 4))
    truth, labels, batch = 0.2 + 0.3 * torch.rand(5, 4), torch.randint(18, (5,)), torch.tensor([0, 0, 1, 1, 1])
    corners = torch.cat([truth[:, :2] - truth[:, 2:] / 2, truth[:, :2] + truth[:, 2:] / 2], dim=1)
    ours = create_model(SMALL).network.loss(output, BoxBatch(corners, labels, batch))
    theirs = ImageLoss(HungarianMatcher(1, 5, 2), 18, 0.1, ["labels", "boxes"])(
        {"logits": output.logits[0], "pred_boxes": output.boxes[0]},
        [{"class_labels": labels[batch == image], "boxes": truth[batch == image]} for image in (0, 1)],
    )
    assert_close(list(ours.values()), [theirs["loss_ce"], 5 * theirs["loss_bbox"], 2 * theirs["loss_giou"]])


def test_every_layer_is_trained_and_every_weight():
    model, images = create_model(SMALL), torch.rand(2, 3, 64, 64)
    output = model(images)
    assert (len(output.logits), len(output.boxes.flatten(1).unique(dim=0))) == (3, 3)
    sum(model.network.loss(output, BoxBatch(torch.zeros(0, 4), *torch.zeros(2, 0).long())).values()).backward()
    assert all(value.grad.isfinite().all() for value in model.parameters())


def test_the_published_resnet_is_loaded_and_its_norms_stay():
    theirs, ours = from_the_hub(lambda: ResNetModel.from_pretrained("microsoft/resnet-50")), ResNetStages(ResNet())
    ours.load_published()
    images = torch.rand(1, 3, 64, 64)
    normal = (images - torch.tensor(MEAN)[:, None, None]) / torch.tensor(STD)[:, None, None]
    assert_close(ours.train()(images)[-1], theirs(normal).last_hidden_state)
    learning = {name.split(".")[3] for name, value in ours.named_parameters() if value.requires_grad}
    assert learning == {"1", "2", "3"}


def test_the_authors_detr_finds_kittis_cars(samples):
    model = create_model("detr-coco", classes=["not in COCO", "car"], settings={"model.long_side": 800})
    assert "knows 1 of" in from_the_hub(lambda: model.config.model.load_published(model.network, model.classes))[0]
    found = model.predict(read_image(samples / "data/kitti/training/image_2/000008.png"))
    labels = read_objects([samples / "data/kitti/training/label_2/000008.txt"])
    cars, sure = labels.image_boxes[labels.types == "car"], found.boxes[(found.scores > 0.9) & (found.box_labels == 1)]
    assert len(cars) == 6
    assert rectangle_giou(torch.tensor(cars)[:, None], torch.tensor(sure)).amax(1).median() > 0.75


@given(seed=st.integers(0, 999))
def test_rectangles_follow_the_augmentation(seed):
    image = np.zeros((60, 90, 3), np.uint8)
    image[20:35, 25:45] = 255
    view = ImageAugmentation(zoom=0.3, shift=0.1)(image, (120, 120), np.random.default_rng(seed))
    rows, columns = np.nonzero(view.image[0].numpy() > 0.5)
    seen = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    np.testing.assert_allclose(120 * view.rectangles(np.array([[25.0, 20, 45, 35]]))[0], seen, atol=0.6)


def test_ap_by_hand():
    """One of two labels is found, at an IoU of 0.82, which passes 7 of the 10 limits. An id of 0 is no obstacle."""
    rows = [{"id": 0, "image_id": 0, "category_id": 0, "bbox": [x, 0, 100, 100]} for x in (0, 200)]
    labels = {"images": [{"id": 0}], "categories": [{"id": 0}], "annotations": rows}
    scores = coco_scores(labels, [rows[0] | {"bbox": [0, 0, 100, 82], "score": 0.5}])
    assert [scores[name] for name in ("ap", "ap50", "ap_small")] == [
        pytest.approx(70 * 51 / 101),
        pytest.approx(100 * 51 / 101),
        None,
    ]
    assert coco_scores(labels, [])["ap"] == 0


def test_rectangles_from_points_match_sun_rgbds_drawn_ones(samples, tmp_path):
    source = samples / "data/sunrgbd"
    shutil.copytree(source, tmp_path / "undrawn", ignore=shutil.ignore_patterns("label*", "raw", "*_train"))
    for name, folder in ("drawn", source), ("seen", tmp_path / "undrawn"):
        export_coco(folder, tmp_path / name)
    drawn, seen = ([labels for _, labels in COCO(tmp_path / name).images("val")] for name in ("drawn", "seen"))
    assert drawn[0].boxes[0].tolist() == [327, 151, 673, 471]
    assert [len(labels) for labels in drawn] == [len(objects) for _, objects in SUNRGBD(source).scenes("val")[:5]]
    pairs = [(a.boxes, b.boxes) for a, b in zip(drawn, seen, strict=True) if len(a) == len(b)]
    assert rectangle_giou(*(torch.tensor(np.concatenate(side)) for side in zip(*pairs, strict=True))).median() > 0.7


@pytest.mark.parametrize("filtered", [False, True])
def test_scannets_frames_are_exported(command, tmp_path, filtered):
    instances, nyu40 = np.zeros((2, 30, 40), np.uint16)
    instances[5:10, 8:20], nyu40[5:10, 8:20] = 1, 5
    instances[12:, :6], nyu40[12:, :6] = 2, 1  # a wall is no object
    masks = (
        {"instance-filt": instances, "label-filt": 100 * nyu40} if filtered else {"instance": 1000 * nyu40 + instances}
    )
    for scene in "scene0000_00", "scene0011_00":
        for name, content in {**masks, "color": np.zeros((60, 80, 3), np.uint8)}.items():
            (folder := tmp_path / "data" / ("scans" if filtered else "") / scene / name).mkdir(parents=True)
            Image.fromarray(content).save(folder / ("100.jpg" if name == "color" else "100.png"))
    (tmp_path / "data/scannetv2-labels.combined.tsv").write_text(
        "id\traw_category\tnyu40id\n100\twall\t1\n500\tstool\t5\n"
    )
    assert "1 train and 1 val" in command("export-coco", tmp_path / "data", "--out", tmp_path / "coco")
    data = COCO(tmp_path / "coco")
    ((_, labels),) = data.images("val")
    assert (labels.boxes.tolist(), data.classes[labels.box_labels[0]]) == ([[16, 10, 40, 20]], "chair")
    assert "already exists" in command("export-coco", tmp_path / "data", "--out", tmp_path / "coco", fails=True)


def test_other_tools_layouts_and_faults(coco, tmp_path):
    for part, name in ("train", "train"), ("val", "valid"):
        shutil.copytree(coco / part, tmp_path / "a" / name)
        shutil.copy(coco / f"annotations/instances_{part}.json", tmp_path / "a" / name / "_annotations.coco.json")
    shutil.copytree(coco / "train", tmp_path / "b/images")
    content = json.loads((coco / "annotations/instances_train.json").read_text())
    (tmp_path / "b/result.json").write_text(json.dumps(content), encoding="utf-8-sig")
    for name, counts in ("a", [4, 2]), ("b", [3, 1]):
        assert [len(list(COCO(tmp_path / name).images(split))) for split in ("train", "val")] == counts
    for key, change, cause in [
        ("images", {"width": 7}, "but result.json says 7"),
        ("images", {"file_name": "typo.jpg"}, "names the image typo.jpg"),
        ("annotations", {"category_id": 99}, "category 99"),
        ("annotations", {"bbox": [1, 2, -3, 4]}, "not x, y, width and height"),
    ]:
        (tmp_path / "b/result.json").write_text(json.dumps(content | {key: [row | change for row in content[key]]}))
        with pytest.raises((ValueError, FileNotFoundError), match=cause):
            list(COCO(tmp_path / "b").images("all"))


@pytest.mark.usefixtures("one_thread")
def test_eval_scores_what_predict_writes(command, coco, tmp_path):
    settings = {"steps": 300, "validations": 0, "train_split": "val", "batch_size": 2, "image_augmentation.flip": False}
    train(SMALL, coco, out=tmp_path / "run", settings=settings | {"model.short_side": 64})
    scores = evaluate(tmp_path / "run", coco)
    assert scores["ap50"] > 0
    command("predict", tmp_path / "run", coco / "val", "--out", tmp_path / "out")
    assert json.loads(command("score", "coco", coco, tmp_path / "out", "--json")) | {"scans": 2} == scores
    best, written = (
        load_model(tmp_path / "run").predict(read_image(coco / "val/000001.jpg"))[:1],
        json.loads((tmp_path / "out/000001.json").read_text())[0],
    )
    assert (written["class"], written["bbox"][:2]) == (
        SUNRGBD.classes[best.box_labels[0]],
        pytest.approx(best.boxes[0, :2], abs=1e-3),
    )
    command("show", coco / "val/000001.jpg", "--model", tmp_path / "run", "--min-score", 0, "--out", tmp_path / "a.png")
    assert Image.open(tmp_path / "a.png").width > 1000
