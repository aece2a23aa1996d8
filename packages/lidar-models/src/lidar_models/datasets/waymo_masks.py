"""Pointcept's `mask.npy`: a pickled 2 × 5 array of boolean images, read without running anything that it names."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np


class _Record:
    """Stands in for every class and function. An array's state is (version, shape, dtype, is Fortran, data)."""

    def __init__(self, *_: Any) -> None: ...

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return type("_", (_Record,), {})  # a fresh one, since a pickle can set attributes on what it is given


def read_masks(path: Path) -> list[list[np.ndarray]]:
    """Which pixels gave a point, by return and then by LiDAR."""
    with path.open("rb") as file:
        try:
            np.lib.format.read_magic(file)
            np.lib.format.read_array_header_1_0(file)
            _, (returns, lasers), _, _, images = _Unpickler(file).load().state
            masks = [
                np.frombuffer(data, bool).reshape(height, width, order="F" if fortran else "C")
                for _, (height, width), _, fortran, data in (image.state for image in images)
            ]
            if returns != 2 or not masks or len(masks) != 2 * lasers:
                raise ValueError
        except Exception:  # a damaged pickle can raise anything
            raise ValueError(f"{path}: does not hold the range image masks of two returns") from None
    return [masks[:lasers], masks[lasers:]]
