import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from linkconv import LinKBlock, SparseTensor, link_conv
from linkconv_oracles import assert_near, assert_same_with_gradients, pairwise_link, parameter, random_tensor

KERNELS = ["cos", "sin", "cos_x"]


@given(
    count=st.integers(0, 80),
    seed=st.integers(0, 99),
    rows=st.sampled_from([1, 5, 16]),
    groups=st.integers(1, 3),
    shift=st.integers(-20, 0),
    block_size=st.integers(1, 8),
    block_range=st.integers(1, 5),
    kernel=st.sampled_from(KERNELS),
)
def test_equals_the_pairwise_mean(device, count, seed, rows, groups, shift, **options):
    x = random_tensor(count, rows * groups, device, shape=(20, 12, 9), seed=seed)
    x = SparseTensor(x.features, x.coords + x.coords.new_tensor([0, shift, shift, shift]))
    frequencies = parameter(rows, 3, device=device, scale=0.5)
    expected = pairwise_link(x.features, x.coords, frequencies, **options)
    assert_same_with_gradients(link_conv(x, frequencies, **options).features, expected, [x.features, frequencies])


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("block_range", [1, 2, 3, 5])
def test_a_lone_voxel(device, kernel, block_range):
    x = SparseTensor(torch.tensor([[2.0, -3.0]]), torch.tensor([[0, 4, -5, 6]])).to(device)
    y = link_conv(x, parameter(2, 3, device=device), block_range=block_range, kernel=kernel)
    assert_near(y.features, x.features * (kernel != "sin"))


@pytest.mark.parametrize("distance", [0, 700_000, -700_003])
def test_cos_is_within_1e5_of_float64_at_any_distance(device, distance):
    x, frequencies = random_tensor(400, 16, device, shape=(30, 30, 10)), parameter(16, 3, device=device, scale=4)
    coords = x.coords + x.coords.new_tensor([0, distance, distance, distance])
    y, expected = (
        link_conv(SparseTensor(x.features, coords), frequencies),
        pairwise_link(x.features, coords, frequencies),
    )
    assert_close(y.features.double(), expected, rtol=0, atol=1e-5)
    assert_same_with_gradients(y.features, expected, [x.features, frequencies], 1e-5)


def test_many_blocks_and_large_ones(device):
    x, frequencies = random_tensor(600, 4, device, shape=(60, 40, 9)), parameter(4, 3, device=device)
    for options in [{"block_size": 2, "kernel": "cos_x"}, {"block_size": 50, "block_range": 2}]:
        expected = pairwise_link(x.features, x.coords, frequencies, **options)
        assert_same_with_gradients(link_conv(x, frequencies, **options).features, expected, [x.features, frequencies])


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float64, 1e-12), (torch.float16, 1e-3), (torch.bfloat16, 8e-3)]
)
def test_other_float_types(device, dtype, tolerance, kernel):
    x, frequencies = random_tensor(100, 6, device, dtype=dtype), parameter(3, 3, device=device, dtype=dtype)
    y = link_conv(x, frequencies, block_size=3, kernel=kernel).features
    assert y.dtype == dtype
    expected = pairwise_link(x.features, x.coords, frequencies, 3, kernel=kernel)
    assert_same_with_gradients(y, expected, [x.features, frequencies], tolerance)


def test_autocast_does_not_round_the_phases(device):
    x, frequencies = random_tensor(100, 8, device), parameter(8, 3, device=device, scale=5)
    with torch.autocast(device.type, torch.bfloat16):
        y = link_conv(x, frequencies, kernel="cos_x").features
    assert_near(y, pairwise_link(x.features, x.coords, frequencies, kernel="cos_x"))


def test_bad_input_is_refused(device):
    x, frequencies = random_tensor(10, 4, device), torch.ones(4, 3, device=device)
    twice = SparseTensor(x.features[[0, 0]], x.coords[[0, 0]])
    for call, message in [
        (lambda: link_conv(twice, frequencies), "voxelize"),
        (lambda: link_conv(x, frequencies[:3]), r"must be \(4 / groups, 3\)"),
        (lambda: link_conv(x, frequencies.to("meta")), "one device"),
        (lambda: link_conv(x, frequencies, kernel="tan"), "kernel must be"),
        (lambda: link_conv(x, frequencies, block_size=0), "block_size must be"),
        (lambda: link_conv(x, frequencies, block_range=99), "from 1 to 15"),
        (lambda: LinKBlock(6, groups=4), "groups must divide"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


GOLDEN_CASES = [f"{kernel}_{size}" for kernel in KERNELS for size in ("r3s7", "r2s3")]
GOLDEN_CASES += ["cos_x_r2s3_unet_t4", "cos_x_r2s3_encoder_t4", "cos_r3s7_encoder_t4", "cos_r3s7_det"]
AUTHORS_NAMES = {"pre_mix.": "pre_mix.0.", "pre_norm.": "pre_mix.1.", "local_norm.": "norm_local."}
AUTHORS_NAMES |= {"frequencies": "pos_weight.0.weight", "local.weight": "local_mix.0.kernel"}


@pytest.mark.parametrize("case", GOLDEN_CASES)
def test_block_equals_the_authors(device, samples, case):
    golden = np.load(samples / "golden/link_block.npz")
    assert sorted(golden["cases"]) == sorted(GOLDEN_CASES)
    config = json.loads(str(golden[f"{case}/config"]))
    stride, kernel = config["tensor_stride"], config["variant"]
    scale = 1 if (config["network"], kernel) == ("encoder", "cos_x") else stride
    block = LinKBlock(
        16,
        groups=config["groups"],
        block_size=config["s"],
        block_range=config["r"],
        kernel=kernel,
        position_scale=scale,
    ).to(device)

    def stored(key):
        return torch.from_numpy(golden[key]).to(device)

    def authors(folder, name, like):
        theirs = next((name.replace(ours, new) for ours, new in AUTHORS_NAMES.items() if name.startswith(ours)), name)
        value = stored(f"{case}/{folder}/{theirs}")
        if name == "local.weight":
            return value.view_as(like).transpose(0, 2)
        return value.flatten() if name == "alpha" else value[: len(like)]

    block.load_state_dict({name: authors("state", name, value) for name, value in block.state_dict().items()})
    coords = stored(f"{case}/coords")
    x = SparseTensor(stored("input").requires_grad_(), torch.cat([coords[:, 3:], coords[:, :3] // stride], dim=1))
    y = block(x).features
    y.backward(stored(f"{case}/grad_output"))

    tolerance = 1e-3 if case == "sin_r2s3" else 1e-4
    for name, value in {"aggregate": block.aggregate(x).features, "output": y, "grad_input": x.features.grad}.items():
        assert_close(value, stored(f"{case}/{name}"), rtol=0, atol=tolerance)
    for name, value in block.named_parameters():
        assert_near(value.grad, authors("grad", name, value), tolerance)
