"""Reads pickles without running, or needing, any class or function that they name.

`torch.load(weights_only=True)` is not enough: it refuses a whole training checkpoint over the NumPy scalars and
settings objects in it, and it cannot read a pickled NumPy array.
"""

import collections
import pickle
import zipfile
from types import SimpleNamespace
from typing import Any, BinaryIO


class Placeholder:
    """Stands in for any pickled object but a tensor or a plain container. `state` is what the pickle stored for it."""

    state: Any = None

    def __init__(self, *_: Any, **__: Any) -> None: ...

    __call__ = __setitem__ = append = extend = add = __init__

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        # Fresh objects each time, since a pickle can set attributes on what it is given.
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            from torch._utils import _rebuild_tensor  # only here, since data sets load without torch

            return lambda storage, offset, size, stride, *_: _rebuild_tensor(storage, offset, size, stride)
        if (module, name) == ("torch._utils", "_rebuild_parameter"):
            return lambda tensor, *_: tensor
        if (module, name) == ("collections", "OrderedDict"):
            return collections.OrderedDict
        return type("_", (Placeholder,), {})


def load_pickle(file: BinaryIO, **options: Any) -> Any:
    """`pickle.load`, with a `Placeholder` for each object. A damaged pickle can raise any exception."""
    return _Unpickler(file, **options).load()


def load_torch_file(file: BinaryIO) -> Any:
    """`torch.load` on the CPU, with a `Placeholder` for each object. A damaged file can raise any exception."""
    import torch

    # torch.load hands a TorchScript archive, which holds code, to another loader.
    if zipfile.is_zipfile(file) and any(name.endswith("constants.pkl") for name in zipfile.ZipFile(file).namelist()):
        raise ValueError("it is a TorchScript program")
    file.seek(0)
    safe_pickle = SimpleNamespace(__name__="pickle", Unpickler=_Unpickler, load=load_pickle)
    return torch.load(file, map_location="cpu", pickle_module=safe_pickle, weights_only=False)
