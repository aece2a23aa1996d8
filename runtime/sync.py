"""Copies the kernel runtime into the small packages, which may not import each other: `python runtime/sync.py`.

Edit the files in this folder, never their copies. `_dispatch.py` explains how to write an op.
"""

import shutil
from pathlib import Path

SOURCE = Path(__file__).resolve().parent
CORE = ("_backends.py", "_dispatch.py", "_launch.py")
# Each package's source folder, and the files that it takes.
COPIES = {
    "linkconv/src/linkconv": (*CORE, "_vectors.py"),
    "mmae3d/src/mmae3d": (*CORE, "_vectors.py"),
    "rangeview/src/rangeview": CORE,
    "serialize-pc/src/serialize_pc": (*CORE, "_vectors.py"),
}


def copies() -> list[tuple[Path, Path]]:
    """Each source file, with the place of one copy."""
    packages = SOURCE.parent / "packages"
    return [(SOURCE / name, packages / folder / name) for folder, names in COPIES.items() for name in names]


if __name__ == "__main__":
    for source, copy in copies():
        shutil.copyfile(source, copy)
