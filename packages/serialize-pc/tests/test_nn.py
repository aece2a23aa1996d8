import os
import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from serialize_pc import _backends, _launch, serialize
from serialize_pc.nn import (
    Level,
    SerializedAttention,
    SerializedPooling,
    SerializedUnpooling,
    attention,
    serialized_attention,
)
from serialize_pc.nn._ops import group_maxima

COUNTS = st.lists(st.integers(0, 25), min_size=1, max_size=3)


def random_level(counts, device, extent=12):
    batch = torch.repeat_interleave(torch.tensor(counts))[torch.randperm(sum(counts))]
    return Level.of(torch.randint(extent, (len(batch), 3)).to(device), batch.to(device))


def masked_attention(qkv, level, size, curve, table):
    """All pairs at once, masked to each point's patch, or for the tail to its cloud's last points."""
    allowed, order = qkv.new_zeros(len(qkv), len(qkv), dtype=torch.bool), level.serialization.order[curve]
    for cloud in level.batch.unique():
        rows = order[level.batch[order] == cloud]
        for place, row in enumerate(rows):
            start = max(0, min(place // size * size, len(rows) - size))
            allowed[row, rows[start : start + size]] = True
    query, key, value = qkv.unbind(1)
    logits = torch.einsum("ihd,jhd->ijh", query, key) / query.shape[2] ** 0.5
    if table is not None:
        steps = (level.cells[:, None] - level.cells).clamp(-3, 3) + 3
        logits = logits + sum(table[7 * axis + steps[..., axis]] for axis in range(3))
    return torch.einsum("ijh,jhd->ihd", logits.masked_fill(~allowed[..., None], -torch.inf).softmax(1), value).flatten(
        1
    )


@given(counts=COUNTS, size=st.integers(1, 9), index=st.integers(0, 5), rpe=st.booleans())
def test_attention_equals_the_masked_form(device, monkeypatch, counts, size, index, rpe):
    monkeypatch.setattr(attention, "MATRIX_ELEMENTS", 200)
    level, qkv = random_level(counts, device), torch.randn(sum(counts), 3, 2, 8).to(device).requires_grad_()
    table = torch.randn(21, 2).to(device).requires_grad_() if rpe else None
    ours = serialized_attention(qkv, level, patch_size=size, order_index=index, position_table=table)
    expected, inputs = masked_attention(qkv, level, size, index % 4, table), [qkv, table][: 1 + rpe]
    assert_close(ours, expected)
    gradients = [torch.autograd.grad(out, inputs, expected.detach()) for out in (ours, expected)]
    assert_close(*gradients, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("width", "size", "spread"), [(16, 128, 1), (5, 100, 1), (80, 70, 1), (16, 1024, 12)])
def test_the_cpu_kernel_across_tiles_and_with_huge_scores(width, size, spread):
    level, qkv = random_level([333, 65], "cpu"), (spread * torch.randn(398, 3, 3, width)).requires_grad_()
    ours = serialized_attention(qkv, level, patch_size=size)
    exact, plain = (masked_attention(values, level, size, 0, None) for values in (qkv.double(), qkv))
    grad = torch.randn_like(ours)
    results = [(out, *torch.autograd.grad(out, qkv, grad.to(out))) for out in (ours, plain, exact)]
    for mine, torchs, truth in zip(*results, strict=True):
        assert (mine - truth).abs().max() < 8 * (torchs - truth).abs().max()


@pytest.mark.skipif(torch.backends.cpu.get_cpu_capability() != "AVX512", reason="other CPUs take this path anyway")
def test_the_cpu_kernel_with_narrower_vectors():
    code = """
import torch
from serialize_pc.nn import Level, serialized_attention
from serialize_pc.nn._cpu import products
level, qkv = Level.of(torch.randint(9, (300, 3))), torch.randn(300, 3, 2, 16, requires_grad=True)
outs = [serialized_attention(values, level, patch_size=70).float() for values in (qkv, qkv.double())]
torch.testing.assert_close(*((out, *torch.autograd.grad(out.square().sum(), qkv)) for out in outs), rtol=0, atol=1e-4)
print(products.QUERIES)
"""
    command = [sys.executable, "-W", "error:a kernel of", "-c", code]  # falling back would hide a broken kernel
    environment = os.environ | {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"}
    assert subprocess.check_output(command, env=environment, text=True).strip() == "16"


def test_a_nan_stays_within_its_patch():
    level, qkv = Level.of(torch.zeros(300, 3, dtype=torch.int64)), torch.randn(300, 3, 2, 16)
    qkv[99, 1, 0, 0] = torch.nan
    assert serialized_attention(qkv, level, patch_size=100).isnan().nonzero().amax(0).tolist() == [99, 15]


def test_headroom_deepens_only_the_clouds_that_need_it(device):
    cells = torch.tensor([[7, 0, 1], [1, 2, 3], [6, 0, 1], [1, 2, 3]], device=device)
    codes = serialize(cells, batch=torch.tensor([0, 0, 1, 1], device=device), headroom=1).codes
    assert_close(codes[:, :2], serialize(cells[:2], depth=4).codes)
    assert_close(codes[:, 2:] - 2**12, serialize(cells[2:], depth=3).codes)


@pytest.mark.parametrize("rpe", [False, True])
def test_training_keeps_no_attention_matrices(rpe):
    level, saved = random_level([2000], "cpu"), []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda value: saved.append(value.numel()) or value, lambda value: value
    ):
        SerializedAttention(16, 2, patch_size=512, rpe=rpe)(torch.randn(2000, 16), level)
    assert sum(saved) < 2000 * 512 / 2


@given(counts=COUNTS, extent=st.sampled_from([1, 2, 9]))
def test_pooling_takes_each_groups_maximum_and_keeps_the_curves(device, counts, extent):
    level, x = random_level(counts, device, extent), torch.randn(sum(counts), 3).to(device)
    pool = SerializedPooling(3, 4).to(device).eval()
    y, coarse, parents = pool(x, level)
    fine_cells = torch.cat([level.batch[:, None], level.cells // 2], dim=1)
    assert torch.equal(torch.cat([coarse.batch[:, None], coarse.cells], dim=1)[parents], fine_cells)
    assert len(y) == len(set(map(tuple, fine_cells.tolist())))
    assert_close(coarse.serialization, serialize(coarse.cells, batch=coarse.batch))
    for row in range(len(y)):
        assert_close(y[row], torch.nn.functional.gelu(pool.norm(pool.proj(x[parents == row]).amax(0, keepdim=True)))[0])


def test_orders_are_shuffled_in_training_only():
    level, x, pool = random_level([200], "cpu"), torch.randn(200, 3), SerializedPooling(3, 4)

    def lists(seeds):
        levels = (pool(x, level, generator=torch.Generator().manual_seed(seed))[1] for seed in seeds)
        return {tuple(coarse.serialization.order.flatten().tolist()) for coarse in levels}

    assert len(lists(range(9))) > len(lists([0, 0])) == 1
    pool.eval()
    assert len(lists(range(9))) == 1


@pytest.mark.parametrize("counts", [[0], [1], [100, 0, 1]])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("autocast", [True, False])
def test_tiny_batches_and_low_precision_train(device, counts, dtype, autocast):
    layers = torch.nn.ModuleList(
        [SerializedPooling(8, 16), SerializedAttention(16, 2, rpe=True), SerializedUnpooling(16, 8, 8)]
    )
    stored = torch.float32 if autocast else dtype
    pool, attend, unpool = layers.to(device, stored)
    level, x = random_level(counts, device), torch.randn(sum(counts), 8).to(device, stored)
    with torch.autocast(device.type, dtype, enabled=autocast and dtype != torch.float32):
        y, coarse, parents = pool(x, level)
        out, _ = unpool(attend(y, coarse), x, parents)
    assert out.shape == x.shape
    out.float().sum().backward()
    assert all(value.grad.isfinite().all() for value in layers.parameters())


def test_features_must_match_the_level():
    with pytest.raises(ValueError, match=r"5 points on cpu, but the features are \(6, 3\)"):
        SerializedPooling(3, 4)(torch.zeros(6, 3), random_level([5], "cpu"))


@pytest.mark.parametrize("channels", [1, 33])
def test_the_cpus_maxima_equal_torchs(channels):
    rows, order = torch.randn(500, channels).round().requires_grad_(), torch.randperm(500)  # full of ties
    starts = torch.tensor([0, 1, 2, 9, 200, 499])
    ours, theirs = group_maxima(rows, order, starts), torch.nn.functional.embedding_bag(order, rows, starts, mode="max")
    assert torch.equal(ours, theirs)
    assert torch.equal(*(torch.autograd.grad(side, rows, ours.detach() + 9)[0] for side in (ours, theirs)))
    assert torch.equal(group_maxima(rows.detach(), order, starts), theirs)
    assert group_maxima(rows.detach().index_fill(0, order[5], torch.nan), order, starts)[2].isnan().all()


def test_a_level_copies_its_cells_and_batch():
    cells, batch, qkv = torch.randint(9, (30, 3)), torch.arange(30) // 20, torch.randn(30, 3, 1, 16)
    level, expected = Level.of(cells, batch), serialized_attention(qkv, Level.of(cells, batch))
    cells -= 99
    batch.zero_()
    assert level.cells.min() >= 0
    assert torch.equal(serialized_attention(qkv, level), expected)


EDITS = {
    "a far row": lambda level: level.serialization.order.numpy().__setitem__((0, 5), 2**40),
    "a negative row": lambda level: level.serialization.order.numpy().__setitem__((0, 5), -1),
    "a repeated row": lambda level: level.serialization.order.numpy().fill(0),
    "a long span": lambda level: level.patches(8).spans.numpy().__setitem__((-1, 1), 2**40),
    "a gap between spans": lambda level: level.patches(8).spans.numpy().__setitem__((1, 0), 9),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_level_never_reaches_a_kernel(edit):
    level, qkv = random_level([30], "cpu"), torch.randn(30, 3, 1, 16, requires_grad=True)
    out = serialized_attention(qkv, level, patch_size=8)
    EDITS[edit](level)
    for call in (out.sum().backward, lambda: serialized_attention(qkv, level, patch_size=8)):
        with pytest.raises(ValueError, match="build it again"):
            call()
    if "row" in edit:
        with pytest.raises((ValueError, IndexError), match=r"build it again|out of bounds"):
            SerializedPooling(3, 4)(torch.randn(30, 3), level)


def test_a_table_or_parents_of_the_wrong_shape_are_refused():
    with pytest.raises(ValueError, match=r"position_table must be .*, 2\), but its shape is \(21, 1\)"):
        serialized_attention(torch.ones(5, 3, 2, 8), random_level([5], "cpu"), position_table=torch.ones(21, 1))
    with pytest.raises(ValueError, match=r"parents must be \(5,\)"):
        SerializedUnpooling(2, 2, 2)(torch.ones(2, 2), torch.ones(5, 2), torch.tensor([0]))


def test_kernels_that_cannot_compile_fall_back_with_one_warning(monkeypatch):
    def broken(*_):
        raise _launch.CompileError("no such intrinsic")

    def run():
        torch.manual_seed(0)
        level, x = random_level([21, 3], "cpu"), torch.randn(24, 16, requires_grad=True)
        y = SerializedPooling(16, 4)(SerializedAttention(16, 2, patch_size=8)(x, level), level)[0]
        return y, torch.autograd.grad(y.square().sum(), x)

    expected = run()
    monkeypatch.setattr(_backends, "failed", set())
    monkeypatch.setattr(_launch, "_arrays", broken)
    with pytest.warns(RuntimeWarning, match="could not be compiled") as caught:
        assert_close(run(), expected, rtol=1e-4, atol=1e-4)
    assert len(caught) == 1


def test_training_on_a_level_from_inference_mode(device):
    pool, attend = SerializedPooling(8, 8).to(device), SerializedAttention(8, 1, patch_size=4, rpe=True).to(device)
    x = torch.randn(20, 8).to(device).requires_grad_()

    def gradient(level):
        y = attend(x, level) + serialized_attention(x[:, None, None].expand(-1, 3, 1, 8), level, patch_size=4)
        return torch.autograd.grad(pool(y, level)[0].square().sum(), x)

    cells = torch.randint(5, (20, 3)).to(device)
    with torch.inference_mode():
        level = Level.of(cells)
        level.patches(4)
    assert_close(gradient(level), gradient(Level.of(cells)))
