"""The little of `cumm.tensorview` that `Point2VoxelCPU3d` needs: a wrapper of a NumPy array."""

import numpy as np


class Tensor:
    """An array on the CPU."""

    def __init__(self, array: np.ndarray) -> None:
        self._array = array
        self.shape, self.ndim, self.size = list(array.shape), array.ndim, array.size

    def dim(self, axis: int) -> int:
        return self.shape[axis]

    def cpu(self) -> "Tensor":
        return self

    def numpy(self) -> np.ndarray:
        return self._array.copy()

    def numpy_view(self) -> np.ndarray:
        return self._array


def from_numpy(array: np.ndarray) -> Tensor:
    return Tensor(array)
