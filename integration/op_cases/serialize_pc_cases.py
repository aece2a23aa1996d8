import torch

from integration.op_cases import TORCH_FUNC, Case, as_function, randn
from serialize_pc import decode, encode, serialize
from serialize_pc.nn import Level, SerializedAttention, SerializedPooling, SerializedUnpooling, serialized_attention

PUBLIC = ["serialize_pc", "serialize_pc.nn"]
EXCUSED = {
    "ORDERS": "a constant",
    "Serialization": "a named tuple, which `serialize` gives",
    "Patches": "a named tuple, which `partition` gives",
    "partition": "takes no tensor",
}
ROWS = 14
# On other back ends than the CPU's, torch's fused attention has no derivative of its backward pass.
FUSED_BACKWARD = ("double backward", "forward over reverse")


def random_level(device):
    return Level.of(torch.randint(4, (ROWS, 3)).to(device), (torch.arange(ROWS) // 11).to(device), orders=["hilbert"])


def on_points(call):
    """`call(cells, points)`, on cells worked out from the points. The checks of their range rule out `vmap`."""

    def build(device):
        return lambda points: call(points.abs().clamp(max=3).long(), points), [2 * randn(ROWS, 3, device=device)]

    return Case(build, may_raise=("vmap",))


def attention(*table_shapes):
    def build(device):
        level = random_level(device)

        def function(qkv, table=None):
            return serialized_attention(qkv, level, patch_size=4, position_table=table)

        return function, [randn(*shape, device=device) for shape in [(ROWS, 3, 2, 4), *table_shapes]]

    return build


def layer(make, call):
    def build(device):
        level = random_level(device)
        return as_function(make(), lambda module, rows: call(module, rows, level), randn(ROWS, 4, device=device))

    return build


def pool(module, rows, level):
    return module(rows, level)[0]


def unpool(module, rows, level):
    return module(rows[:5], rows, torch.arange(ROWS) % 5)


CASES = {
    "encode": on_points(lambda cells, points: points * encode(cells, depth=2)[:, None]),
    "decode": on_points(lambda cells, points: points * decode(cells.sum(1), depth=2)),
    "serialize": on_points(lambda cells, points: points[serialize(cells, orders=["z"]).order]),
    "Level": on_points(lambda cells, points: points[Level.of(cells, orders=["z"]).pooled()[1]]),
    "serialized_attention": Case(attention(), may_raise=FUSED_BACKWARD),
    "serialized_attention, position table": Case(attention((9, 2)), kernels=False),
    "SerializedAttention": Case(
        layer(lambda: SerializedAttention(4, 2, patch_size=4), lambda module, rows, level: module(rows, level)),
        kernels=False,
    ),
    "SerializedPooling": Case(layer(lambda: SerializedPooling(4, 3).eval(), pool)),
    # As with torch's own batch norm, running statistics cannot be updated under torch.func.
    "SerializedPooling, training": Case(layer(lambda: SerializedPooling(4, 3), pool), TORCH_FUNC, kernels=False),
    "SerializedUnpooling": Case(layer(lambda: SerializedUnpooling(4, 4, 3).eval(), unpool), kernels=False),
}
