"""The few functions that let one formula run on numbers, in a kernel, and on whole tensors, with gradients."""

import math
from collections.abc import Callable
from typing import Any

import torch
from numba.extending import overload


def _either(on_tensors: Callable[..., Any], on_numbers: Callable[..., Any]) -> Callable[..., Any]:
    def function(*values: Any) -> Any:
        return (on_tensors if isinstance(values[0], torch.Tensor) else on_numbers)(*values)

    overload(function, strict=False, jit_options={"forceinline": True})(lambda *_: on_numbers)
    return function


select = _either(torch.where, lambda test, yes, no: yes if test else no)
cos = _either(torch.cos, lambda angle: math.cos(angle))
sin = _either(torch.sin, lambda angle: math.sin(angle))
