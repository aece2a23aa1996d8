"""Registers each op with torch's dispatcher, which hands it the back end of its inputs' device.

A back end is a module with the functions of `_reference`, under the same names.
"""

import functools
import importlib.util
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

_library = torch.library.Library("linkconv", "DEF")
# AMD's GPUs are "cuda" devices too, in builds of torch that have no CUDA version.
_HAS_CUDA_EXTRA = torch.version.cuda is not None and all(map(importlib.util.find_spec, ("cupy", "numba_cuda")))
_forced: str | None = None  # not a context variable: backward passes run on autograd's own threads


def backend_name(device: torch.device | str) -> str:
    """Which code serves tensors on `device`: the "cpu" or "cuda" kernels, or the plain torch "reference"."""
    kind = torch.device(device).type
    return _forced or (kind if kind == "cpu" or (kind == "cuda" and _HAS_CUDA_EXTRA) else "reference")


def describe_backend(device: torch.device | str) -> str:
    """`backend_name` in words, with what would make it faster."""
    name, device = backend_name(device), torch.device(device)
    if name == "cpu":
        return f"Numba kernels, {torch.get_num_threads()} threads"
    if name == "cuda" and _load(name).conv.triton_runs_on(device):
        return "Numba CUDA, CuPy and Triton kernels"
    if name == "cuda":
        return "Numba CUDA and CuPy kernels; plain torch for convolution, whose kernels need Triton 3.5 and Ampere"
    if device.type == "cuda" and torch.version.cuda and not _HAS_CUDA_EXTRA:
        return f'plain torch; for kernels, install the extra "{"cuda" if torch.version.cuda < "13" else "cuda13"}"'
    return "plain torch"


@contextmanager
def use_reference() -> Iterator[None]:
    """Run every op, in every thread, as plain torch: the form that devices without kernels get."""
    global _forced
    previous, _forced = _forced, "reference"
    try:
        yield
    finally:
        _forced = previous


@functools.cache
def _load(name: str) -> ModuleType:
    return importlib.import_module(f"linkconv._{name}")  # on first use, so that importing linkconv stays quick


def op(schema: str, fake: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Turn `body(backend, *arguments)` into `torch.ops.linkconv.<its name>(*arguments)`.

    `fake` gives the results' shapes to `torch.compile`. (`torch.library.custom_op` would do the same, but it spends
    a second importing Dynamo on its first call.)
    """

    def register(body: Callable[..., Any]) -> Any:
        untraced = functools.cache(lambda: torch.compiler.disable(body))

        def run(*arguments: Any) -> Any:
            backend = _load(backend_name(arguments[0].device))
            # After a graph break Dynamo would trace into the body. It can only be at work once it is imported.
            return (untraced() if "torch._dynamo" in sys.modules else body)(backend, *arguments)

        _library.define(body.__name__ + schema, tags=torch.Tag.pt2_compliant_tag)
        _library.impl(body.__name__, run, "CompositeExplicitAutograd")
        torch.library.register_fake(f"linkconv::{body.__name__}", fake, lib=_library)
        return getattr(torch.ops.linkconv, body.__name__).default

    return register


def dynamic_size() -> Any:
    """In a `fake` function, a length that depends on the data."""
    return torch.library.get_ctx().new_dynamic_size()


def check_same_device(**tensors: Tensor | None) -> None:
    devices = {name: tensor.device for name, tensor in tensors.items() if tensor is not None}
    if len(set(devices.values())) > 1:
        found = ", ".join(f"{name} on {device}" for name, device in devices.items())
        raise ValueError(f"expected tensors on one device, but got {found}")


def constant(values: Sequence[float], like: Tensor) -> Tensor:
    """`like.new_tensor(values)`, without making the host wait for a GPU."""
    return torch.tensor(values, dtype=like.dtype, device="cpu").to(like.device, non_blocking=like.is_cuda)


def accumulator_dtype(dtype: torch.dtype) -> torch.dtype:
    """The type that sums of `dtype` are kept in."""
    return torch.float64 if dtype == torch.float64 else torch.float32


def precise_dtype(device: torch.device) -> torch.dtype:
    """The widest float of a device. Apple's GPUs have no float64."""
    return torch.float32 if device.type == "mps" else torch.float64
