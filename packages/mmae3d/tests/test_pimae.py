import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.attention import SDPBackend, sdpa_kernel

from mmae3d import (
    EncoderLayer,
    PiMAE,
    camera_projection,
    farthest_point_sample,
    gather_points,
    group_points,
    points_to_patches,
)

SMALL = {"width": 16, "heads": 2, "hidden": 8, "decoder_width": 12, "image_size": (32, 48), "patch_size": 4}
SMALL |= {"samples": 64, "groups": 16, "group_size": 6, "specific_depth": 1, "shared_depth": 2}


def small(**options):
    return PiMAE(**SMALL | options)


def inputs(count=150):
    """Some of the points are out of view."""
    projection = camera_projection(torch.tensor([[60.0, 0, 25], [0, 50, 20], [0, 0, 1]]).expand(2, 3, 3))
    return torch.rand(2, count, 3) * 2 + torch.tensor([-1, 1.5, -1]), torch.rand(2, 3, 41, 53), projection


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def test_the_published_size():
    model = PiMAE()
    assert sum(weight.numel() for weight in model.parameters()) == 8_713_312 - 1_792  # the authors' unused ones
    assert sum(weight.numel() for weight in model.point_encoder[0].parameters()) == 330_112
    assert sum(table.numel() for name, table in model.named_buffers() if "positions" in name) == 157_696
    point_mask, patch_mask = model.mask(model.tokenize(*inputs(3000)))
    assert (point_mask.sum(1).tolist(), (~patch_mask).sum(1).tolist()) == ([76, 76], [141, 141])


@pytest.mark.parametrize(
    ("options", "losses"),
    [
        ({}, "point image cross"),
        ({"masking": "uniform", "cross_target": "pixels", "mask_ratio": 0.8}, "point image cross"),
        ({"masking": "random", "cross_target": "none", "normalize_patches": True}, "point image"),
        ({"shared_decoder_depth": 0, "shared_depth": 0, "block_masking": True}, "point image cross"),
        ({"specific_decoder_depth": 0, "specific_depth": 0}, "point image cross"),
        ({"modalities": "points"}, "point"),
        ({"modalities": "images"}, "image"),
    ],
)
def test_every_weight_of_every_ablation_gets_a_gradient(options, losses):
    model = small(**options)
    out = model(*inputs())
    sum(out.losses.values()).backward()
    assert list(out.losses) == losses.split()
    assert all(weight.grad is not None and weight.grad.isfinite().all() for weight in model.parameters())


@given(st.integers(0, 999), st.sampled_from(["complement", "uniform"]), st.sampled_from([0.5, 0.6, 0.7, 0.8]))
def test_masks_keep_their_counts_and_their_rule(seed, strategy, ratio):
    torch.manual_seed(seed)
    model = small(masking=strategy, mask_ratio=ratio, shared_depth=0, specific_decoder_depth=0)
    tokens = model.tokenize(*inputs())
    under = points_to_patches(tokens.centers, tokens.projection, (32, 48), patch_size=4)
    for patches, point_mask, patch_mask in zip(under, *model.mask(tokens), strict=True):
        assert (point_mask.sum(), patch_mask.sum()) == (int(16 * ratio), int(96 * ratio))
        hit = set(patches[point_mask].tolist()) - {-1}
        seen = set(patches[~point_mask].tolist()) - hit - {-1}
        shown, hidden = (hit, seen) if strategy == "complement" else (seen, hit)
        assert patch_mask[list(hidden)].all()
        assert not patch_mask[list(shown)].any()


def test_a_block_is_the_groups_nearest_to_one():
    model = small(block_masking=True)
    tokens = model.tokenize(*inputs())
    for centers, mask in zip(tokens.centers, model.mask(tokens)[0], strict=True):
        assert any(row[mask].max() < row[~mask].min() for row in torch.cdist(centers, centers))


def test_groups_are_those_of_sampling_twice():
    points = inputs()[0]
    sampled = gather_points(points, farthest_point_sample(points, 64))
    centers = gather_points(sampled, farthest_point_sample(sampled, 16))
    groups = gather_points(sampled, torch.cdist(centers, sampled).argsort(2)[..., :6]) - centers[:, :, None]
    torch.testing.assert_close(group_points(points, samples=64, groups=16, group_size=6), (centers, groups))


def test_evaluation_is_repeatable_and_ignores_batch_mates():
    model, batch = small().eval(), inputs()
    out = model(*batch, generator=seeded())
    torch.testing.assert_close(model(*batch, generator=seeded()), out, rtol=0, atol=0)
    assert not model(*batch, generator=seeded(1)).point_mask.equal(out.point_mask)
    alone = model.reconstruct(model.tokenize(*(part[1:] for part in batch)), out.point_mask[1:], out.patch_mask[1:])
    torch.testing.assert_close(alone[1:], tuple(field[1:] for field in out[1:]))


