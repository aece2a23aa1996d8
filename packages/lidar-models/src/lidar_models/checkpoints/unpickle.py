"""Reads the tensors of a `torch.save` file without running, or needing, any class that it names.

`weights_only=True` would refuse a whole training checkpoint over the NumPy scalars and settings objects in it.
"""

import collections
import pickle
import zipfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor


class _Inert:
    """Stands in for every class and function that is not needed to rebuild a tensor."""

    def __init__(self, *_: Any, **__: Any) -> None: ...

    __call__ = __setstate__ = __setitem__ = append = extend = add = __init__


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        # Fresh objects each time, since a pickle can set attributes on what it is given.
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda storage, offset, size, stride, *_: torch._utils._rebuild_tensor(storage, offset, size, stride)
        if (module, name) == ("torch._utils", "_rebuild_parameter"):
            return lambda tensor, *_: tensor
        return collections.OrderedDict if (module, name) == ("collections", "OrderedDict") else type("_", (_Inert,), {})


_PICKLE = SimpleNamespace(
    __name__="pickle", Unpickler=_Unpickler, load=lambda file, **kw: _Unpickler(file, **kw).load()
)


def read_weights(path: Path) -> dict[str, Tensor]:
    """The network's weights, on the CPU, without the `module.` prefix of distributed training."""
    with path.open("rb") as file:
        try:
            # torch.load hands a TorchScript archive, which holds code, to another loader.
            if zipfile.is_zipfile(file) and any(n.endswith("constants.pkl") for n in zipfile.ZipFile(file).namelist()):
                raise ValueError("it is a TorchScript program")
            file.seek(0)
            content = torch.load(file, map_location="cpu", pickle_module=_PICKLE, weights_only=False)
        except Exception as error:  # a damaged pickle can raise anything
            raise ValueError(f"{path}: not a readable torch checkpoint ({str(error).partition('.')[0]})") from None
    for key in ("model", "base_model", "state_dict"):
        if isinstance(content, dict) and key in content:
            content = content[key]
    items = content.items() if isinstance(content, dict) else ()
    weights = {str(name).removeprefix("module."): value for name, value in items if isinstance(value, Tensor)}
    if not weights:
        raise ValueError(f"{path}: holds no weights, at its top or under `model`, `base_model` or `state_dict`")
    return weights
