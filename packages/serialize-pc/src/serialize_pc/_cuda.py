"""The curves as Numba CUDA kernels."""

from typing import Any

from numba import cuda

from serialize_pc._bits import decode_cell, encode_cell


def encode(codes: Any, coords: Any, depths: Any, depth: int, curve: int) -> None:
    for row in range(cuda.grid(1), len(codes), cuda.gridsize(1)):
        codes[row] = encode_cell(coords[row, 0], coords[row, 1], coords[row, 2], depths[row], depth, curve)


def decode(coords: Any, codes: Any, depth: int, curve: int) -> None:
    for row in range(cuda.grid(1), len(codes), cuda.gridsize(1)):
        coords[row, 0], coords[row, 1], coords[row, 2] = decode_cell(codes[row], depth, curve)
