# One source for all the small packages: edit runtime/_backends.py, then run runtime/sync.py.
"""Chooses the back end of a call, and falls back to the reference if a kernel cannot be compiled.

A back end is one of the modules `_cpu`, `_cuda` and `_reference`, which have the same functions. The reference uses
no kernels. This file imports neither torch nor Numba.
"""

import functools
import importlib.util
import os
import sys
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar, cast

PACKAGE = __name__.rpartition(".")[0]
IMPORTED_IN = os.getpid()  # lets `_launch` notice a fork, even one made before it was loaded

Function = TypeVar("Function", bound=Callable[..., Any])

forced: str | None = None  # overrides the choice. Not a context variable: backward passes run on autograd's threads
failed: set[tuple[Callable[..., Any], str]] = set()  # each function and back end whose kernels did not compile


class CompileError(RuntimeError):
    """A kernel could not be imported, compiled or loaded."""


def is_tensor(item: Any) -> bool:
    return "torch" in sys.modules and isinstance(item, sys.modules["torch"].Tensor)


def backend_for(data: Any) -> str:
    """The name of the back end that serves a tensor or a NumPy array."""
    return backend_on("cpu" if getattr(data, "is_cpu", True) else data.device.type)


def backend_on(device_type: str) -> str:
    """The name of the back end that serves a type of device: "cpu", "cuda" or "reference"."""
    if forced:
        return forced
    if setting := os.environ.get("LIDAR_BACKEND"):
        if setting.strip().lower() != "reference":
            raise ValueError(f'LIDAR_BACKEND must be "reference" or unset, but it is {setting!r}')
        return "reference"
    return device_type if device_type == "cpu" or (device_type == "cuda" and has_cuda_extra()) else "reference"


@functools.cache
def has_cuda_extra() -> bool:
    """Whether the GPU kernels' libraries are installed. A package that needs more lists them in `_CUDA_LIBRARIES`."""
    libraries = getattr(sys.modules[PACKAGE], "_CUDA_LIBRARIES", ["numba_cuda"])
    # AMD's GPUs are "cuda" devices too, in builds of torch that have no CUDA version.
    return sys.modules["torch"].version.cuda is not None and all(map(importlib.util.find_spec, libraries))


@functools.cache
def load(name: str, package: str = PACKAGE) -> ModuleType:
    """Import a back end. That waits for its first use, so that importing the package does not import Numba."""
    try:
        return importlib.import_module(f"{package}._{name}")
    except Exception as error:
        raise CompileError(error) from error


def run(body: Callable[..., Any], arguments: tuple, package: str = PACKAGE) -> Any:
    """Call `body(backend, *arguments)` with the back end of the first argument. `body` must not change its inputs."""
    name = backend_for(arguments[0])
    if name == "reference" or (failed and (body, name) in failed):
        return body(load("reference", package), *arguments)
    try:
        return body(load(name, package), *arguments)
    except CompileError as error:
        cause = str(error).strip()[:400]
    result = body(load("reference", package), *arguments)  # if the input was at fault, this raises too
    if not failed:
        warnings.warn(
            f"a kernel of {PACKAGE} could not be compiled, so slower plain code runs in its place. "
            f"Its README lists the versions of torch and Numba that are tested. The cause: {cause}",
            RuntimeWarning,
            stacklevel=2,
        )
    failed.add((body, name))
    return result


def untraced(function: Function) -> Function:
    """Keep `torch.compile` out of a function. Dynamo is slow to import, and can only be at work once it has been."""
    disabled: list[Callable[..., Any]] = []  # filled on first need; Dynamo would warn of a `functools.cache`

    @functools.wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        if "torch._dynamo" not in sys.modules:
            return function(*arguments, **options)
        if not disabled:
            disabled.append(sys.modules["torch"].compiler.disable(function))
        return disabled[0](*arguments, **options)

    return cast(Function, call)
