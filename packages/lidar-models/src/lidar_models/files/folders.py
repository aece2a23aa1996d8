"""Listing a user's folder."""

import os
import re
from collections.abc import Collection
from os import PathLike
from pathlib import Path


def find_files(path: Path, *, skipping: Collection[str] = ()) -> list[Path]:
    """A file itself, or the visible ones in and below a folder, with `scan9` before `scan10`.

    Folders with the lower-case names in `skipping` are left out, and so are links back to a folder above.
    """
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist")
    found = [] if path.is_dir() else [path]
    for folder, below, names in os.walk(path, followlinks=True):
        here = Path(folder).resolve()
        visible = (name for name in below if not name.startswith(".") and name.lower() not in skipping)
        below[:] = [name for name in visible if not here.is_relative_to(Path(folder, name).resolve())]
        found += [Path(folder, name) for name in names if not name.startswith(".")]
    return sorted(found, key=lambda file: (re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file)), str(file)))


def subfolders(folder: Path) -> list[Path]:
    """List a folder's visible subfolders by name; none if it is absent."""
    return sorted(path for path in folder.glob("[!.]*") if path.is_dir())


def absolute(path: str | PathLike) -> Path:
    """An absolute path without `..`. Other links keep their names, by which layouts are recognised."""
    path = Path(path)
    return path.resolve() if ".." in path.parts else path.absolute()
