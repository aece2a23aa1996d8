"""Errors that name the file, or the package that is missing."""

import importlib
import importlib.metadata
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


@contextmanager
def naming(path: Path | str, *errors: type[Exception]) -> Iterator[None]:
    """Turn what parsing a damaged file raises into a ValueError that names the file."""
    caught: tuple[type[Exception], ...] = (ValueError, TypeError, IndexError, *errors)
    try:
        yield
    except FileNotFoundError:
        raise
    except KeyError as error:
        raise ValueError(f"{path}: {error} is missing") from None
    except caught as error:
        raise ValueError(f"{path}: {' '.join(str(error).splitlines())}") from None


def import_extra(module: str, extra: str) -> Any:
    """Import an optional dependency. The error names the extra's packages, since asking for ours would search PyPI."""
    try:
        return importlib.import_module(module)
    except ImportError:
        requirements = importlib.metadata.requires("lidar-models") or ()
        wanted = [f'"{line.partition(";")[0]}"' for line in requirements if re.search(f"extra == .{extra}.", line)]
        raise ModuleNotFoundError(f"this needs the extra `{extra}`: pip install {' '.join(wanted)}") from None
