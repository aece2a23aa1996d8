"""Space-filling curves for point clouds, on NumPy arrays and torch tensors."""

import os

from serialize_pc.curves import ORDERS, Serialization, decode, encode, serialize

__all__ = ["ORDERS", "Serialization", "decode", "encode", "serialize"]

_IMPORTED_IN = os.getpid()  # for `_launch` to notice a fork, even one made before it was loaded
