"""Compiles every CUDA kernel to machine code for Ampere and Hopper, with the arguments that it is really given."""

import re
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import linkconv
from integration.numba_cuda_tools import assert_all_kernels_compile
from linkconv import _launch, _reference
from linkconv_oracles import parameter, random_tensor

pytestmark = [
    pytest.mark.cuda_build,
    pytest.mark.skipif(sys.platform != "linux", reason="Triton runs on Linux alone"),
    pytest.mark.parametrize("capability", [(8, 0), (9, 0)], ids=["sm_80", "sm_90"]),
]
HALVES = [torch.float16, torch.bfloat16]


@pytest.fixture
def launches(monkeypatch):
    """Records what the CUDA back end would start. The ops go on with the reference's results."""
    from linkconv import _cuda

    def twice(name):
        reference = getattr(_reference, name)
        return lambda *arguments: (getattr(_cuda, name)(*arguments), reference(*arguments))[1]

    recorded = SimpleNamespace(numba=[], c=[], triton=[])
    for kind, calls in vars(recorded).items():
        launcher = _launch if kind == "numba" else _cuda.launch
        monkeypatch.setattr(launcher, f"_start_{kind}", lambda *call, calls=calls: calls.append(call))
    both = SimpleNamespace(**{name: twice(name) for name in _cuda.__all__})
    monkeypatch.setattr(linkconv._backends, "load", lambda *names: both)
    monkeypatch.setattr(_cuda.conv, "triton_runs_on", lambda device: True)
    return recorded


def parameter_bits(ptx, name):
    return re.findall(r"\.param \.[a-z](\d+)", re.search(rf"\.entry {name}\((.*?)\)", ptx, re.DOTALL)[1])


def test_map_kernels(launches, capability):
    from linkconv._cuda import maps

    linkconv.sparse_conv3d(random_tensor(20, 1, "cpu"), torch.ones(3, 3, 3, 1, 1), stride=2)
    assert_all_kernels_compile(maps, _launch, launches.numba, capability)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, *HALVES])
def test_link_kernels(launches, capability, dtype):
    from cupy.cuda import nvrtc

    x = random_tensor(20, 4, "cpu", dtype=dtype)
    linkconv.link_conv(x, parameter(4, 3, device="cpu")).features.sum().backward()
    (source,) = {call[0] for call in launches.c}
    program = nvrtc.createProgram(source, "link.cu", [], [])
    nvrtc.compileProgram(program, [f"-arch=sm_{capability[0]}{capability[1]}", "-std=c++17"])
    ptx = nvrtc.getPTX(program).decode()
    assert nvrtc.getCUBIN(program).startswith(b"\x7fELF")
    assert {call[1] for call in launches.c} == set(re.findall(r"\.entry (\w+)", ptx))
    for _, name, _, arguments in launches.c:
        assert parameter_bits(ptx, name) == ["64"] * len(arguments)
    assert not re.search(r"\b(atom|red)\.", ptx)


@pytest.mark.parametrize(
    ("dtype", "precision", "c_in", "c_out"),
    [
        (torch.float16, "highest", 128, 128),
        (torch.float16, "highest", 4, 33),
        (torch.bfloat16, "highest", 32, 64),
        (torch.float32, "highest", 64, 64),
        (torch.float32, "high", 64, 64),
    ],
)
def test_convolution_kernels(launches, capability, dtype, precision, c_in, c_out, monkeypatch, tmp_path):
    from linkconv._cuda import launch

    x, weight = random_tensor(20, c_in, "cpu", dtype=dtype), parameter(3, 3, 3, c_in, c_out, device="cpu", dtype=dtype)
    torch.set_float32_matmul_precision(precision)
    try:
        linkconv.submanifold_conv3d(x, weight).features.sum().backward()
    finally:
        torch.set_float32_matmul_precision("highest")
    assert [call[0].__name__ for call in launches.triton] == ["convolve", "convolve", "correlate"]

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("PATH", "")  # no C compiler
    for function, _, arguments, constants in launches.triton:
        compiled = launch.compile_triton(function, launch.triton_variant(arguments, constants), capability)
        ptx, metadata = compiled.asm["ptx"], compiled.metadata
        assert Path(compiled.metadata_group[f"{compiled.name}.cubin"]).read_bytes().startswith(b"\x7fELF")
        assert bool(re.search(r"mma\.sync|wgmma\.", ptx)) == (dtype in HALVES or precision == "high")
        assert (".tf32" in ptx) == (precision == "high")
        assert not re.search(r"\b(atom|red)\.", ptx)
        # What the launch through CuPy relies on.
        assert parameter_bits(ptx, compiled.name) in [["64"] * (len(arguments) + extra) for extra in (1, 2)]
        assert re.search(rf"\.reqntid {32 * metadata.num_warps}\b", ptx)
        assert (metadata.global_scratch_size, metadata.num_ctas) == (0, 1)
        assert metadata.shared <= 99 * 1024  # the least that an Ampere or later GPU offers
