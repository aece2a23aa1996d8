"""The small float32 matrix products of CPU attention, emitted as LLVM vector code that keeps its sums in registers.

Each is called as `product(out, left, right, start)`, and works out `start + left @ right`. `start` is `out` itself or
one row for all. The sizes of `out` are whole tiles, and its rows and those of `right` are contiguous.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from serialize_pc._vectors import VECTOR_BYTES, emit_splat
from serialize_pc.nn._reference import CHANNELS

# Queries that are worked on side by side. LLVM splits such a vector into registers: four, or with AVX2 two.
QUERIES = 64 if VECTOR_BYTES == 64 else 16
TALL_ROWS = 8 if QUERIES == 64 else 4  # the height of a tile whose columns are CHANNELS channels

_FUSED = ["contract"]  # lets LLVM join a product and a sum
_POWER_SERIES = (0.00132647269, 0.00967151266, 0.0555073374, 0.240222421, 0.693146978, 1)  # of 2ˣ within ±½, to 1e-7


def _product(rows: int, columns: int, finish: Callable[..., Any], *, one_start_row: bool) -> Any:
    def typed(_: Any, out: Any, left: Any, right: Any, start: Any) -> Any:
        return types.void(out, left, right, start), emit

    def emit(context: Any, builder: Any, signature: Any, values: list) -> None:
        vector, size = ir.VectorType(ir.FloatType(), columns), cgutils.intp_t
        arrays = [
            context.make_array(kind)(context, builder, item) for kind, item in zip(signature.args, values, strict=True)
        ]

        def element(argument: int, *indices: Any) -> Any:
            return cgutils.get_item_pointer(context, builder, signature.args[argument], arrays[argument], indices)

        def stretch(argument: int, *indices: Any) -> Any:
            return builder.bitcast(element(argument, *indices), vector.as_pointer())

        height, width = cgutils.unpack_tuple(builder, arrays[0].shape)
        with (
            cgutils.for_range_slice(builder, size(0), height, size(rows)) as (top, _),
            cgutils.for_range_slice(builder, size(0), width, size(columns)) as (column, _),
        ):
            places = [builder.add(top, size(row)) for row in range(rows)]
            starts = [builder.load(stretch(3, size(0) if one_start_row else row, column), align=4) for row in places]
            sums = [cgutils.alloca_once_value(builder, value) for value in starts]
            with cgutils.for_range(builder, builder.extract_value(arrays[1].shape, 1)) as step:
                factors = builder.load(stretch(2, step.index, column), align=4)
                for row, total in zip(places, sums, strict=True):
                    spread = emit_splat(builder, vector, builder.load(element(1, row, step.index)))
                    builder.store(_multiply_add(builder, spread, factors, builder.load(total)), total)
            for row, total in zip(places, sums, strict=True):
                target = stretch(0, row, column)
                builder.store(finish(builder, builder.load(total), target), target, align=4)

    return intrinsic(typed)


def _multiply_add(builder: Any, left: Any, right: Any, addend: Any) -> Any:
    return builder.fadd(builder.fmul(left, right, flags=_FUSED), addend, flags=_FUSED)


def _as_it_is(builder: Any, value: Any, target: Any) -> Any:
    return value


def _times_target(builder: Any, value: Any, target: Any) -> Any:
    return builder.fmul(value, builder.load(target, align=4))


def _two_to_the(builder: Any, value: Any, target: Any) -> Any:
    """Exponents are held within ±80, clear of slow subnormals and of overflow. A NaN stays one."""

    def constant(number: float) -> Any:
        return value.type([float(number)] * value.type.count)

    value = builder.select(builder.fcmp_ordered("<", value, constant(-80)), constant(-80), value)
    value = builder.select(builder.fcmp_ordered(">", value, constant(80)), constant(80), value)
    # Adding this rounds to a whole number, and leaves that, biased as a float's exponent is, in the low bits.
    rounder, integers = constant(1.5 * 2**23 + 127), ir.VectorType(cgutils.int32_t, value.type.count)
    whole = builder.fadd(value, rounder)
    fraction, power = builder.fsub(value, builder.fsub(whole, rounder)), constant(_POWER_SERIES[0])
    for coefficient in _POWER_SERIES[1:]:
        power = _multiply_add(builder, power, fraction, constant(coefficient))
    scale = builder.shl(builder.bitcast(whole, integers), integers([23] * integers.count))
    return builder.fmul(power, builder.bitcast(scale, value.type))


store_product = _product(4, QUERIES, _as_it_is, one_start_row=True)
store_power_of_two = _product(4, QUERIES, _two_to_the, one_start_row=True)
scale_by_product = _product(4, QUERIES, _times_target, one_start_row=True)
add_product = _product(4, QUERIES, _as_it_is, one_start_row=False)
add_row_product = _product(1, QUERIES, _as_it_is, one_start_row=False)
add_tall_product = _product(TALL_ROWS, CHANNELS, _as_it_is, one_start_row=False)


@intrinsic
def scaled_sum(_: Any, out: Any, source: Any, factor: Any, addend: Any) -> Any:
    """out = factor * source + addend, for contiguous rows of a multiple of CHANNELS. The addend may be None."""

    def emit(context: Any, builder: Any, signature: Any, values: list) -> None:
        vector = ir.VectorType(ir.FloatType(), CHANNELS)

        def stretch(argument: int, index: Any) -> Any:
            array = context.make_array(signature.args[argument])(context, builder, values[argument])
            return builder.gep(builder.bitcast(array.data, vector.as_pointer()), [index])

        length = context.make_array(out)(context, builder, values[0]).nitems
        with cgutils.for_range(builder, builder.udiv(length, length.type(CHANNELS))) as step:
            result = builder.fmul(emit_splat(builder, vector, values[2]), builder.load(stretch(1, step.index), align=4))
            if addend != types.none:
                result = builder.fadd(result, builder.load(stretch(3, step.index), align=4))
            builder.store(result, stretch(0, step.index), align=4)

    return types.void(out, source, types.float32, addend), emit
