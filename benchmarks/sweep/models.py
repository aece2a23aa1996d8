"""Whole networks with random weights, beside the time that their matrix products alone would take."""

import math
from collections.abc import Iterator
from unittest import mock

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

import linkconv
from benchmarks.harness import WRITTEN, Peer, assert_close, with_backward
from benchmarks.sweep.cases import Case
from benchmarks.sweep.clouds import Input
from lidar_models import Cloud, create_model
from lidar_models.models.detection import BoxBatch
from lidar_models.models.losses import cross_entropy, lovasz_softmax
from lidar_models.recipes import RECIPES
from lidar_models.simulator.formats.kitti import CAMERA
from lidar_models.structures.boxes import Boxes
from lidar_models.structures.images import RGBD, Image
from lidar_models.tasks.detect_mono.targets import encode_targets
from lidar_models.transforms.images import framed
from serialize_pc.nn import SerializedAttention

SMALL = {
    r.model.name: name
    for name, r in reversed(RECIPES.items())
    if name.endswith("-small") and r.task in ("segment", "detect")
}
# Each published network, by the input of its own kind.
PUBLISHED = {
    "32 beams": ["link-centerpoint-nuscenes", "ptv3-nuscenes", "lasermix-fidnet-nuscenes"],
    "64 beams": [
        "link-semantickitti",
        "link-encoder-semantickitti",
        "minkunet-semantickitti",
        "lasernet-kitti",
        "lasermix-cylinder3d-semantickitti",
    ],
    "room": [
        "3detr-sunrgbd",
        "groupfree3d-sunrgbd",
        "pimae-sunrgbd",
        "detr-scannet",
        "monodetr-kitti",
        "few-shot-cifar-fs",
    ],
}
CAR = np.array([[9, 1, -1, 4, 1.8, 1.6, 0.3]], np.float32)
_SPARSE = linkconv.SubmanifoldConv3d, linkconv.SparseConv3d, linkconv.SparseInverseConv3d


def cases(given: Input) -> Iterator[Case]:
    yield _lovasz(given)
    for name in *sorted(SMALL.values()), *PUBLISHED.get(given.name, ()):
        model = create_model(name)
        infer, loss = (_on_clouds if model.config.task in ("segment", "detect") else _on_pictures)(model, given)
        flops = _flops(model.eval(), infer)
        yield Case(f"`{name}`, inference", infer, flops=flops)
        optimizer = RECIPES[name].optimizer.build(model.train())

        def step(loss=loss, optimizer=optimizer):
            optimizer.zero_grad()
            loss().backward()
            optimizer.step()

        for group in optimizer.param_groups:
            group["lr"] = 1e-9  # the weights stay as they are
        yield Case(f"`{name}`, training step", step, flops=3 * flops)


def _lovasz(given: Input) -> Case:
    logits, labels = torch.randn(len(given.points), 19, requires_grad=True), (given.points[:, 2] * 4).long() % 19

    def class_by_class():
        probabilities, losses = logits.softmax(1), []
        for label in labels.unique():
            errors, order = ((labels == label).float() - probabilities[:, label]).abs().sort(descending=True)
            hits = (labels == label).float()[order]
            jaccard = 1 - (hits.sum() - hits.cumsum(0)) / (hits.sum() + (1 - hits).cumsum(0))
            losses.append(errors @ jaccard.diff(prepend=jaccard.new_zeros(1)))
        return torch.stack(losses).mean()

    def check(*_):  # of the losses: the gradients depend on the order of equal errors
        assert_close(lovasz_softmax(logits, labels), class_by_class(), 1e-4)

    peers = [Peer("plain torch", WRITTEN, with_backward(class_by_class, [logits]), check)]
    return Case(
        "`lovasz_softmax`, with backward", with_backward(lambda: lovasz_softmax(logits, labels), [logits]), peers
    )


def _on_clouds(model, given):
    clouds = [Cloud.from_rows(rows, 1.0) for rows in given.points.reshape(given.clouds, -1, 4).numpy()]
    points = torch.cat([model.config.network_input(cloud)[0] for cloud in clouds])
    labels, cars = (
        (points[:, 2] * 4).long() % len(model.classes),
        BoxBatch(torch.tensor(CAR), *torch.zeros(2, 1).long()),
    )

    def loss():
        output = model(points, given.batch)
        if model.config.task == "segment":
            return cross_entropy(output, labels) + lovasz_softmax(output, labels)
        return sum(model.network.loss(output, cars).values())

    return lambda: [model.predict(cloud, past=[]) for cloud in clouds], loss


def _on_pictures(model, given):
    task, settings, network = model.config.task, model.config.model, model.network
    image = np.random.default_rng(0).integers(
        256, size=(375, 1242, 3) if task == "detect-mono" else (480, 640, 3), dtype=np.uint8
    )
    if task == "pretrain":
        frame = RGBD(given.xyz[0].numpy(), image, np.array([[520.0, 320, 0, 0], [0, 240, -520, 0], [0, 1, 0, 0]]))
        return lambda: model.reconstruct(frame), lambda: sum(model(*model.inputs(frame)).losses.values())
    size = settings.input_size(480, 640) if task == "detect-2d" else np.broadcast_to(settings.image_size, 2).tolist()
    view, thing = framed(image, tuple(size)), BoxBatch(torch.tensor([[0.2, 0.2, 0.5, 0.6]]), *torch.zeros(2, 1).long())

    def loss():
        if task == "detect-mono":
            car = encode_targets(Boxes(CAR, np.zeros(1, int)), CAMERA, view)
            return sum(network.loss(model(view.image[None], torch.ones(1)), car).values())
        output = model(view.image[None])
        return output.square().mean() if task == "classify" else sum(network.loss(output, thing).values())

    return lambda: model.predict(Image(image, CAMERA)), loss


def _flops(model: nn.Module, infer) -> float:
    """Of its linear layers, convolutions and attention."""
    counts = []

    def count(layer, inputs, output):
        if isinstance(layer, nn.Linear | nn.Conv2d):
            counts.append(output.numel() * layer.weight[0].numel())
        elif isinstance(layer, nn.ConvTranspose2d):
            counts.append(inputs[0].numel() * layer.weight[0].numel())
        elif isinstance(layer, SerializedAttention):
            counts.append(2 * output.numel() * min(layer.patch_size, len(output)))
        elif isinstance(layer, _SPARSE):  # with ones for features and weights, the outputs add up to the pairs
            twin = object.__new__(type(layer))
            ones = {"weight": layer.weight.new_ones(*layer.weight.shape[:3], 1, 1), "bias": None}
            twin.__dict__ = layer.__dict__ | {"_parameters": ones}
            pairs = twin.forward(inputs[0].with_features(inputs[0].features.new_ones(len(inputs[0].features), 1)))
            counts.append(pairs.features.sum().item() * math.prod(layer.weight.shape[3:]))

    def attend(query, key, *others, fused=F.scaled_dot_product_attention, **options):
        counts.append(2 * query.numel() * key.shape[-2])
        return fused(query, key, *others, **options)

    hooks = [layer.register_forward_hook(count) for layer in model.modules()]
    with mock.patch.object(F, "scaled_dot_product_attention", attend):
        infer()
    for hook in hooks:
        hook.remove()
    return 2 * sum(counts)
