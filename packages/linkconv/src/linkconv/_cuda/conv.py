"""Sparse convolution on a GPU: picks tile sizes and starts the Triton kernels of `implicit_gemm`."""

import functools
import importlib.util
from types import ModuleType

import torch
from torch import Tensor

from linkconv import _reference
from linkconv._cuda.launch import run_triton

# The weight's gradient is summed in separate runs of rows, about this many programs in all, and then over the runs.
GRADIENT_PROGRAMS = 1024


def convolve(features: Tensor, weight: Tensor, table: Tensor, mirrored: bool) -> Tensor:
    if not _suits_triton(features):
        return _reference.convolve(features, weight, table, mirrored)
    (taps, rows), (_, c_in, c_out) = table.shape, weight.shape
    out, half = features.new_empty(rows, c_out), features.itemsize == 2
    tile_rows, tile_in, tile_out = (
        128 if half else 64,
        _tile(c_in, 64 if half else 32),
        _tile(c_out, 128 if half else 64),
    )
    run_triton(
        _kernels().convolve, (-(-rows // tile_rows), -(-c_out // tile_out), 1),
        out, features, weight, table, rows, taps, int(mirrored),
        C_IN=c_in, C_OUT=c_out, TILE_ROWS=tile_rows, TILE_IN=tile_in, TILE_OUT=tile_out, PRECISION=_precision(features),
    )  # fmt: skip
    return out


def correlate(features: Tensor, grad: Tensor, table: Tensor) -> Tensor:
    if not _suits_triton(features):
        return _reference.correlate(features, grad, table)
    (taps, rows), c_in, c_out = table.shape, features.shape[1], grad.shape[1]
    tile_rows, tile_in, tile_out = 64 if features.itemsize == 2 else 32, _tile(c_in, 64), _tile(c_out, 64)
    tiles = -(-c_in // tile_in) * -(-c_out // tile_out)
    run_rows = tile_rows * max(8, -(-rows * taps * tiles // (tile_rows * GRADIENT_PROGRAMS)))
    totals = features.new_empty(-(-rows // run_rows), taps, c_in, c_out, dtype=torch.float32)
    run_triton(
        _kernels().correlate, (taps, tiles, len(totals)),
        totals, features, grad, table, rows, taps, run_rows,
        C_IN=c_in, C_OUT=c_out, TILE_ROWS=tile_rows, TILE_IN=tile_in, TILE_OUT=tile_out, PRECISION=_precision(features),
    )  # fmt: skip
    return totals.sum(0).to(features.dtype)


def _tile(channels: int, most: int) -> int:
    """The power of two that covers the channels, from the tensor cores' least of 16 up to `most`."""
    return min(most, max(16, 1 << (channels - 1).bit_length()))


def _precision(features: Tensor) -> str:
    """Whether float32 may be multiplied as TF32, by torch's setting for matrix products."""
    matmul = torch.backends.cuda.matmul
    # Reading the older flag raises once the newer setting has been used.
    allowed = matmul.fp32_precision == "tf32" if hasattr(matmul, "fp32_precision") else matmul.allow_tf32
    return "tf32" if allowed and features.dtype == torch.float32 else "ieee"


def _suits_triton(features: Tensor) -> bool:
    return features.dtype != torch.float64 and triton_runs_on(features.device)


@functools.cache
def triton_runs_on(device: torch.device) -> bool:
    """Triton 3.5 or later, which torch's Linux builds bring from 2.9 on, and an Ampere GPU or later."""
    if importlib.util.find_spec("triton") is None:
        return False
    version = tuple(map(int, importlib.import_module("triton").__version__.split(".")[:2]))
    return version >= (3, 5) and torch.cuda.get_device_capability(device) >= (8, 0)


@functools.cache
def _kernels() -> ModuleType:
    return importlib.import_module("linkconv._cuda.implicit_gemm")
