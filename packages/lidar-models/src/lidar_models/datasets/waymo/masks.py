"""Pointcept's `mask.npy`: a pickled 2 × 5 array of boolean images, read without running anything that it names."""

from pathlib import Path

import numpy as np

from lidar_models.files.unpickle import load_pickle


def read_masks(path: Path) -> list[list[np.ndarray]]:
    """Which pixels gave a point, by return and then by LiDAR."""
    with path.open("rb") as file:
        try:
            np.lib.format.read_magic(file)
            np.lib.format.read_array_header_1_0(file)
            # An array's state is (version, shape, dtype, is Fortran, data).
            _, (returns, lasers), _, _, images = load_pickle(file).state
            masks = [
                np.frombuffer(data, bool).reshape(height, width, order="F" if fortran else "C")
                for _, (height, width), _, fortran, data in (image.state for image in images)
            ]
            if returns != 2 or not masks or len(masks) != 2 * lasers:
                raise ValueError
        except Exception:  # a damaged pickle can raise anything
            raise ValueError(f"{path}: does not hold the range image masks of two returns") from None
    return [masks[:lasers], masks[lasers:]]
