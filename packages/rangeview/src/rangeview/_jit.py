"""The shared formulas, as kernels import them: registered with Numba."""

import math

from numba.extending import overload

from rangeview._launch import helper
from rangeview._overlap import BEV, contains, pair_overlap, read_box
from rangeview._scalars import FORMULAS, cos, select, sin
from rangeview._suppression import outranks, sigma_beside

__all__ = ["BEV", "contains", "outranks", "pair_overlap", "read_box", "sigma_beside"]

_INLINE = {"forceinline": True}

overload(select, jit_options=_INLINE, strict=False)(lambda test, yes, no: lambda test, yes, no: yes if test else no)
overload(cos, jit_options=_INLINE, strict=False)(lambda angle: lambda angle: math.cos(angle))
overload(sin, jit_options=_INLINE, strict=False)(lambda angle: lambda angle: math.sin(angle))
for _function in FORMULAS:
    helper(_function)
