"""Comparisons, extremes and bit masks on vectors of sixteen floats."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 16
_INT = ir.IntType(32)


def _shuffle(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_INT, LANES), lanes))


def _pick(builder: Any, comparison: str, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(comparison, a, b), a, b)


@intrinsic
def minimum(_: Any, a: Any, b: Any) -> Any:
    return a(a, a), lambda context, builder, signature, values: _pick(builder, "<", *values)


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    return a(a, a), lambda context, builder, signature, values: _pick(builder, ">", *values)


@intrinsic
def squared_length(_: Any, x: Any, y: Any, z: Any) -> Any:
    """Rounded at every step, as torch's is, so that both break near-ties alike."""

    def emit(context: Any, builder: Any, signature: Any, values: list) -> Any:
        xx, yy, zz = (builder.fmul(value, value) for value in values)
        return builder.fadd(builder.fadd(xx, yy), zz)

    return x(x, x, x), emit


@intrinsic
def largest(_: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: list) -> Any:
        best = values[0]
        for step in (8, 4, 2, 1):
            best = _pick(builder, ">", best, _shuffle(builder, best, [lane ^ step for lane in range(LANES)]))
        return builder.extract_element(best, _INT(0))

    return vector.dtype(vector), emit


def _lanes_where(comparison: str) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: list) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered(comparison, *values), ir.IntType(LANES))
        return builder.zext(bits, ir.IntType(64))

    return emit


@intrinsic
def below(_: Any, a: Any, b: Any) -> Any:
    """One bit for each lane."""
    return types.int64(a, a), _lanes_where("<")


@intrinsic
def at_most(_: Any, a: Any, b: Any) -> Any:
    """One bit for each lane."""
    return types.int64(a, a), _lanes_where("<=")


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """The place of the lowest bit that is set. There must be one."""
    return bits(bits), lambda context, builder, signature, values: builder.cttz(values[0], cgutils.true_bit)


@intrinsic
def count_bits(_: Any, bits: Any) -> Any:
    return bits(bits), lambda context, builder, signature, values: builder.ctpop(values[0])
