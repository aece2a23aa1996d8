from dataclasses import replace

import numpy as np
import pytest

from lidar_models.datasets.scannet.detection import PREPARED, ScanNetDetection
from synthetic_datasets import SCANNET_SCENES, write_scannet


def test_the_release_gives_the_extents_of_aligned_instances(tmp_path):
    truths = write_scannet(tmp_path)
    data = ScanNetDetection(tmp_path)
    assert [frame.name for frame in data.frames("trainval")] == SCANNET_SCENES["train"] + SCANNET_SCENES["val"]
    scene = data.frames("val")[0]
    (scene / f"{scene.name}.txt").write_text("colorWidth = 1296\n")
    with pytest.raises(ValueError, match=r"scene0011_01\.txt: it has no axisAlignment"):
        data.cloud(scene)
    (scene / f"{scene.name}.txt").write_text("axisAlignment = 0.8 -0.6 0 1 0.6 0.8 0 2 0 0 1 3 0 0 0 1\nx = 1\n")
    cloud, objects = data.scenes("val")[0]
    x, y, z = truths[scene.name].xyz.T
    aligned = np.column_stack([0.8 * x - 0.6 * y + 1, 0.6 * x + 0.8 * y + 2, z + 3])
    np.testing.assert_allclose(cloud.xyz, aligned, atol=1e-5)
    desk = aligned[truths[scene.name].labels == 12]
    np.testing.assert_allclose(objects.boxes, [[*(desk.min(0) + desk.max(0)) / 2, *np.ptp(desk, 0), 0]], atol=1e-5)
    assert [data.classes[label] for label in objects.box_labels] == ["desk"]


def test_prepared_files_are_read_and_scored(tmp_path):
    with pytest.raises(FileNotFoundError, match="VoteNet"):
        ScanNetDetection(tmp_path)
    (folder := tmp_path / PREPARED).mkdir()
    rows = np.array([[0, 0, 1, 1, 2, 3, 39], [5, 5, 1, 1, 1, 1, 3], [9, 9, 1, 1, 1, 1, 1.0]])
    for name, boxes in (("scene0000_00", rows[:0]), ("scene0011_01", rows)):
        np.save(folder / f"{name}_vert.npy", np.array([[1, 2, 3, 255, 128, 0]], np.float32))
        np.save(folder / f"{name}_bbox.npy", boxes)
    data = ScanNetDetection(tmp_path)
    ((cloud, objects),), ((_, none),) = data.scenes("val"), data.scenes("train")
    assert (len(data.classes), len(none), cloud.colors.tolist()) == (18, 0, [[255, 128, 0]])
    assert (objects.boxes[0].tolist(), objects.box_labels.tolist()) == ([0, 0, 1, 1, 2, 3, 0], [17, 0])
    scores = data.score("val", [replace(objects[:1], scores=np.ones(1))])
    assert (scores["ap25"], scores["ap50/otherfurniture"], scores["ap25/cabinet"]) == (50, 100, 0)
    assert ScanNetDetection.locate(data.frames("val")[0])[0].frames("val") == data.frames("val")
