"""What holds for every op: threads, forks, torch.compile and the CUDA build."""

import multiprocessing
import sys

import pytest
import torch

import mmae3d
from integration.numba_cuda_tools import assert_all_kernels_compile
from mmae3d import _backends, _launch


def every_op(points):
    rows = mmae3d.farthest_point_sample(points, 50)
    centers = mmae3d.gather_points(points, rows)
    return rows, mmae3d.knn(centers, points, 5), mmae3d.ball_query(centers, points, 0.2, 5)


def as_lists(_=None):
    return [rows.tolist() for rows in every_op(torch.rand(3, 2000, 3, generator=torch.Generator().manual_seed(0)))]


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.mark.usefixtures("two_threads")
def test_results_do_not_depend_on_threads(python_threads):
    expected = as_lists()
    assert list(python_threads.map(as_lists, range(2))) == [expected] * 2
    torch.set_num_threads(1)
    assert as_lists() == expected


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.usefixtures("two_threads")
def test_in_forked_workers():
    expected = as_lists()
    workers = torch.utils.data.DataLoader(
        range(2), num_workers=2, collate_fn=as_lists, multiprocessing_context="fork", timeout=60
    )
    assert list(workers) == [expected] * 2


def test_torch_compile_takes_the_ops_as_one_graph():
    def work(points):
        return mmae3d.chamfer_distance(points, points[:, :9] + 0.1).sum(), every_op(points)

    points = torch.rand(2, 60, 3, requires_grad=True)
    found, expected = torch.compile(work, backend="aot_eager", fullgraph=True)(points), work(points)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(torch.autograd.grad(found[0], points), torch.autograd.grad(expected[0], points))


def test_the_threads_of_a_block_agree_on_each_sample(device, request, monkeypatch):
    points = torch.randint(3, (3, 21, 3)).float()
    with monkeypatch.context() as patch:
        patch.setattr(_backends, "forced", "reference")
        expected = mmae3d.farthest_point_sample(points, 6)

    def in_blocks_of_four(body, _, arguments):  # the usual emulation has one thread in a block
        from numba import cuda

        cuda.jit(body)[2, 4](*(tensor.numpy() for tensor in arguments))

    if request.config.getoption("backend") == "emulated":
        monkeypatch.setattr(_launch, "_start_numba", in_blocks_of_four)
    assert mmae3d.farthest_point_sample(points.to(device), 6).cpu().equal(expected)


@pytest.mark.cuda_build
@pytest.mark.skipif(sys.platform != "linux", reason="the test environment has numba-cuda on Linux alone")
@pytest.mark.parametrize(
    ("capability", "dtype"), [((8, 0), torch.float32), ((9, 0), torch.float64)], ids=["sm_80", "sm_90"]
)
def test_cuda_kernels_compile(monkeypatch, capability, dtype):
    from mmae3d import _cuda

    calls = []
    monkeypatch.setattr(_launch, "_start_numba", lambda *call: calls.append(call))
    monkeypatch.setattr(_backends, "forced", "cuda")
    every_op(torch.rand(2, 9, 3, dtype=dtype))
    assert_all_kernels_compile(_cuda, _launch, calls, capability)
