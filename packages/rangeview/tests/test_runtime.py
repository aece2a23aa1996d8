"""What holds for every op: threads, forks, torch.compile and the CUDA build."""

import multiprocessing
import os
import subprocess
import sys

import pytest
import torch

import rangeview
from integration.numba_cuda_tools import assert_all_kernels_compile
from rangeview import _backends, _launch


def inputs(count, dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    points, boxes = torch.randn(count, 4, generator=generator), torch.rand(count // 300 + 2, 7, generator=generator)
    return points.to(dtype), boxes.to(dtype)


def every_op(points, boxes):
    view = rangeview.project(points, width=64, laser=rangeview.laser_ids(points))
    return [
        view.to_points(view.to_image(points)),
        view.vote(view.index % 3),
        rangeview.box_giou_3d(boxes, boxes),
        rangeview.points_in_boxes(points, boxes),
        rangeview.count_points_in_boxes(points, boxes),
        *rangeview.fuse(points, points[:, 3].exp(), rangeview.mean_shift(points[:, :2])),
        rangeview.nms_rotated(boxes, boxes[:, 2]),
        *rangeview.adaptive_nms(boxes, boxes[:, 2]),
    ]


def as_lists(_=None):
    return [result.tolist() for result in every_op(*inputs(20_000))]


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


def test_inputs_may_be_strided_and_are_not_changed(device):
    originals = [tensor.to(device) for tensor in inputs(40, torch.float64)]
    strided = [tensor.T.contiguous().T for tensor in originals]
    torch.testing.assert_close(every_op(*strided), every_op(*(tensor.clone() for tensor in originals)))
    torch.testing.assert_close(strided, originals, rtol=0, atol=0)


def test_torch_compile_takes_the_ops_as_one_graph():
    def work(points, boxes):
        view = rangeview.project(points, width=16)
        loss = rangeview.box_giou_3d(boxes, boxes.flip(0) + 0.1, paired=True).sum() + view.to_image(points).sum()
        return loss, rangeview.points_in_boxes(points, boxes), rangeview.mean_shift(points[:, :2])

    arguments = [tensor.requires_grad_() for tensor in inputs(50)]
    found, expected = torch.compile(work, backend="aot_eager", fullgraph=True)(*arguments), work(*arguments)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(torch.autograd.grad(found[0], arguments), torch.autograd.grad(expected[0], arguments))


@pytest.mark.cuda_build
@pytest.mark.skipif(sys.platform != "linux", reason="the test environment has numba-cuda on Linux alone")
@pytest.mark.parametrize(
    ("capability", "dtype"), [((8, 0), torch.float32), ((9, 0), torch.float64)], ids=["sm_80", "sm_90"]
)
def test_cuda_kernels_compile(monkeypatch, capability, dtype):
    from rangeview import _cuda

    calls = []

    def record(body, blocks, arguments):
        calls.append((body, blocks, arguments))
        if body in (_cuda._choose, _cuda._find_pixels):  # later steps need some result
            arguments[0].fill_(_cuda.CHOSEN)
            arguments[1].fill_(1)

    monkeypatch.setattr(_launch, "_start_numba", record)
    monkeypatch.setattr(_backends, "forced", "cuda")
    every_op(*inputs(9, dtype))
    assert_all_kernels_compile(_cuda, _launch, calls, capability)


def test_the_reference_needs_no_numba():
    code = (
        "import sys; sys.modules['numba'] = None; import torch, rangeview; boxes = torch.ones(2, 7);"
        "print(rangeview.nms_rotated(boxes, boxes[:, 0]).tolist())"
    )
    environment = os.environ | {"LIDAR_BACKEND": "reference"}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment, text=True).strip() == "[0]"
