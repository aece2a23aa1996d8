"""The detectors and PiMAE, each imported from a checkpoint, against the outputs of the authors' code.

The golden files store the names and shapes of the weights, which are drawn here from each name.
"""

import argparse
import json
import math
import zlib

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from lidar_models import import_checkpoint, load_model
from lidar_models.models.detection import BoxBatch


def drawn(name, shape):
    random, is_weight = np.random.RandomState(zlib.crc32(name.encode())), name.endswith("weight")
    if name.endswith("num_batches_tracked"):
        return torch.tensor(0)
    if name.endswith("running_var") or (is_weight and len(shape) == 1):
        values = random.uniform(0.5, 1.5, shape)
    elif len(shape) <= 1 or (not is_weight and math.prod(shape[:-1]) == 1):
        values = random.normal(0, 0.1, shape)
    else:
        values = random.normal(0, math.prod(shape[:-1] if name.endswith("kernel") else shape[1:]) ** -0.5, shape)
    return torch.from_numpy(values).float()


def read_golden(samples, name):
    arrays = dict(np.load(samples / f"golden/{name}.npz"))
    weights = {name: drawn(name, shape) for name, shape in json.loads(str(arrays.pop("shapes"))).items()}
    return {name: torch.from_numpy(values) for name, values in arrays.items()}, weights


def imported(recipe, checkpoint, folder, settings=None):
    torch.save(checkpoint, folder / "checkpoint.pth")
    import_checkpoint(recipe, folder / "checkpoint.pth", out=folder / "model", settings=settings)
    return load_model(folder / "model", device="cpu")


def check(what, ours, theirs, tolerance):
    """`pytest -s` shows the largest differences."""
    ours, theirs = torch.as_tensor(ours).double(), torch.as_tensor(theirs).double()
    torch.testing.assert_close(ours, theirs, rtol=0, atol=tolerance)
    print(f"{what}: {(ours - theirs).abs().max():.1e}")


def check_loss(what, ours, theirs):
    check(f"{what}, relative", ours / theirs, 1.0, 1e-5)


def wrapped(angles):
    return (angles + math.pi) % math.tau - math.pi


def labelled_boxes(golden):
    labels = golden["gt_labels"]
    return BoxBatch(golden["gt_boxes"], labels, torch.zeros_like(labels), velocities=golden.get("gt_velocities"))


def check_nuscenes_boxes(found, golden, prefix=""):
    theirs = golden[f"{prefix}box3d_lidar"]  # x, y, z, width, length, height, vx, vy, -yaw - π/2
    rows = cdist(theirs[:, :3], found.boxes[:, :3]).argmin(1)
    assert sorted(rows) == list(range(len(found.boxes)))
    assert torch.equal(found.labels[rows], golden[f"{prefix}label_preds"])
    check(f"{prefix}scores", found.scores[rows], golden[f"{prefix}scores"], 1e-5)
    check(f"{prefix}centres and sizes", found.boxes[rows, :6], theirs[:, [0, 1, 2, 4, 3, 5]], 1e-5)
    check(f"{prefix}velocities", found.velocities[rows], theirs[:, 6:8], 1e-5)
    # With random weights some boxes' sine and cosine are both near 0, where the angle magnifies their rounding.
    check(f"{prefix}yaw", wrapped(found.boxes[rows, 6] + theirs[:, 8] + math.pi / 2), torch.zeros(len(rows)), 1e-3)


@pytest.mark.parametrize(
    ("name", "recipe"),
    [("centerpoint_link", "link-centerpoint-nuscenes"), ("centerpoint_plain", "centerpoint-nuscenes")],
)
@torch.no_grad()
def test_centerpoint(samples, tmp_path, name, recipe):
    golden, weights = read_golden(samples, name)
    weights["backbone.conv_input.0.weight"] *= torch.tensor([0.1, 0.1, 1, 0.05, 2])
    checkpoint = {"meta": {"epoch": 20, "iter": np.int64(9)}, "state_dict": weights, "optimizer": {"state": {}}}
    network = imported(recipe, checkpoint, tmp_path, {"model.bounds": golden["bounds"].tolist()}).network
    maps = network(golden["points"])
    check("heat", maps.heat, golden["heat"], 1e-5)
    check_nuscenes_boxes(network.decode(maps), golden)
    if name == "centerpoint_link":
        check_nuscenes_boxes(network.decode(network.mirrored(golden["points"])), golden, "flip_")
        losses = network.loss(maps, labelled_boxes(golden))
        check_loss("heat loss", losses["heat"], golden["heat_loss"])
        check_loss("box loss", losses["box"], golden["box_loss"])


@torch.no_grad()
def test_pimae(samples, tmp_path):
    golden, weights = read_golden(samples, "pimae")
    checkpoint = {"base_model": {f"module.{name}": value for name, value in weights.items()}, "epoch": 400}
    network = imported("pimae-sunrgbd", checkpoint | {"metrics": {"loss": np.float32(1)}}, tmp_path).network
    image, hidden = golden["image_rgb"].permute(2, 0, 1) / 255, golden["point_mask"]
    tokens = network.tokenize(golden["points"][None], image[None], golden["projection"][None])
    output = network.reconstruct(tokens, hidden[None], golden["patch_mask"][None])
    check("centres", output.centers[0], golden["centers"], 0)
    check("groups", output.predicted_groups[0, hidden], golden["predicted_groups"], 1e-5)
    check("picture", output.reconstruction[0, :, ::4, ::4], golden["reconstruction_every_4th"], 1e-5)
    # Their other two losses are in BGR, and read the transposed pixel.
    check_loss("point loss", output.losses["point"], golden["losses"][0])


@torch.no_grad()
def test_3detr(samples, tmp_path, monkeypatch):
    golden, weights = read_golden(samples, "3detr")
    weights["mlp_heads.size_head.layers.8.bias"] -= 1.5
    weights["pos_embedding.gauss_B"] *= 128**0.5
    for name, value in weights.items():
        if name.endswith("in_proj_weight"):
            value[:512] *= 2.5
        elif name.startswith("query_projection") and name.endswith("weight"):
            value *= 2
    arguments = argparse.Namespace(nqueries=128, preenc_npoints=2048, enc_nhead=4, dec_nhead=4)
    network = imported("3detr-sunrgbd", {"model": weights, "epoch": 1079, "args": arguments}, tmp_path).network

    monkeypatch.setattr(torch, "randperm", lambda count, generator: torch.arange(count))  # keep the points' order
    network.training = True  # for every decoder layer's output, while the layers themselves stay in evaluation mode
    output = network(golden["points"], torch.zeros(len(golden["points"]), dtype=torch.int64))
    check("logits", output.logits[-1, 0], golden["sem_cls_logits"], 1e-5)
    check("centres", output.centers[-1, 0], golden["center_unnormalized"], 1e-5)
    check("sizes", output.sizes[-1, 0], golden["size_unnormalized"], 1e-5)
    check("yaw", wrapped(output.boxes[-1, 0, :, 6] + golden["angle_continuous"]), torch.zeros(128), 1e-5)
    check("scores after NMS", network.decode(output).scores, golden["detection_scores"], 1e-5)
    check_loss("loss", sum(network.loss(output, labelled_boxes(golden)).values()), golden["loss"])
