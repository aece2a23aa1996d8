"""Copying rows from one set of cells to another."""

from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from linkconv import _reference
from linkconv._dispatch import differentiable, op


@op("(Tensor rows, Tensor index) -> Tensor", lambda rows, index: rows.new_empty(index.shape[0], rows.shape[1]))
def take_rows(backend: ModuleType, rows: Tensor, index: Tensor) -> Tensor:
    """`rows[index]`, with zeros for -1."""
    return backend.take_rows(rows, index)


def _save_index(ctx: Any, inputs: tuple, output: Tensor) -> None:
    ctx.save_for_backward(inputs[1])
    ctx.rows = inputs[0].shape[0]


def _take_rows_backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
    """An embedding's gradient, unlike index_add, sums in a fixed order on every device."""
    return torch.ops.aten.embedding_dense_backward(grad, ctx.saved_tensors[0] + 1, ctx.rows + 1, -1, False)[1:], None


differentiable(take_rows, plain=_reference.take_rows, backward=_take_rows_backward, setup_context=_save_index)
