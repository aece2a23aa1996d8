"""The matrix product at the heart of sparse convolution: chosen rows of one matrix into chosen rows of another."""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from linkconv._launch import helper
from linkconv._vectors import REGISTERS, Vector, emit_pointer, emit_splat, lanes

# The inner loop keeps ROWS × PANEL_VECTORS sums in registers, beside one row of the right-hand panel.
ROWS = 6
PANEL_VECTORS = 4 if REGISTERS == 32 else 2


@helper
def multiply_rows(out: Any, out_rows: Any, left: Any, left_rows: Any, count: int, panels: Any, depth: int) -> None:
    """out[out_rows[:count]] += left[left_rows[:count], :depth] @ right, where `out_rows` are distinct.

    `panels` (P, depth or more, width) is `right` cut into strips of columns. `out` is a whole number of vectors wide.
    """
    width = panels.shape[2]
    for panel in range(len(panels)):
        vectors = min(width, out.shape[1] - panel * width) // lanes(out)
        for first in range(0, count, ROWS):
            _multiply_block(out, out_rows, left, left_rows, panels, panel, first, count - 1, vectors, depth)


@intrinsic
def _multiply_block(
    _: Any, out: Any, out_rows: Any, left: Any, left_rows: Any, panels: Any, panel: Any, first: Any, last: Any,
    vectors: Any, depth: Any,
) -> Any:  # fmt: skip
    """One block of `multiply_rows`. Past `last` it repeats that row, which stores the same sums twice."""

    def emit(context: Any, builder: Any, signature: Any, values: list) -> None:
        panel, first, last, vectors, depth = values[5:]
        vector_type, integer = context.get_value_type(Vector(out.dtype)), first.type

        def address(argument: int, *indices: Any) -> Any:
            return emit_pointer(context, builder, signature.args[argument], values[argument], list(indices))

        def vectors_at(pointer: Any, count: int) -> list:
            start = builder.bitcast(pointer, vector_type.as_pointer())
            return [builder.gep(start, [integer(index)]) for index in range(count)]

        def row_numbers(argument: int) -> list:
            places = [builder.add(first, integer(row)) for row in range(ROWS)]
            places = [builder.select(builder.icmp_signed("<", place, last), place, last) for place in places]
            return [builder.sext(builder.load(address(argument, place)), integer) for place in places]

        column = builder.mul(
            panel, builder.extract_value(context.make_array(panels)(context, builder, values[4]).shape, 2)
        )
        targets, sources = [address(0, row, column) for row in row_numbers(1)], row_numbers(3)

        for count in range(1, PANEL_VECTORS + 1):  # one unrolled copy for each width of the panel
            with builder.if_then(builder.icmp_signed("==", vectors, integer(count))):
                results = [pointer for target in targets for pointer in vectors_at(target, count)]
                sums = [cgutils.alloca_once_value(builder, builder.load(result, align=4)) for result in results]
                with cgutils.for_range(builder, depth) as loop:
                    right = [
                        builder.load(p, align=4) for p in vectors_at(address(4, panel, loop.index, integer(0)), count)
                    ]
                    for row, source in enumerate(sources):
                        factor = emit_splat(builder, vector_type, builder.load(address(2, source, loop.index)))
                        for total, vector in zip(sums[row * count :], right, strict=False):
                            product = builder.fmul(factor, vector, flags=["contract"])
                            builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
                for total, result in zip(sums, results, strict=True):
                    builder.store(builder.load(total), result, align=4)

    return types.void(out, out_rows, left, left_rows, panels, *[types.intp] * 5), emit
