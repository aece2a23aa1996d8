"""Registers ops with torch. Each runs on a back end: `_cpu`, `_cuda` or `_reference`, which have the same functions."""

import functools
import importlib.util
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_library = torch.library.Library("mmae3d", "DEF")
_HAS_CUDA_EXTRA = torch.version.cuda is not None and importlib.util.find_spec("numba_cuda") is not None
_load = functools.cache(importlib.import_module)  # on first use, so that importing mmae3d does not import Numba


def backend_name(tensor: Tensor) -> str:
    return "cpu" if tensor.is_cpu else "cuda" if tensor.is_cuda and _HAS_CUDA_EXTRA else "reference"


def op(schema: str, fake: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Make `body(backend, *arguments)` the op `torch.ops.mmae3d.<its name>`. `fake` gives its results' shapes."""

    def register(body: Callable[..., Any]) -> Any:
        name = body.__name__.lstrip("_")

        def call(*arguments: Any) -> Any:
            return body(_load(f"mmae3d._{backend_name(arguments[0])}"), *arguments)

        untraced = functools.cache(lambda: torch.compiler.disable(call))  # calling this imports Dynamo, which is slow
        _library.define(name + schema)
        _library.impl(
            name,
            lambda *arguments: (untraced() if "torch._dynamo" in sys.modules else call)(*arguments),
            "CompositeExplicitAutograd",
        )
        torch.library.register_fake(f"mmae3d::{name}", fake, lib=_library)
        return getattr(torch.ops.mmae3d, name).default

    return register
