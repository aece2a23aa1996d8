"""Starts the LinK kernels of `link.cu`."""

import functools
from pathlib import Path

import torch
from torch import Tensor

from linkconv._cuda.launch import run_c
from linkconv._grid import Blocks
from linkconv._phases import Phases

C_TYPES = {torch.float64: "double", torch.float32: "float", torch.float16: "Half", torch.bfloat16: "BFloat16"}


def link(features: Tensor, coords: Tensor, blocks: Blocks, phases: Phases) -> tuple[Tensor, Tensor, Tensor]:
    count, channels = len(blocks.cells), features.shape[1]
    sums, shares = phases.cos.new_empty(count, 2 + phases.linear, channels), phases.cos.new_empty(count)
    out, features = features.new_empty(features.shape), features.contiguous()
    _run("pool", features, coords, blocks, phases, sums, features, None)
    _run("expand", features, coords, blocks, phases, out, shares, sums, features)
    return out, sums, shares


def link_backward(
    grad: Tensor, sums: Tensor, shares: Tensor, features: Tensor, coords: Tensor, blocks: Blocks, phases: Phases
) -> tuple[Tensor, Tensor]:
    grad, grad_sums = grad.contiguous(), sums.new_empty(sums.shape)
    _run("pool", features, coords, blocks, phases, grad_sums, grad, shares)
    grad_features, by_block = features.new_empty(features.shape), sums.new_empty(len(sums), 3, features.shape[1])
    inputs = grad_sums, sums, features, grad, blocks.map.reverse, phases.offsets
    _run("expand_backward", features, coords, blocks, phases, grad_features, by_block, *inputs)
    return grad_features, by_block.sum(0).T


def _run(
    name: str, features: Tensor, coords: Tensor, blocks: Blocks, phases: Phases, *arguments: Tensor | None
) -> None:
    count, channels, table = len(blocks.cells), features.shape[1], blocks.map.table
    geometry = coords, blocks.order, blocks.starts, blocks.cells, table, phases.cos, phases.sin, phases.frequencies
    sizes = count, channels, len(table), phases.size, int(phases.linear)
    run_c(_source(features.dtype, phases.cos.dtype), name, count * channels, *arguments, *geometry, *sizes)


@functools.cache
def _source(stored: torch.dtype, real: torch.dtype) -> str:
    kernels = Path(__file__).with_suffix(".cu").read_text(encoding="utf-8")
    return f"#define STORED {C_TYPES[stored]}\n#define REAL {C_TYPES[real]}\n{kernels}"
