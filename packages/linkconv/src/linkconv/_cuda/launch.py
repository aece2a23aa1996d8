"""Starts C and Triton kernels on torch's memory, in its current stream, on the first argument's device.

Nothing here waits, a contiguous tensor is not copied, and an empty grid is never launched. As every launch is in the
stream that torch's allocator tracks, a temporary tensor may be dropped as soon as the call returns.
"""

import contextlib
import functools
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from linkconv._launch import CUDA_THREADS, contiguous, start_on_gpu

TRITON_TYPES = {torch.float32: "*fp32", torch.float16: "*fp16", torch.bfloat16: "*bf16", torch.int32: "*i32"}


def run_c(source: str, name: str, items: int, *arguments: Tensor | int | None) -> None:
    """Run a CUDA C kernel that strides over `items`. It sees pointers, null for None, and `long long` numbers."""
    if items:
        start_on_gpu(_start_c, source, name, -(-items // CUDA_THREADS), contiguous(arguments))


def run_triton(function: Any, grid: tuple[int, int, int], *arguments: Tensor | int, **constants: int | str) -> None:
    """Run a Triton kernel whose parameters are `arguments`, with 64-bit numbers, and then `constants`."""
    if all(grid):
        start_on_gpu(_start_triton, function, grid, contiguous(arguments), constants)


def _start_c(source: str, name: str, blocks: int, arguments: list) -> None:
    with _torch_stream(arguments[0].device):
        _c_kernel(source, name)((blocks,), (CUDA_THREADS,), raw_arguments(arguments))


@functools.cache
def _c_kernel(source: str, name: str) -> Any:
    import cupy

    return cupy.RawKernel(source, name)


def _start_triton(function: Any, grid: tuple[int, int, int], arguments: list, constants: dict) -> None:
    """CuPy starts the compiled kernel, because Triton's own launcher is built at run time with a C compiler."""
    device = arguments[0].device
    with _torch_stream(device):
        kernel, metadata = _triton_kernel(function, triton_variant(arguments, constants), device)
        # Triton adds up to two pointers to scratch memory, which these kernels do not use.
        kernel(grid, (32 * metadata.num_warps,), raw_arguments([*arguments, None, None]), shared_mem=metadata.shared)


class Variant(NamedTuple):
    """All that a Triton kernel is compiled for, but the GPU."""

    types: tuple[str, ...]
    aligned: tuple[int, ...]  # which arguments are pointers to a multiple of 16 bytes
    constants: tuple[tuple[str, int | str], ...]


def triton_variant(arguments: list, constants: dict) -> Variant:
    types = (TRITON_TYPES[item.dtype] if isinstance(item, Tensor) else "i64" for item in arguments)
    aligned = (place for place, item in enumerate(arguments) if isinstance(item, Tensor) and item.data_ptr() % 16 == 0)
    return Variant(tuple(types), tuple(aligned), tuple(constants.items()))


def compile_triton(function: Any, variant: Variant, capability: tuple[int, int]) -> Any:
    import triton
    from triton.backends.compiler import GPUTarget

    signature = dict(zip(function.arg_names, [*variant.types, *["constexpr"] * len(variant.constants)], strict=True))
    alignments = {(place,): [["tt.divisibility", 16]] for place in variant.aligned}
    source = triton.compiler.ASTSource(function, signature, dict(variant.constants), alignments)
    target = GPUTarget("cuda", 10 * capability[0] + capability[1], 32)
    return triton.compile(source, target, {"num_warps": 4, "num_stages": 2})


@functools.cache
def _triton_kernel(function: Any, variant: Variant, device: torch.device) -> tuple[Any, Any]:
    import cupy

    compiled = compile_triton(function, variant, torch.cuda.get_device_capability(device))
    kernel = cupy.RawModule(path=compiled.metadata_group[f"{compiled.name}.cubin"]).get_function(compiled.name)
    if compiled.metadata.shared > 48 * 1024:  # more than that has to be asked for
        kernel.max_dynamic_shared_size_bytes = compiled.metadata.shared
    return kernel, compiled.metadata


def raw_arguments(arguments: list) -> tuple[np.int64, ...]:
    """Every parameter is eight bytes, so a pointer can travel as a number."""
    return tuple(np.int64(item.data_ptr() if isinstance(item, Tensor) else item or 0) for item in arguments)


class _StreamHandle(NamedTuple):
    """The CUDA stream protocol, which torch's streams lack in older releases."""

    address: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.address


@contextlib.contextmanager
def _torch_stream(device: torch.device) -> Any:
    import cupy

    address = torch.cuda.current_stream(device).cuda_stream
    with (
        cupy.cuda.Device(device.index),
        cupy.cuda.Stream.from_external(_StreamHandle(address)) if address else cupy.cuda.Stream.null,
    ):
        yield
