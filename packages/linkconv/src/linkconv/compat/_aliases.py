"""The module paths of spconv and cumm that programs import, and what each one gives."""

import importlib.machinery
import importlib.util
import sys
from types import ModuleType
from typing import Any

from linkconv.compat import _tensorview
from linkconv.compat import spconv as pytorch

VERSION = "2.3.8"  # the release of spconv whose behaviour is matched


def _package(name: str, **members: Any) -> ModuleType:
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, None, is_package=True))
    vars(module).update(members, __file__=__file__)  # `inspect` fails on a module whose file is None
    return module


_SUBMODULES = "conv", "core", "functional", "identity", "modules", "ops", "pool", "spatial", "tables", "utils"
_ALIASES = {
    "spconv": _package("spconv", __version__=VERSION, ConvAlgo=pytorch.ConvAlgo),
    "spconv.constants": _package("spconv.constants", SPCONV_USE_DIRECT_TABLE=True),  # OpenPCDet sets it, to no effect
    "spconv.core": pytorch.core,
    "spconv.utils": pytorch.utils,
    "spconv.pytorch": pytorch,
    **{f"spconv.pytorch.{name}": getattr(pytorch, name) for name in _SUBMODULES},
    "cumm": _package("cumm"),
    "cumm.tensorview": _tensorview,
}


def register() -> None:
    """Put the aliases into `sys.modules`, in place of any part of spconv or cumm that is there."""
    for name in list(sys.modules):
        if name.partition(".")[0] in ("spconv", "cumm"):
            del sys.modules[name]
    for name, module in _ALIASES.items():
        sys.modules[name] = module
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(_ALIASES[parent], child, module)
