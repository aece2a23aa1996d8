"""spconv's containers, and its wrappers of dense layers."""

from collections.abc import Iterator, Mapping
from typing import Any

from torch import Tensor, nn
from torch.nn.modules import module as torch_modules

from linkconv._norms import batch_norm
from linkconv.compat.spconv.core import SparseConvTensor

_HOOKS = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"


class SparseModule(nn.Module):
    """The base of modules that `SparseSequential` hands the whole sparse tensor, and not just its features.

    Args:
        name: a label, which has no effect.

    Example:
        >>> is_spconv_module(SparseModule()), is_spconv_module(nn.ReLU())
        (True, False)
    """

    def __init__(self, name: str | None = None) -> None:
        super().__init__()
        self.name = name
        self._sparse_unique_name = ""


def is_spconv_module(module: nn.Module) -> bool:
    """Whether a module takes a sparse tensor."""
    return isinstance(module, (SparseModule, _OnFeatures)) or hasattr(type(module), "takes_sparse_tensor")


def is_sparse_conv(module: nn.Module) -> bool:
    """Whether a module is a sparse convolution."""
    return isinstance(module, SparseModule) and hasattr(module, "conv1x1")


def assign_name_for_sparse_modules(module: nn.Module) -> None:
    """Label each sparse module with its path, as spconv does for its timers.

    Args:
        module: a network.

    Example:
        >>> assign_name_for_sparse_modules(SparseSequential(SparseModule()))
    """
    for path, member in module.named_modules():
        if isinstance(member, SparseModule):
            member._sparse_unique_name = path


class SparseSequential(SparseModule):
    """`nn.Sequential` for sparse tensors: a member that is no `SparseModule` acts on the features.

    `nn.BatchNorm1d` and the `nn.ReLU` after it run as one pass, unless they have hooks.

    Args:
        *args: the modules, or one `OrderedDict` of them.
        **kwargs: further modules, by name.

    Example:
        >>> x = SparseConvTensor(torch.ones(1, 4), torch.tensor([[0, 1, 2]]).int(), [4, 5], 1)
        >>> SparseSequential(nn.Linear(4, 8), nn.ReLU())(x).features.shape
        torch.Size([1, 8])
    """

    def __init__(self, *args: Any, **kwargs: nn.Module) -> None:
        super().__init__()
        named = args[0].items() if len(args) == 1 and isinstance(args[0], Mapping) else enumerate(args)
        for name, module in (*named, *kwargs.items()):
            if name in self._modules:
                raise ValueError(f"there is a module named {name!r} already")
            self.add_module(str(name), module)

    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._modules.values())

    def __getitem__(self, index: int) -> Any:
        return list(self)[index]

    def add(self, module: nn.Module, name: str | None = None) -> None:
        """Append a module, under its position if it has no name."""
        if name is None and str(len(self)) in self._modules:
            raise KeyError(f"there is a module named '{len(self)}' already")
        self.add_module(str(len(self)) if name is None else name, module)

    def forward(self, input: Any) -> Any:
        """Run the members in turn, on a sparse tensor or on whatever the last one gave."""
        waiting = list(self)
        while waiting:
            module = waiting.pop(0)
            if is_spconv_module(module) or not isinstance(input, SparseConvTensor):
                input = module(input)
            elif _is_plain(module, nn.BatchNorm1d) and input.features.shape[1:] == (module.num_features,):
                relu = bool(waiting) and _is_plain(waiting[0], nn.ReLU)
                input = input.replace_feature(batch_norm(input.features, module, None, relu))
                waiting = waiting[relu:]
            else:
                input = input.replace_feature(module(input.features))
        return input


def _is_plain(module: nn.Module, kind: type) -> bool:
    """Whether a module is exactly of torch's class, and nothing would notice if it were not called."""
    hooked = any(getattr(module, hooks) or getattr(torch_modules, f"_global{hooks}") for hooks in _HOOKS)
    return type(module) is kind and not hooked and "forward" not in vars(module)


class _OnFeatures(nn.Module):
    """Lets the dense layer that follows it among the base classes take a sparse tensor too."""

    def forward(self, input: Any) -> Any:
        if isinstance(input, SparseConvTensor):
            return input.replace_feature(super().forward(input.features))
        return super().forward(input)


class SparseBatchNorm(_OnFeatures, nn.BatchNorm1d):
    """`nn.BatchNorm1d` on a sparse tensor's features.

    Args:
        num_features: C. The other options are those of `nn.BatchNorm1d`.

    Example:
        >>> x = SparseConvTensor(torch.ones(1, 4), torch.tensor([[0, 1, 2]]).int(), [4, 5], 1)
        >>> SparseBatchNorm(4).eval()(x).features.shape
        torch.Size([1, 4])
    """


class SparseSyncBatchNorm(_OnFeatures, nn.SyncBatchNorm):
    """`nn.SyncBatchNorm` on a sparse tensor's features."""


class SparseReLU(_OnFeatures, nn.ReLU):
    """ReLU on a sparse tensor's features.

    Args:
        inplace: whether to overwrite the input's features.

    Example:
        >>> SparseReLU()(SparseConvTensor(-torch.ones(1, 1), torch.tensor([[0, 1]]).int(), [4], 1)).features
        tensor([[0.]])
    """


class SparseIdentity(_OnFeatures, nn.Identity):
    """`nn.Identity` for a sparse tensor.

    Example:
        >>> SparseIdentity()(SparseConvTensor(torch.ones(1, 1), torch.tensor([[0, 1]]).int(), [4], 1)).features
        tensor([[1.]])
    """


class ToDense(SparseModule):
    """Convert a sparse tensor to a dense one (B, C, *spatial_shape).

    Args:
        name: a label, which has no effect.

    Example:
        >>> ToDense()(SparseConvTensor(torch.ones(1, 1), torch.tensor([[0, 1]]).int(), [3], 1))
        tensor([[[0., 1., 0.]]])
    """

    def forward(self, x: SparseConvTensor) -> Tensor:
        """The result of `x.dense()`."""
        return x.dense()


class RemoveGrid(SparseModule):
    """Drop a tensor's `grid` buffer, which linkconv never uses.

    Args:
        name: a label, which has no effect.

    Example:
        >>> RemoveGrid()(SparseConvTensor(torch.ones(1, 1), torch.tensor([[0, 1]]).int(), [3], 1)).grid is None
        True
    """

    def forward(self, x: SparseConvTensor) -> SparseConvTensor:
        """`x` itself, with no `grid`."""
        x.grid = None
        return x
