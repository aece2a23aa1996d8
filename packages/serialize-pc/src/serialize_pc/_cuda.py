"""The curves as Numba CUDA kernels, with a thread for each point. torch does the sorting."""

from typing import Any

from numba import cuda
from torch import Tensor

from serialize_pc._bits import decode_cell, encode_cell, register_with_numba
from serialize_pc._launch import run_numba
from serialize_pc._reference import finish_codes, rank

__all__ = ["decode", "encode", "rank"]

register_with_numba()


def encode(coords: Tensor, batch: Tensor, depths: Tensor, depth: int, curves: list[int]) -> tuple[Tensor, bool]:
    coords = coords.long()
    codes = coords.new_empty(len(curves), len(coords))
    depths = depths if len(depths) else coords.new_full((len(coords),), depth)
    for out, curve in zip(codes, curves, strict=True):
        run_numba(_encode, len(out), out, coords, depths, depth, curve)
    return finish_codes(codes, coords, batch, depth)


def decode(codes: Tensor, depth: int, curve: int) -> Tensor:
    coords = codes.new_empty(len(codes), 3)
    run_numba(_decode, len(codes), coords, codes, depth, curve)
    return coords


def _encode(codes: Any, coords: Any, depths: Any, depth: int, curve: int) -> None:
    for row in range(cuda.grid(1), len(codes), cuda.gridsize(1)):
        codes[row] = encode_cell(coords[row, 0], coords[row, 1], coords[row, 2], depths[row], depth, curve)


def _decode(coords: Any, codes: Any, depth: int, curve: int) -> None:
    for row in range(cuda.grid(1), len(codes), cuda.gridsize(1)):
        coords[row, 0], coords[row, 1], coords[row, 2] = decode_cell(codes[row], depth, curve)
