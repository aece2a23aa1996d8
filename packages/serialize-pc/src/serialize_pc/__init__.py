"""Space-filling curves for point clouds, on NumPy arrays and torch tensors."""

from serialize_pc.curves import ORDERS, Serialization, decode, encode, serialize

__all__ = ["ORDERS", "Serialization", "decode", "encode", "serialize"]
