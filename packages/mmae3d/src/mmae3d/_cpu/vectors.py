"""Sixteen floats as one Numba value. LLVM splits it into whatever registers the processor has."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 16
_INT = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"mmae3d.Vector({dtype})")


@register_model(Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), LANES))


def _address(context: Any, builder: Any, array: Any, values: list) -> Any:
    start = builder.gep(context.make_array(array)(context, builder, values[0]).data, [values[1]])
    return builder.bitcast(start, context.get_value_type(Vector(array.dtype)).as_pointer())


def _shuffle(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_INT, LANES), lanes))


def _pick(builder: Any, comparison: str, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(comparison, a, b), a, b)


@intrinsic
def load(_: Any, array: Any, start: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: list) -> Any:
        return builder.load(_address(context, builder, array, values), align=4)

    return Vector(array.dtype)(array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, start: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: list) -> None:
        builder.store(values[2], _address(context, builder, array, values), align=4)

    return types.void(array, types.intp, vector), emit


@intrinsic
def spread(_: Any, number: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: list) -> Any:
        blank = ir.Constant(context.get_value_type(Vector(number)), None)
        return _shuffle(builder, builder.insert_element(blank, values[0], _INT(0)), [0] * LANES)

    return Vector(number)(number), emit


@intrinsic
def minimum(_: Any, a: Any, b: Any) -> Any:
    return a(a, a), lambda context, builder, signature, values: _pick(builder, "<", *values)


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    return a(a, a), lambda context, builder, signature, values: _pick(builder, ">", *values)


@intrinsic
def subtract(_: Any, a: Any, b: Any) -> Any:
    return a(a, a), lambda context, builder, signature, values: builder.fsub(*values)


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
