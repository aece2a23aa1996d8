"""Lets one formula run on numbers, in a kernel, and on whole tensors, with gradients.

This file does not import Numba, so that the reference back end works without it. `_jit` hands the formulas to Numba.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

FORMULAS: list[Callable[..., Any]] = []


def formula(function: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a function that kernels may call too."""
    FORMULAS.append(function)
    return function


def select(test: Any, yes: Any, no: Any) -> Any:
    return torch.where(test, yes, no) if isinstance(test, Tensor) else yes if test else no


def cos(angle: Any) -> Any:
    return angle.cos() if isinstance(angle, Tensor) else math.cos(angle)


def sin(angle: Any) -> Any:
    return angle.sin() if isinstance(angle, Tensor) else math.sin(angle)
