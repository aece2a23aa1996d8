"""What `test_public_ops` runs. Each small package has a file `<module>_cases.py`, which defines:

PUBLIC: the modules whose `__all__` must be covered.
CASES: a `Case` for each public name. Further cases of one name are called "name, what differs".
EXCUSED: for each public name with no case, the reason.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch


class Case(NamedTuple):
    """`build(device)` gives a function and a list of its float32 inputs. It is seeded, and called afresh for each mode.

    The function returns a tensor or a sequence of them, and gives the same each time. It must take float64 too, for the
    finite differences. Integer results are welcome. Leave out floats that are documented to have no gradient.
    """

    build: Callable
    may_raise: tuple[str, ...] = ()  # the modes that need not work; none may give a wrong value
    kernels: bool = True  # False for plain torch, or for a thin layer on other cases: it runs on one back end only
    wrong_in_torch: tuple[str, ...] = ()  # modes passed over, as torch's own layer norm is wrong in "jvp of jvp"


TORCH_FUNC = ("jvp", "jvp of jvp", "func.grad", "vmap")
FORWARD = ("forward_ad", "forward over reverse", "jvp", "jvp of jvp")
SECOND_ORDER = ("double backward", "forward over reverse", "jvp of jvp")


def randn(*shape, device):
    return torch.randn(*shape).to(device)


def as_function(module, call, *inputs):
    """`call(module, *inputs)` as a function of the inputs and then the parameters, with the list of all those."""
    module = module.to(inputs[0].device)
    names = [name for name, _ in module.named_parameters()]

    def function(*values):
        state = dict(zip(names, values[len(inputs) :], strict=True))
        for name, buffer in module.named_buffers():  # copies, so that running statistics stay as they are
            state[name] = buffer.to(values[0].dtype if buffer.is_floating_point() else buffer.dtype, copy=True)
        return call(lambda *a, **k: torch.func.functional_call(module, state, a, k), *values[: len(inputs)])

    return function, [*inputs, *(value.detach() for value in module.parameters())]
