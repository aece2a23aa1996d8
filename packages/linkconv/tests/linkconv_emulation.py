"""Runs the CUDA back end on CPU tensors. Only the last step of each launch is replaced; the kernels are the real ones.

Numba's kernels run in its simulator, Triton's in its interpreter, and the CUDA C is compiled as host C++. Grids are
made small, so that every thread strides. This shows nothing about speed, streams or races.
"""

import ctypes
import functools
import subprocess
import sys
import zlib

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

from integration.numba_cuda_tools import simulate_numba
from linkconv import _backends, _launch
from linkconv._cuda import conv, launch

HOST_PRELUDE = """
#define __device__
#define __global__
#define __float_as_uint(value) __builtin_bit_cast(unsigned, value)
#define __uint_as_float(bits) __builtin_bit_cast(float, bits)
#define float_to_half(value) __builtin_bit_cast(unsigned short, (_Float16)value)
#define half_to_float(bits) __builtin_bit_cast(_Float16, bits)
static struct { unsigned x; } blockIdx, threadIdx, blockDim = {3}, gridDim = {2};
extern "C" void become_thread(unsigned number) { blockIdx.x = number / 3, threadIdx.x = number % 3; }
"""


def emulate_cuda(monkeypatch, folder):
    monkeypatch.setattr(_backends, "forced", "cuda")
    monkeypatch.setattr(conv, "triton_runs_on", lambda device: True)
    monkeypatch.setattr(_launch, "_start_numba", simulate_numba)
    monkeypatch.setattr(launch, "_start_c", functools.partial(_run_on_host, folder))
    monkeypatch.setattr(launch, "_start_triton", _interpret_triton)
    # The interpreter would multiply bfloat16's bits as integers.
    dot = interpreter.InterpreterBuilder.create_dot
    monkeypatch.setattr(
        interpreter.InterpreterBuilder, "create_dot", lambda self, a, b, *rest: dot(self, _widen(a), _widen(b), *rest)
    )


def _run_on_host(folder, source, name, blocks, arguments):
    assert blocks > 0
    library = _host_library(folder, source)
    for thread in reversed(range(6)):
        library.become_thread(thread)
        getattr(library, name)(*map(ctypes.c_int64, launch.raw_arguments(arguments)))


@functools.cache
def _host_library(folder, source):
    path = folder / f"kernels_{zlib.crc32(source.encode())}.cpp"
    path.write_text(HOST_PRELUDE + source)
    options = ["-std=c++17", "-O1", "-shared", "-fPIC", "-nostdlib++", "-fno-exceptions", "-o", path.with_suffix(".so")]
    subprocess.run([sys.executable, "-m", "ziglang", "cc", path, *options], check=True)
    return ctypes.CDLL(path.with_suffix(".so"))


def _interpret_triton(function, grid, arguments, constants):
    assert all(grid)
    function[grid](*arguments, **constants)


def _widen(handle):
    if handle.dtype.scalar != tl.bfloat16:
        return handle
    return interpreter.TensorHandle((handle.data.astype(np.uint32) << 16).view(np.float32), tl.float32)
