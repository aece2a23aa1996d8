# One source for all the small packages: edit runtime/_dispatch.py, then run runtime/sync.py.
"""Registers ops with torch, so that every derivative of an op is either right or an error.

To write an op:

1. Put a function of the same name in each back end: `_reference` in plain torch, `_cpu` and `_cuda` with the kernels of
   `_launch`. Call kernels only from there: an op's body sees real tensors, whatever transform is at work outside.
2. Register the body. It checks all that the kernels rely on, and changes no input:

       @op("(Tensor rows, Tensor index) -> Tensor", lambda rows, index: rows.new_empty(len(index), rows.shape[1]))
       def take_rows(backend, rows, index):
           return backend.take_rows(rows, index)

   The op now works under `torch.compile`, `vmap` (as a loop), checkpointing and inference mode. Integer results need no
   more. Any derivative of a float result raises NotImplementedError, so detach inputs that are meant to have none.
3. Give it derivatives, with either form or both:

       differentiable(take_rows, plain=_reference.take_rows, backward=_take_rows_backward, setup_context=_save_index)

   `plain` is the op in differentiable torch functions. It takes the place of the body, checks and all, in forward mode,
   under `torch.func` and `vmap`, and wherever a gradient is needed if there is no `backward`.

   `backward` is the fast path of ordinary training. Second derivatives differentiate it, so it may use only torch
   functions and other ops, on the op's inputs and differentiable results. If it calls an op with no derivatives, they
   raise; `plain_gradients` makes them work.

`LIDAR_BACKEND=reference` gives every body the reference, as does a kernel that cannot be compiled: see `_backends`.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import _C, Tensor
from torch.autograd import forward_ad

from . import _backends
from ._backends import PACKAGE, untraced

_library = torch.library.Library(PACKAGE, "DEF")
_DEVICE_KEYS = (_C.DispatchKey.CPU, _C.DispatchKey.CUDA)
_autograd_kernels: dict[Any, "_AutogradKernel"] = {}


def op(
    schema: str, fake: Callable[..., Any], *, integers: bool = False, package: str = PACKAGE
) -> Callable[[Callable[..., Any]], Any]:
    """Turn `body(backend, *arguments)` into the op `torch.ops.<package>.<the body's name>(*arguments)`.

    (`torch.library.custom_op` spends a second importing Dynamo on its first call, and gives zeros in forward mode.)

    Args:
        schema: the arguments and results in torch's notation. The first argument is a tensor, and picks the back end.
        fake: makes empty results of the right shapes from the arguments, for `torch.compile`.
        integers: promises that every result holds integers, and saves each call the microseconds of checking that.
        package: where the back ends are, if in a subpackage.
    """

    def register(body: Callable[..., Any]) -> Any:
        def run(*arguments: Any) -> Any:
            return _backends.run(body, arguments, package)

        name = body.__name__.lstrip("_")
        _library.define(name + schema, tags=torch.Tag.pt2_compliant_tag)
        registered = getattr(getattr(torch.ops, PACKAGE), name).default
        _library.impl(name, untraced(run), "CompositeExplicitAutograd")
        if not integers:
            kernel = _autograd_kernels[registered] = _AutogradKernel(registered, run)
            _library.impl(name, untraced(kernel.call), "Autograd", with_keyset=True)
        torch.library.register_fake(f"{PACKAGE}::{name}", fake, lib=_library)
        torch.library.register_vmap(registered, functools.partial(_loop_over_batch, registered), lib=_library)
        return registered

    return register


def differentiable(
    registered: Any,
    *,
    plain: Callable[..., Any] | None = None,
    backward: Callable[..., Any] | None = None,
    setup_context: Callable[..., None] | None = None,
) -> None:
    """Give an op its derivatives.

    Args:
        registered: a result of `op`.
        plain: takes the op's arguments and gives its results, in differentiable torch functions.
        backward: `backward(ctx, *grads)` gives a tuple of the arguments' gradients. Trailing Nones may be left out.
        setup_context: `setup_context(ctx, inputs, output)` saves what `backward` needs.
    """
    kernel = _autograd_kernels[registered]
    kernel.plain, kernel.backward, kernel.setup_context = plain, backward, setup_context
    if plain is not None:  # this key comes before torch.func's own work, so it sees just the functions that plain calls
        _library.impl(registered, lambda *arguments: plain(*_savable(arguments)), "FuncTorchDynamicLayerFrontMode")


def backward_is_differentiated() -> bool:
    """Within a `backward`: whether its results may be differentiated in turn, as with `create_graph=True`."""
    return torch.is_grad_enabled() or is_transformed()


def plain_gradients(function: Callable[..., Tensor], inputs: Sequence[Tensor], grad: Tensor) -> tuple:
    """The gradients of `function(*inputs)`, in a form that can be differentiated again. None where none is needed.

    A `backward` that is a kernel returns these instead if `backward_is_differentiated()`.
    """
    options: dict[str, Any] = {"create_graph": torch.is_grad_enabled(), "materialize_grads": True}
    with torch.enable_grad():
        aliases = [item.view_as(item) for item in inputs]  # these keep apart inputs that are computed from each other
        output = function(*aliases)
    needed = [item for item in aliases if item.requires_grad]
    gradients = iter(torch.autograd.grad(output, needed, grad, **options) if needed else ())
    return tuple(next(gradients) if item.requires_grad else None for item in aliases)


def is_transformed() -> bool:
    """Whether `vmap`, another transform of `torch.func` or forward mode is at work."""
    return _C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def dynamic_size() -> Any:
    """In a `fake` function, a length that depends on the data."""
    return torch.library.get_ctx().new_dynamic_size()


class _AutogradKernel:
    """What torch calls for an op at each level of differentiation, before the op's body."""

    def __init__(self, registered: Any, run: Callable[..., Any]) -> None:
        self.registered, self.run = registered, run
        self.plain: Callable[..., Any] | None = None
        self.backward: Callable[..., Any] | None = None
        self.setup_context: Callable[..., None] | None = None
        methods = {"forward": staticmethod(self._forward), "backward": staticmethod(self._backward)}
        self.function: Any = type(registered.name().replace("::", "_"), (torch.autograd.Function,), methods)

    def call(self, keyset: Any, *arguments: Any) -> Any:
        records = torch.is_grad_enabled() and any(getattr(item, "requires_grad", False) for item in arguments)
        has_tangent = is_transformed() and any(map(_has_tangent, arguments))
        if not (records or has_tangent):
            return self._below_autograd(keyset, arguments)
        if self.plain is not None and (has_tangent or self.backward is None):
            return self.plain(*_savable(arguments))
        if not (has_tangent or _C._are_functorch_transforms_active()):
            return self.function.apply(*_savable(arguments), keyset)
        results = self._below_autograd(keyset, arguments)
        if any(item.is_floating_point() for item in ([results] if isinstance(results, Tensor) else results)):
            raise NotImplementedError(f"{self.registered.name()} has no derivative in forward mode or under torch.func")
        return results

    def _below_autograd(self, keyset: Any, arguments: tuple) -> Any:
        keyset = keyset & _C._after_autograd_keyset
        with _C._AutoDispatchBelowAutograd():
            if keyset.highestPriorityTypeId() in _DEVICE_KEYS:  # only the body is left, so save a second dispatch
                return self.run(*arguments)
            return self.registered.redispatch(keyset, *arguments)

    def _forward(self, ctx: Any, *arguments: Any) -> Any:
        inputs, keyset = arguments[:-1], arguments[-1]
        output = self._below_autograd(keyset, inputs)
        if self.setup_context is not None:
            self.setup_context(ctx, inputs, output)
        return output

    def _backward(self, ctx: Any, *grads: Tensor) -> tuple:
        if self.backward is None:
            raise NotImplementedError(f"{self.registered.name()} has no derivative")
        gradients = self.backward(ctx, *grads)
        return *gradients, *[None] * (len(ctx.needs_input_grad) - len(gradients))


def _loop_over_batch(registered: Any, info: Any, in_dims: tuple, *arguments: Any) -> tuple:
    """The `vmap` rule of an op with no plain form."""
    results = []
    for index in range(info.batch_size):
        pairs = zip(arguments, in_dims, strict=True)
        results.append(registered(*(item.select(dim, index) if isinstance(dim, int) else item for item, dim in pairs)))
    if isinstance(results[0], Tensor):
        return torch.stack(results), 0
    return tuple(map(torch.stack, zip(*results, strict=True))), 0


def _savable(arguments: tuple) -> list:
    """Autograd cannot save a tensor made in inference mode, as a cached neighbour map may have been."""
    return [item.clone() if isinstance(item, Tensor) and item.is_inference() else item for item in arguments]


def _has_tangent(item: Any) -> bool:
    """Whether forward mode carries a derivative with this argument. torch has only one level of it, which is 0."""
    return isinstance(item, Tensor) and item.is_floating_point() and torch._unpack_dual(item, 0).tangent is not None
