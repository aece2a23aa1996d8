# One source for all the small packages: edit runtime/_launch.py, then run runtime/sync.py.
"""Compiles Numba kernels on first use, caches them on disk and runs them on torch's own threads or stream.

It works without torch. A kernel that fails to compile raises CompileError, which `_backends.run` handles.

Numba's `prange` would bring a second OpenMP runtime, whose threads fight for the cores with torch's while those spin
between two ops. It also aborts in forked workers, and triples the time to compile.
"""

import contextlib
import ctypes
import functools
import hashlib
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

from ._backends import IMPORTED_IN, CompileError, is_tensor

# Kernels allocate nothing, so they need no reference counts, which threads would fight over.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
helper = register_jitable(forceinline=True, **_OPTIONS)

CUDA_THREADS = 256


def thread_count() -> int:
    """As many as torch uses, or without it Numba; one in a forked process, which has lost its parent's threads."""
    if os.getpid() != IMPORTED_IN:
        return 1
    return sys.modules["torch"].get_num_threads() if "torch" in sys.modules else numba.config.NUMBA_NUM_THREADS


def serial(body: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel for one thread, which must not raise. It is called with tensors, and sees arrays."""
    kernel = functools.cache(lambda: _compile(body, body.__name__))

    def launch(*arguments: Any) -> Any:
        arrays = _arrays(arguments)
        try:
            return kernel()(*arrays)
        except Exception as error:
            raise CompileError(error) from error

    return launch


def threaded(body: Callable[..., None]) -> Callable[..., None]:
    """A kernel `body(part, parts, *arguments)`, which must not raise. It is called as `kernel(parts, *arguments)`."""

    @functools.cache
    def kernel() -> Any:
        worker = _versioned_copy(_work, body.__name__, _body=numba.njit(no_cpython_wrapper=True, **_OPTIONS)(body))
        return _compile(_start, body.__name__, _worker=numba.njit(no_cpython_wrapper=True, **_OPTIONS)(worker))

    def launch(parts: int, *arguments: Any) -> None:
        job = (np.zeros(1, np.int64), parts, *_arrays(arguments))
        try:
            if parts == 1:
                kernel()(0, job)
            elif "torch" in sys.modules and _openmp_entry():
                kernel()(_openmp_entry(), job)
            else:
                list(thread_pool().map(kernel(), [0] * parts, [job] * parts))
        except Exception as error:
            raise CompileError(error) from error

    return launch


def run_numba(body: Callable[..., None], items: int, *arguments: Any) -> None:
    """Run a CUDA kernel that strides over `items`, in torch's current stream. It sees tensors as arrays, uncopied."""
    if items:
        blocks = max(128, -(-items // CUDA_THREADS))  # Numba warns of fewer than 128
        start_on_gpu(_start_numba, body, blocks, contiguous(arguments))


def start_on_gpu(start: Callable[..., None], *arguments: Any) -> None:
    """Call `start`, which compiles a GPU kernel if need be and launches it."""
    try:
        start(*arguments)
    except Exception as error:
        raise CompileError(error) from error


@helper
def share(count: int, part: int, parts: int) -> tuple[int, int]:
    """The start and end of one part of `count` items."""
    return count * part // parts, count * (part + 1) // parts


@intrinsic
def take_next(_: Any, counter: Any) -> Any:
    """Read `counter[0]` and raise it by one, atomically."""

    def emit(context: Any, builder: Any, signature: Any, values: list) -> Any:
        pointer = context.make_array(counter)(context, builder, values[0]).data
        return builder.atomic_rmw("add", pointer, context.get_constant(types.int64, 1), "monotonic")

    return types.int64(counter), emit


_body: Any = None  # each kernel has copies of the next two functions, with their own values for these names
_worker: Any = None


def _work(job: tuple) -> None:
    """A thread takes parts until none is left, so any number of threads gets the whole job done."""
    part = take_next(job[0])
    while part < job[1]:
        _body(part, *job[1:])
        part = take_next(job[0])


def _start(openmp_entry: int, job: tuple) -> None:
    if openmp_entry:
        _run_on_team(openmp_entry, job[1], _worker, job)
    else:
        _worker(job)


@intrinsic
def _run_on_team(_: Any, entry: Any, threads: Any, worker: Any, job: Any) -> Any:
    """Call `GOMP_parallel`, at the address `entry`, so that each of its threads runs `worker(job)`."""
    worker.dispatcher.compile((job,))
    compiled = worker.dispatcher.overloads[(job,)]

    def emit(context: Any, builder: Any, signature: Any, values: list) -> None:
        context.add_linking_libs([compiled.library])
        shared, unsigned = cgutils.alloca_once_value(builder, values[3]), ir.IntType(32)
        task = ir.Function(builder.module, ir.FunctionType(ir.VoidType(), [shared.type]), f"{builder.function.name}.t")
        inner = ir.IRBuilder(task.append_basic_block())
        context.call_internal_no_propagate(inner, compiled.fndesc, compiled.signature, [inner.load(task.args[0])])
        inner.ret_void()
        entry_type = ir.FunctionType(ir.VoidType(), [task.type, shared.type, unsigned, unsigned])
        function = builder.inttoptr(values[0], entry_type.as_pointer())
        builder.call(function, [task, shared, builder.trunc(values[1], unsigned), unsigned(0)])

    return types.void(types.intp, types.intp, worker, job), emit


@functools.cache
def _openmp_entry() -> int:
    """The address of `GOMP_parallel` in the OpenMP runtime that torch is linked to, or 0 (as on Windows)."""
    entry = getattr(ctypes.CDLL(sys.modules["torch"]._C.__file__), "GOMP_parallel", None)
    return ctypes.cast(entry, ctypes.c_void_p).value or 0 if entry else 0


@functools.cache
def thread_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count())


def _start_numba(body: Callable[..., None], blocks: int, arguments: list) -> None:
    import torch
    from numba import cuda

    device = arguments[0].device
    with cuda.gpus[device.index]:  # torch's context, which may not be current on autograd's threads
        stream = cuda.external_stream(torch.cuda.current_stream(device).cuda_stream)
        views = [cuda.as_cuda_array(item, sync=False) if is_tensor(item) else item for item in arguments]
        numba_kernel(body)[blocks, CUDA_THREADS, stream](*views)


@functools.cache
def numba_kernel(body: Callable[..., None]) -> Any:
    from numba import cuda

    vars(np).setdefault("row_stack", np.vstack)  # numba-cuda 0.30 cannot load without this alias, gone in NumPy 2.5
    kernel = cuda.jit(_versioned_copy(body, ""))
    with contextlib.suppress(RuntimeError):  # raised when no cache folder can be written
        kernel.enable_caching()
    return kernel


def contiguous(arguments: tuple) -> list:
    """The arguments, with each tensor detached and laid out as kernels expect."""
    return [item.detach().contiguous() if is_tensor(item) else item for item in arguments]


def _arrays(arguments: tuple) -> list:
    tensor = sys.modules["torch"].Tensor if "torch" in sys.modules else ()
    return [item.contiguous().numpy(force=True) if isinstance(item, tensor) else item for item in arguments]


def _versioned_copy(template: Callable[..., Any], name: str, **names: Any) -> FunctionType:
    """A copy of a function with other global `names`, to compile."""
    function = FunctionType(template.__code__, {**template.__globals__, **names})
    # Numba files symbols and its cache by name, and notices no edit outside the function's own file.
    function.__qualname__ = f"{template.__name__}{name}_{_sources_hash()}"
    return function


def _compile(template: Callable[..., Any], name: str, **names: Any) -> Any:
    kernel = numba.njit(nogil=True, **_OPTIONS)(_versioned_copy(template, name, **names))
    with contextlib.suppress(RuntimeError):  # raised when neither the package nor the user's cache can be written
        kernel.enable_caching()
    return kernel


@functools.cache
def _sources_hash() -> str:
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]