def test_hidden_content_does_not_leak_even_through_batch_norm():
    model = small(dropout=0, drop_path=0)
    tokens = model.tokenize(*inputs())
    point_mask, patch_mask = model.mask(tokens)
    other = tokens._replace(
        groups=tokens.groups + point_mask[..., None, None], patches=tokens.patches + patch_mask[..., None]
    )
    one, two = (model.reconstruct(given, point_mask, patch_mask) for given in (tokens, other))
    assert one.predicted_groups.equal(two.predicted_groups)
    assert one.reconstruction.equal(two.reconstruction)


@pytest.mark.parametrize("count", [1, 5, 150])
def test_tiny_clouds_and_clouds_behind_the_camera(count):
    points, images, projection = inputs(count)
    out = small()(-points, images, projection)
    assert out.losses["cross"] == 0
    assert sum(out.losses.values()).isfinite()
    assert out.groups.abs().max() <= 2 * (count > 1)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("autocast", [False, True])
def test_half_precision(dtype, autocast):
    model, batch = small(dropout=0, drop_path=0), inputs()
    expected = model(*batch, generator=seeded())
    with torch.autocast("cpu", dtype, enabled=autocast):
        out = (model if autocast else model.to(dtype))(*batch, generator=seeded())
    sum(out.losses.values()).backward()
    assert out.patch_mask.equal(expected.patch_mask)
    torch.testing.assert_close(out.losses, expected.losses, rtol=0.05, atol=0)


def test_cross_attention_is_what_torch_s_attention_gives():
    model, (points, images, _), seen = small(), inputs(), []
    found = model.cross_attention(points, images)
    assert model.training
    layer, theirs = model.eval().shared_encoder[-1].attention, torch.nn.MultiheadAttention(16, 2, batch_first=True)
    theirs.in_proj_weight, theirs.in_proj_bias = layer.qkv.weight, layer.qkv.bias
    layer.register_forward_pre_hook(lambda _, given: seen.extend(given * 3))
    assert [part.shape[1] for part in model.encode(points, images).values()] == [1, 96, 16]
    weights = theirs(*seen, average_attn_weights=False)[1]
    torch.testing.assert_close(found[:2], (weights[..., 97:, 1:97], weights[..., 1:97, 97:]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p, i, c: small(masking="both"), "masking must be one of"),
        (lambda p, i, c: small(mask_ratio=1), "mask_ratio"),
        (lambda p, i, c: small(image_size=(30, 48)), "multiples of 4"),
        (lambda p, i, c: small()(p, i * 255, c), "divide by 255"),
        (lambda p, i, c: small()(p, i[:1], c), "images must have shape"),
        (lambda p, i, c: small()(p, i, None), "needs projection"),
        (lambda p, i, c: small()(p, i, c * torch.nan), "projection must be finite"),
        (lambda p, i, c: small(shared_depth=0).cross_attention(p, i), "shared layer"),
        (lambda p, i, c: (m := small()).reconstruct(m.tokenize(p, i, c), None, torch.zeros(2, 96) > 0), "hide 57"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(*inputs())


def test_a_training_step_on_each_back_end(device):
    model, batch = small(dropout=0, drop_path=0, samples=24), inputs(40)
    out = model.to(device)(*(part.to(device) for part in batch), generator=seeded())
    sum(out.losses.values()).backward()
    table = torch.cdist(out.predicted_groups[out.point_mask], out.groups[out.point_mask]).square()
    torch.testing.assert_close(out.losses["point"], table.amin(1).mean() + table.amin(2).mean())
    assert model.point_embedding.join.weight.grad.any()


def test_an_overflow_gives_a_loss_that_a_gradient_scaler_can_skip():
    model = small()
    model.point_decoder.head.bias.data[0] = torch.inf
    assert model(*inputs()).losses["point"].isnan()


def test_without_dropout_training_takes_the_fused_attention():
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):  # an error if it cannot
        assert EncoderLayer(32, 4, dropout=0)(torch.rand(2, 9, 32)).requires_grad


def test_a_mask_of_another_shape_is_refused():
    model = PiMAE(modalities="points", samples=16, groups=5, group_size=4, width=16, decoder_width=12)
    tokens = model.tokenize(torch.rand(2, 20, 3), None)
    with pytest.raises(ValueError, match=r"point_mask must have shape \(2, 5\)"):
        model.reconstruct(tokens, (torch.arange(4) < 3).expand(2, -1), None)


def test_forward_mode_agrees_with_the_backward_pass():
    sizes = {"image_size": (32, 32), "samples": 16, "groups": 5, "group_size": 4, "width": 16, "decoder_width": 12}
    model = PiMAE(**sizes, cross_target="none", masking="random").eval()
    points, images, direction = torch.rand(1, 20, 3), torch.rand(1, 3, 32, 32), torch.randn(1, 20, 3)

    def loss(points):
        with sdpa_kernel(SDPBackend.MATH):  # torch's fused attention has no forward mode
            return sum(model(points, images, None, generator=torch.Generator().manual_seed(0)).losses.values())

    slope = torch.func.jvp(loss, (points,), (direction,))[1]
    (gradient,) = torch.autograd.grad(loss(points.requires_grad_()), points)
    assert slope.abs() > 0.01
    torch.testing.assert_close(slope, (gradient * direction).sum(), rtol=1e-3, atol=1e-5)
