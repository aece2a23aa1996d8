"""How the CUDA back end behaves towards torch: streams, devices, waits, memory and repeatability."""

import os
import sys
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

import linkconv
from linkconv import SparseTensor
from linkconv_oracles import assert_near, parameter, random_tensor


@pytest.fixture
def gpu(device):
    if device.type != "cuda":
        pytest.skip("needs a GPU")
    return device


def network(x, weight, frequencies):
    y = linkconv.link_conv(linkconv.submanifold_conv3d(x, weight), frequencies, block_range=2, kernel="cos_x")
    y = linkconv.sparse_conv3d(y, weight, stride=2).features
    return y, *torch.autograd.grad(y, [x.features, weight, frequencies], y.detach())


def inputs(device, count=300, dtype=torch.float32):
    torch.manual_seed(0)
    weight = parameter(3, 3, 3, 16, 16, device=device, scale=0.02, dtype=dtype)
    x = random_tensor(count, 16, device, shape=(12, 12, count // 40), dtype=dtype)
    return x, weight, parameter(16, 3, device=device, scale=0.01)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_results_and_gradients_repeat_bit_for_bit(device, dtype):
    count = 50_000 if device.type == "cuda" else 300
    torch.testing.assert_close(
        network(*inputs(device, count, dtype)), network(*inputs(device, count, dtype)), rtol=0, atol=0
    )


def test_a_gpu_gets_the_kernels_and_without_the_extra_the_reference(gpu, monkeypatch):
    assert linkconv.backend_name(gpu) == "cuda", 'install "linkconv[cuda]" or "linkconv[cuda13]"'
    expected = network(*inputs(gpu))
    monkeypatch.setattr(linkconv._backends, "has_cuda_extra", lambda: False)
    assert linkconv.backend_name(gpu) == "reference"
    for got, wanted in zip(network(*inputs(gpu)), expected, strict=True):
        assert_near(got, wanted)


def test_kernels_queue_behind_the_current_stream(gpu):
    expected, (x, weight, frequencies) = network(*inputs(gpu)), inputs(gpu)
    network(x, weight, frequencies)  # builds the maps, which would wait
    late = torch.zeros_like(x.features)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**9)
        late.copy_(x.features.detach())
        results = network(x.with_features(late.requires_grad_()), weight, frequencies)
        fresh = network(SparseTensor(late, x.coords, x.shape), weight, frequencies)
    torch.cuda.synchronize()
    torch.testing.assert_close([results, fresh], [expected, expected], rtol=0, atol=0)


def test_a_device_that_is_not_the_current_one(gpu):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    torch.testing.assert_close(network(*inputs("cuda:1")), network(*inputs("cuda:0")), check_device=False)
    assert torch.cuda.current_device() == 0


def test_once_sizes_are_known_nothing_waits_or_allocates_outside_torch(gpu):
    import cupy

    x, weight, frequencies = inputs(gpu)
    network(x, weight, frequencies)
    torch.cuda.set_sync_debug_mode("error")
    try:
        network(x, weight, frequencies)
        linkconv.submanifold_conv3d(x, weight[:, :1])  # a new table on known cells needs no size
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert cupy.get_default_memory_pool().total_bytes() == 0


def test_more_than_2_to_the_31_elements(device):
    if device.type != "cuda" and not os.environ.get("LINKCONV_HUGE_TESTS"):
        pytest.skip("needs a GPU, or 20 GB of memory and LINKCONV_HUGE_TESTS=1")
    if device.type == "cuda" and torch.cuda.mem_get_info(device)[0] < 20e9:
        pytest.skip("needs 20 GB of GPU memory")
    rows = 2**24 + 7 * 50
    coords = torch.stack(torch.unravel_index(torch.arange(rows, device=device), (1, 2**20, 7, 7)), dim=1)
    dtype = torch.float16 if device.type == "cuda" else torch.float32
    x = SparseTensor(torch.randn(rows, 128, device=device, dtype=dtype), coords)
    weight, frequencies = torch.randn(1, 1, 3, 128, 128).to(x.features) / 20, torch.randn(128, 3, device=device)
    tail = SparseTensor(x.features[-5000:], coords[-5000:])
    for op in (lambda x: linkconv.submanifold_conv3d(x, weight), lambda x: linkconv.link_conv(x, frequencies)):
        assert_near(op(x).features[-300:], op(tail).features[-300:], 1e-3)


@pytest.mark.parametrize("stream", [0, 77])
def test_launches_hand_over_the_tensors_device_stream_and_memory(monkeypatch, stream):
    """With stand-ins for the libraries, so it runs without a GPU."""
    from linkconv import _launch
    from linkconv._cuda import launch

    class OnSecondGpu(torch.Tensor):
        device = torch.device("cuda:1")

    cupy, cuda, kernel = mock.MagicMock(), mock.MagicMock(), mock.MagicMock()
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setattr("numba.cuda", cuda, raising=False)
    monkeypatch.setattr(torch.cuda, "current_stream", {OnSecondGpu.device: SimpleNamespace(cuda_stream=stream)}.get)
    monkeypatch.setattr(_launch, "numba_kernel", lambda body: kernel)
    monkeypatch.setattr(launch, "_c_kernel", lambda source, name: kernel)
    monkeypatch.setattr(launch, "_triton_kernel", lambda *_: (kernel, SimpleNamespace(num_warps=4, shared=9)))
    tensor = torch.zeros(4).as_subclass(OnSecondGpu)

    launch.run_c("", "", 0, tensor)
    _launch.run_numba(print, 0, tensor)
    launch.run_triton(print, (3, 0, 1), tensor)
    assert not kernel.mock_calls

    launch.run_c("", "", 257, tensor, None, 5)
    kernel.assert_called_with((2,), (256,), (tensor.data_ptr(), 0, 5))
    launch.run_triton(print, (3, 2, 1), tensor, 5, WIDTH=1)
    kernel.assert_called_with((3, 2, 1), (128,), (tensor.data_ptr(), 5, 0, 0), shared_mem=9)
    assert cupy.cuda.Device.call_args_list == [mock.call(1)] * 2
    entered = cupy.cuda.Stream.from_external.return_value if stream else cupy.cuda.Stream.null
    assert entered.__enter__.call_count == 2
    if stream:
        assert cupy.cuda.Stream.from_external.call_args.args[0].__cuda_stream__() == (0, stream)

    _launch.run_numba(print, 1, tensor)
    cuda.gpus.__getitem__.assert_called_once_with(1)
    cuda.external_stream.assert_called_once_with(stream)
    kernel.__getitem__.assert_called_once_with((128, 256, cuda.external_stream.return_value))
    assert cuda.as_cuda_array.call_args.args[0].data_ptr() == tensor.data_ptr()
    assert cuda.as_cuda_array.call_args.kwargs == {"sync": False}
