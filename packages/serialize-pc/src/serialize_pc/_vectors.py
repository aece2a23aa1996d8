# One source for all the small packages: edit runtime/_vectors.py, then run runtime/sync.py.
"""A SIMD vector as a Numba value, with + − and *. No load or store checks its bounds.

`load`, `store` and `splat` work on vectors as wide as the host's registers, in the rows of a 2-D array. `load16`,
`store16` and `splat16` work on sixteen lanes on every host, in a contiguous 1-D array.
"""

import operator
import platform
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils, codegen
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from ._backends import PACKAGE

_FEATURES = (codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(",")
VECTOR_BYTES = 64 if "+avx512f" in _FEATURES else 32 if "+avx" in _FEATURES else 16
REGISTERS = 32 if "+avx512f" in _FEATURES or platform.machine().lower() in ("arm64", "aarch64") else 16


class Vector(types.Type):
    """Floats side by side: as many as fill a register, or any number of `lanes`, which LLVM splits into registers."""

    def __init__(self, dtype: Any, lanes: int | None = None) -> None:
        self.dtype, self.lanes = dtype, lanes or VECTOR_BYTES * 8 // dtype.bitwidth
        super().__init__(f"{PACKAGE}.Vector({dtype}, {self.lanes})")


@register_model(Vector)
class VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.lanes))


def _define_operator(function: Callable[..., Any], emit: Callable[..., Any]) -> None:
    type_callable(function)(lambda _: lambda left, right: left if isinstance(left, Vector) and left == right else None)
    # "contract" lets LLVM fuse a product and a sum.
    lower_builtin(function, Vector, Vector)(lambda _, builder, __, values: emit(builder, *values, flags=["contract"]))


_define_operator(operator.add, ir.IRBuilder.fadd)
_define_operator(operator.sub, ir.IRBuilder.fsub)
_define_operator(operator.mul, ir.IRBuilder.fmul)


def emit_splat(builder: Any, vector_type: Any, scalar: Any) -> Any:
    first = builder.insert_element(vector_type(ir.Undefined), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), vector_type.count)(None))


def emit_pointer(context: Any, builder: Any, array_type: Any, array: Any, indices: list) -> Any:
    """The address of an element. Indices are never negative, so there is no wrapping."""
    view = context.make_array(array_type)(context, builder, array)
    return cgutils.get_item_pointer(context, builder, array_type, view, indices, wraparound=False)


def _vector_pointer(context: Any, builder: Any, array_type: Any, values: list) -> Any:
    pointer = emit_pointer(context, builder, array_type, values[0], list(values[1:3]))
    return builder.bitcast(pointer, context.get_value_type(Vector(array_type.dtype)).as_pointer())


@intrinsic
def lanes(_: Any, array: Any) -> Any:
    """How many of the array's elements a vector holds."""
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, Vector(array.dtype).lanes)


@intrinsic
def splat(_: Any, array: Any, scalar: Any) -> Any:
    """A vector of the array's type, with `scalar` in every lane."""

    def emit(context: Any, builder: Any, signature: Any, values: list) -> Any:
        return emit_splat(builder, context.get_value_type(signature.return_type), values[1])

    return Vector(array.dtype)(array, array.dtype), emit


@intrinsic
def load(_: Any, array: Any, row: Any, column: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: list) -> Any:
        return builder.load(_vector_pointer(context, builder, array, values), align=4)

    return Vector(array.dtype)(array, types.intp, types.intp), emit


@intrinsic
def store(_: Any, array: Any, row: Any, column: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: list) -> None:
        builder.store(values[3], _vector_pointer(context, builder, array, values), align=4)

    return types.void(array, types.intp, types.intp, Vector(array.dtype)), emit


@intrinsic
def add_to(_: Any, array: Any, row: Any, column: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: list) -> None:
        pointer = _vector_pointer(context, builder, array, values)
        builder.store(builder.fadd(builder.load(pointer, align=4), values[3], flags=["contract"]), pointer, align=4)

    return types.void(array, types.intp, types.intp, Vector(array.dtype)), emit


@intrinsic
def prefetch(_: Any, array: Any, row: Any, column: Any) -> Any:
    """Start bringing an element into the cache."""

    def emit(context: Any, builder: Any, signature: Any, values: list) -> None:
        pointer = builder.bitcast(emit_pointer(context, builder, array, values[0], list(values[1:])), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [pointer, *map(cgutils.int32_t, (0, 3, 1))])  # to read, into every level, as data

    return types.void(array, types.intp, types.intp), emit


def _flat_pointer(context: Any, builder: Any, array_type: Any, values: list) -> Any:
    start = builder.gep(context.make_array(array_type)(context, builder, values[0]).data, [values[1]])
    return builder.bitcast(start, context.get_value_type(Vector(array_type.dtype, 16)).as_pointer())


@intrinsic
def splat16(_: Any, scalar: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: list) -> Any:
        return emit_splat(builder, context.get_value_type(signature.return_type), values[0])

    return Vector(scalar, 16)(scalar), emit


@intrinsic
def load16(_: Any, array: Any, start: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: list) -> Any:
        return builder.load(_flat_pointer(context, builder, array, values), align=4)

    return Vector(array.dtype, 16)(array, types.intp), emit


@intrinsic
def store16(_: Any, array: Any, start: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: list) -> None:
        builder.store(values[2], _flat_pointer(context, builder, array, values), align=4)

    return types.void(array, types.intp, Vector(array.dtype, 16)), emit
