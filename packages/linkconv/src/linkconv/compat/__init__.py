"""Runs programs written for spconv on linkconv. Importing this package changes nothing; `install` does."""

import importlib
import os
import sys
from pathlib import Path

__all__ = ["install"]

_STAND_INS = str(Path(__file__).with_name("_path"))  # holds the modules `spconv` and `cumm`


def install() -> None:
    """Make `import spconv.pytorch` give `linkconv.compat.spconv`, here and in the processes that this one starts.

    It puts a folder at the front of `sys.path` and `PYTHONPATH`, and changes nothing on disk. Call it before the
    program's imports: a module that has imported spconv already keeps what it got.

    Example:
        >>> import subprocess, sys
        >>> program = "import linkconv; linkconv.compat.install(); import spconv.pytorch as s; print(s.__name__)"
        >>> subprocess.check_output([sys.executable, "-c", program], text=True).strip()
        'linkconv.compat.spconv'
    """
    sys.path[:] = [_STAND_INS, *(folder for folder in sys.path if folder != _STAND_INS)]
    inherited = os.environ["PYTHONPATH"].split(os.pathsep) if os.environ.get("PYTHONPATH") else []
    os.environ["PYTHONPATH"] = os.pathsep.join([_STAND_INS, *(folder for folder in inherited if folder != _STAND_INS)])
    importlib.import_module("linkconv.compat._aliases").register()
