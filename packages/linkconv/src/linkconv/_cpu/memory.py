"""Memory for the kernels' results."""

import math

import numpy as np
import torch
from torch import Tensor


def empty(*shape: int, dtype: torch.dtype) -> Tensor:
    """`torch.empty`, aligned alike. NumPy asks for huge pages, which make a large block 5 times faster to touch."""
    size = math.prod(shape) * dtype.itemsize
    if size < 2**22:
        return torch.empty(shape, dtype=dtype, device="cpu")
    block = np.empty(size + 64, np.uint8)
    start = -block.ctypes.data % 64
    return torch.from_numpy(block[start : start + size].view(str(dtype).removeprefix("torch.")).reshape(shape))
