"""For each of PiMAE's transfers: which tensors move, and that the moved layers compute what they did."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from lidar_models import create_model
from lidar_models.transfer import transfer_weights

BLOCK = [
    f"{part}.{kind}"
    for part in ("norm1", "attention.qkv", "attention.out", "norm2", "linear1", "linear2")
    for kind in ("weight", "bias")
]
PUBLISHED = {"groupfree3d-scannet": 72, "monodetr-kitti": 36, "detr-scannet": 3 * 16 + 3 * 12, "few-shot-fc100": 76}


def transferred(recipe):
    """The pre-trained network, the one that starts from it, and the tensors that really changed."""
    source, target = create_model("pimae-rgbd-small").eval(), create_model(recipe).eval()
    for value in source.parameters():
        value.data.add_(0.1 * torch.randn_like(value))
    before = {name: value.clone() for name, value in target.network.state_dict().items()}
    moved = transfer_weights(source, target)
    changed = {name for name, value in target.network.state_dict().items() if not torch.equal(value, before[name])}
    assert sorted(moved) == sorted(changed)
    return source.network, target.network, changed


def test_groupfree3d_takes_the_point_and_shared_layers():
    pimae, network, changed = transferred("groupfree3d-sunrgbd-small")
    assert changed == {f"encoder.{layer}.{name}" for layer in (0, 1) for name in BLOCK}
    seen = []
    network.encoder.register_forward_hook(lambda _, inputs, output: seen.extend([*inputs, output]))
    network(torch.rand(500, 3), torch.zeros(500, dtype=torch.int64))
    assert torch.equal(seen[1], pimae.shared_encoder(pimae.point_encoder(seen[0])))


def test_monodetr_takes_the_shared_layers():
    pimae, network, changed = transferred("monodetr-kitti-small")
    assert changed == {f"depth.encoder.0.{name}" for name in BLOCK}
    seen = []
    network.depth.encoder.register_forward_hook(lambda _, inputs, output: seen.extend([*inputs, output]))
    network(torch.rand(1, 3, 128, 416), torch.ones(1))
    assert torch.equal(seen[1], pimae.shared_encoder(seen[0]))


def test_the_classifier_takes_the_whole_image_path():
    pimae, network, changed = transferred("few-shot-folders-small")
    blocks = {f"encoder.{part}_encoder.0.{name}" for part in ("image", "shared") for name in BLOCK}
    embedding = {f"encoder.image_embedding.{name}" for name in ("content.weight", "content.bias", "modality")}
    assert changed == blocks | embedding | {"encoder.class_token"}
    alone = create_model(
        "pimae-rgbd-small", settings={"model.modalities": "images", "model.image_size": (32, 32)}
    ).network
    alone.load_state_dict(pimae.state_dict(), strict=False)
    images = torch.rand(2, 3, 32, 32)
    assert torch.equal(network.features(images), network.norm(alone.eval().encode(None, images)["class"][:, 0]))


def test_detr_takes_attention_and_norms_and_the_image_layers_feed_forward_parts():
    """Its norms come after each sum and it has ReLU for GELU, so only the parts agree, not a whole layer."""
    pimae, network, changed = transferred("detr-scannet-small")
    shared = [*(f"self_attn.{name}_proj" for name in "qkvo"), "self_attn_layer_norm", "final_layer_norm"]
    parts = [(0, [*shared, "mlp.fc1", "mlp.fc2"]), (1, shared)]
    prefix = "detr.model.encoder.layers"
    assert changed == {
        f"{prefix}.{n}.{name}.{kind}" for n, names in parts for name in names for kind in ("weight", "bias")
    }
    tokens, layers = torch.randn(2, 9, 64), network.get_submodule(prefix)
    for block, layer in zip([pimae.image_encoder[0], pimae.shared_encoder[0]], layers, strict=True):
        assert_close(
            layer.self_attn(layer.self_attn_layer_norm(tokens))[0],
            block.attention(block.norm1(tokens)),
            atol=1e-4,
            rtol=0,
        )
        assert_close(layer.final_layer_norm(tokens), block.norm2(tokens), atol=1e-4, rtol=0)
    first = pimae.image_encoder[0]
    assert_close(layers[0].mlp(tokens), nn.Sequential(first.linear1, nn.ReLU(), first.linear2)(tokens))


@pytest.mark.parametrize("recipe", PUBLISHED)
def test_the_published_networks_fit_the_published_pimae(recipe):
    assert len(transfer_weights(create_model("pimae-sunrgbd"), create_model(recipe))) == PUBLISHED[recipe]


@pytest.mark.parametrize(
    ("source", "recipe", "changes", "message"),
    [
        ({"modalities": "points"}, "detr-scannet-small", {}, "on points alone"),
        ({"modalities": "images"}, "groupfree3d-sunrgbd-small", {}, "on images alone"),
        ({}, "detr-scannet-small", {"encoder_depth": 3}, "has 2 layers, and DETR's encoder 3"),
        ({}, "detr-scannet-small", {"encoder_hidden": 128}, "mlp.fc1.weight is"),
        ({}, "groupfree3d-sunrgbd-small", {"encoder_depth": 0}, "absent in the new groupfree3d"),
        ({}, "few-shot-folders-small", {"patch_size": 8}, "content.weight is"),
        ({}, "monodetr-kitti-small", {"heads": 8}, "4 heads"),
    ],
)
def test_a_transfer_that_does_not_fit_fails(source, recipe, changes, message):
    with pytest.raises(ValueError, match=message):
        transfer_weights(
            create_model("pimae-rgbd-small", settings={"model": source}),
            create_model(recipe, settings={"model": changes}),
        )
