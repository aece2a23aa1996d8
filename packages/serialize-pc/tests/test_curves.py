import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from integration.numba_cuda_tools import assert_all_kernels_compile
from serialize_pc import ORDERS, _backends, _launch, decode, encode, serialize


@pytest.mark.parametrize("depth", [1, 5, 10, 16])
def test_codes_equal_the_authors(device, samples, depth):
    golden = np.load(samples / "golden/serialization.npz")
    coords, batch, codes = (
        torch.from_numpy(golden[f"d{depth}/{name}"]).to(device) for name in ("coords", "batch", "codes")
    )
    assert tuple(golden["orders"]) == ORDERS
    assert torch.equal(serialize(coords, batch=batch, depth=depth).codes, codes)


def test_a_known_value(device):
    coords, batch = torch.tensor([[1000, 513, 77]], device=device), torch.tensor([1], device=device)
    codes = [encode(coords, order=order, depth=10, batch=batch).item() for order in ORDERS]
    assert codes == [1955990083, 1917650501, 1631243604, 1672668528]


@given(depth=st.integers(0, 21), order=st.sampled_from(ORDERS), count=st.integers(0, 20))
def test_decode_undoes_encode_and_parents_are_prefixes(device, depth, order, count):
    coords = torch.cat([torch.randint(2**depth, (count, 3)), torch.full((1, 3), 2**depth - 1)]).to(device)
    batch = torch.randint(8 if depth < 21 else 1, (count + 1,)).to(device)
    codes = encode(coords, order=order, depth=depth, batch=batch)
    assert torch.equal(decode(codes, order=order, depth=depth), coords)
    assert torch.equal(codes >> 3 * depth, batch)
    if depth:
        assert torch.equal(codes >> 3, encode(coords >> 1, order=order, depth=depth - 1, batch=batch))


@given(depth=st.integers(2, 21), order=st.sampled_from(ORDERS[2:]), place=st.floats(0, 0.99))
def test_the_hilbert_curve_moves_one_cell_at_a_time(device, depth, order, place):
    codes = int(place * (8**depth - 64)) + torch.arange(64, device=device)
    assert decode(codes, order=order, depth=depth).diff(dim=0).abs().sum(1).tolist() == [1] * 63


@given(sizes=st.lists(st.tuples(st.integers(0, 15), st.integers(0, 20)), min_size=1, max_size=4))
def test_each_cloud_is_ordered_as_if_alone(device, sizes):
    coords = torch.cat([torch.randint(2**depth, (count, 3)) for count, depth in sizes])
    batch, mixed = torch.repeat_interleave(torch.tensor([count for count, _ in sizes])), torch.randperm(len(coords))
    coords, batch = coords[mixed].to(device), batch[mixed].to(device)
    together, members = (
        serialize(coords, batch=batch),
        [(batch == cloud).nonzero()[:, 0] for cloud in range(len(sizes))],
    )
    assert torch.equal(together.order, torch.cat([rows[serialize(coords[rows]).order] for rows in members], dim=1))
    assert torch.equal(together.inverse, together.order.argsort(dim=1))


@pytest.mark.parametrize("depth", [3, 20])
@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.uint8])
def test_large_read_only_arrays_sort_stably_and_equal_the_plain_form(monkeypatch, depth, dtype):
    random = np.random.default_rng(0)
    coords = np.asfortranarray(
        random.integers(2**depth, size=(900, 3))[random.integers(900, size=50_001)].astype(dtype)
    )
    coords.flags.writeable, batch = False, random.integers(3, size=len(coords))
    for options in ({"depth": depth}, {}):
        ours = serialize(coords, batch=batch, **options)
        np.testing.assert_array_equal(ours.order, ours.codes.argsort(axis=1, kind="stable"))
        with monkeypatch.context() as patch:
            patch.setenv("LIDAR_BACKEND", "reference")
            plain_arrays = serialize(coords, batch=batch, **options)
            plain = serialize(torch.tensor(coords), batch=torch.tensor(batch), **options)
        for kernels, tensor, array in zip(ours[:3], plain[:3], plain_arrays[:3], strict=True):
            assert type(kernels) is type(array) is np.ndarray
            assert np.array_equal(kernels, tensor)
            assert np.array_equal(kernels, array)


def test_bad_input_is_refused(device):
    cells, batch = torch.tensor([[0, 1, 2], [3, 4, 5]], device=device), torch.tensor([0, 1], device=device)
    for call, message in [
        (lambda: encode(cells, depth=2), "run from 0 to 5, but depth 2 holds 0 to 3"),
        (lambda: encode(cells + 2**32, depth=8), "depth 8 holds"),
        (lambda: serialize(cells - 1), "run from -1 to 4"),
        (lambda: serialize(cells, headroom=-1), "headroom must be 0 or more"),
        (lambda: serialize(cells << 20), "allow 0 to 21"),
        (lambda: encode(cells, depth=21, batch=batch), "2 cloud.* allow 0 to 20"),
        (lambda: encode(cells, depth=4, batch=-batch), "run from -1 to 0"),
        (lambda: encode(cells, depth=4, batch=[0, 1]), "on NumPy"),
        (lambda: encode(cells, depth=4, order="peano"), "order must be one of"),
        (lambda: encode(cells[:, :2], depth=4), r"must be \(N, 3\)"),
        (lambda: decode(-batch, depth=4), "not negative"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(TypeError, match="must hold integers"):
        serialize(cells.float())


def test_numpy_users_need_no_torch_and_may_fork():
    code = """
import multiprocessing, sys, numpy, serialize_pc
cells = numpy.random.default_rng(0).integers(99, size=(60_000, 3))
expected = serialize_pc.serialize(cells).order
assert "torch" not in sys.modules
if sys.platform == "linux":
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert all((s.order == expected).all() for s in pool.map(serialize_pc.serialize, [cells] * 2))
"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)


def test_without_a_working_numba_the_curves_fall_back_with_one_warning():
    code = """
import sys, warnings
sys.modules["numba"] = None
from serialize_pc import decode, serialize
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    print(decode(serialize([[1, 2, 3]], depth=5).codes[2], depth=5).tolist(), len(caught))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[[1, 2, 3]] 1"


def test_inside_a_compiled_function():
    cells = torch.randint(9, (20, 3))
    compiled = torch.compile(lambda cells: serialize(cells + 1).order * 2, backend="eager")
    assert torch.equal(compiled(cells), serialize(cells + 1).order * 2)


@pytest.mark.cuda_build
@pytest.mark.skipif(sys.platform != "linux", reason="the test environment has numba-cuda on Linux alone")
@pytest.mark.parametrize("capability", [(8, 0), (9, 0)], ids=["sm_80", "sm_90"])
def test_cuda_kernels_compile(monkeypatch, capability):
    from serialize_pc import _cuda

    calls = []
    monkeypatch.setattr(_launch, "_start_numba", lambda *call: calls.append(call))
    monkeypatch.setattr(_backends, "forced", "cuda")
    encode(torch.ones(2, 3).int(), depth=4)
    decode(torch.ones(2).long(), depth=4)
    assert_all_kernels_compile(_cuda, _launch, calls, capability)
