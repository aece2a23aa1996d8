"""Short hashes that tell whether a file or an array has changed."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np

DIGITS = 24


def file_fingerprint(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:DIGITS]


def fingerprint(*items: Any) -> str:
    """Of arrays, numbers, text and None, in this order."""
    digest = hashlib.sha256()
    for item in items:
        array = np.ascontiguousarray("" if item is None else item)
        digest.update(repr(array.shape).encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()[:DIGITS]
