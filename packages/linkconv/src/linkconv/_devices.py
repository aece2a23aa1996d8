"""Which back end runs on a device, and checks and types for the tensors that it takes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from linkconv import _backends


def backend_name(device: torch.device | str) -> str:
    """Name the back end that serves a device.

    Args:
        device: a torch device, or its name.

    Returns:
        "cpu" or "cuda" for the kernels, or "reference" for plain torch.

    Example:
        >>> backend_name("meta")
        'reference'
    """
    return _backends.backend_on(torch.device(device).type)


def describe_backend(device: torch.device | str) -> str:
    """Describe the back end that serves a device, and what would make it faster.

    Args:
        device: a torch device, or its name.

    Returns:
        A short phrase, for a log or a bug report.

    Example:
        >>> describe_backend("meta")
        'plain torch'
    """
    name, device = backend_name(device), torch.device(device)
    if any(backend == name for _, backend in _backends.failed):
        return "plain torch for some ops, whose kernels could not be compiled"
    if name == "cpu":
        return f"Numba kernels, {torch.get_num_threads()} threads"
    if name == "cuda" and _backends.load(name).conv.triton_runs_on(device):
        return "Numba CUDA, CuPy and Triton kernels"
    if name == "cuda":
        return "Numba CUDA and CuPy kernels; plain torch for convolution, whose kernels need Triton 3.5 and Ampere"
    if device.type == "cuda" and torch.version.cuda and not _backends.has_cuda_extra():
        return f'plain torch; for kernels, install the extra "{"cuda" if torch.version.cuda < "13" else "cuda13"}"'
    return "plain torch"


@contextmanager
def use_reference() -> Iterator[None]:
    """Run every op of linkconv as plain torch, in all threads, as `LIDAR_BACKEND=reference` does.

    Returns:
        A context manager, which restores the back end on leaving.

    Example:
        >>> with use_reference():
        ...     backend_name("cpu")
        'reference'
    """
    previous, _backends.forced = _backends.forced, "reference"
    try:
        yield
    finally:
        _backends.forced = previous


def check_same_device(**tensors: Tensor | None) -> None:
    devices = {name: tensor.device for name, tensor in tensors.items() if tensor is not None}
    if len(set(devices.values())) > 1:
        found = ", ".join(f"{name} on {device}" for name, device in devices.items())
        raise ValueError(f"expected tensors on one device, but got {found}")


def check_shapes(**expected: tuple[Tensor | None, tuple[int, ...]]) -> None:
    """The last check before a kernel, which would read out of bounds. Each value is a tensor and its right shape."""
    for name, (tensor, shape) in expected.items():
        if tensor is not None and tensor.shape != shape:
            raise ValueError(f"{name} must be {tuple(shape)}, but its shape is {tuple(tensor.shape)}")


def constant(values: Sequence[float], like: Tensor) -> Tensor:
    """`like.new_tensor(values)`, without making the host wait for a GPU."""
    return torch.tensor(values, dtype=like.dtype, device="cpu").to(like.device, non_blocking=like.is_cuda)


def accumulator_dtype(dtype: torch.dtype) -> torch.dtype:
    """The type that sums of `dtype` are kept in."""
    return torch.float64 if dtype == torch.float64 else torch.float32


def precise_dtype(device: torch.device) -> torch.dtype:
    """The widest float of a device. Apple's GPUs have no float64."""
    return torch.float32 if device.type == "mps" else torch.float64
