"""The functions of `_arrays` for torch tensors: by those on the CPU, by kernels on NVIDIA GPUs, else in plain torch."""

import importlib.util

import torch
from torch import Tensor

from serialize_pc import _arrays
from serialize_pc._bits import decode_cell, encode_cell
from serialize_pc._launch import run_numba

_HAS_CUDA_EXTRA = torch.version.cuda is not None and importlib.util.find_spec("numba_cuda") is not None


def backend_name(tensor: Tensor) -> str:
    return "cpu" if tensor.is_cpu else "cuda" if tensor.is_cuda and _HAS_CUDA_EXTRA else "reference"


def encode(coords: Tensor, batch: Tensor, depths: Tensor, depth: int, curves: list[int]) -> tuple[Tensor, bool]:
    backend = backend_name(coords)
    if backend == "cpu":
        array, fits = _arrays.encode(coords.numpy(), batch.numpy(), depths.numpy(), depth, curves)
        return torch.from_numpy(array), fits
    coords = coords.long()
    codes, depths = (
        coords.new_empty(len(curves), len(coords)),
        depths if len(depths) else coords.new_full((len(coords),), depth),
    )
    for out, curve in zip(codes, curves, strict=True):
        if backend == "cuda":
            from serialize_pc import _cuda

            run_numba(_cuda.encode, len(out), out, coords, depths, depth, curve)
        else:
            out.copy_(encode_cell(*coords.unbind(1), depths, depth, curve))
    return codes | batch << 3 * depth if len(batch) else codes, not (coords >> depth).any()


def decode(codes: Tensor, depth: int, curve: int) -> Tensor:
    backend = backend_name(codes)
    if backend == "cpu":
        return torch.from_numpy(_arrays.decode(codes.numpy(), depth, curve))
    if backend == "reference":
        return torch.stack(decode_cell(codes, depth, curve), dim=1)
    from serialize_pc import _cuda

    coords = codes.new_empty(len(codes), 3)
    run_numba(_cuda.decode, len(codes), coords, codes, depth, curve)
    return coords


def rank(codes: Tensor, bits: int) -> tuple[Tensor, Tensor]:
    if backend_name(codes) == "cpu":
        order, inverse = map(torch.from_numpy, _arrays.rank(codes.numpy(), bits))
        return order, inverse
    order = codes.argsort(dim=1, stable=True)
    return order, invert(order)


def invert(order: Tensor) -> Tensor:
    return torch.empty_like(order).scatter_(
        1, order, torch.arange(order.shape[1], device=order.device).expand_as(order)
    )
